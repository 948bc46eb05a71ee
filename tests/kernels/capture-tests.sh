#!/usr/bin/env bash
# Runs in a guest: the tests of live capture, with nvtap held to one attach method.
#
#   capture-tests.sh BUILD METHOD [all | PROGRAM:FILTER...]
#
# Each start of nvtap takes seconds there, so unless told otherwise it runs the tests of what the
# kernel decides, and leaves out those of options, outputs and containers.
set -euo pipefail
build=$1
method=$2
chosen=("${@:3}")

ON_EACH_METHOD=(
  capture_test:Calls.{Carry,Odd,AreChosenByThe,Of32Bit}\*
  capture_test:{Payloads,Files,Order,Losses,Hangs,Selection,Corpus}.\*
  capture_test:Ending.CtrlC\*
  explain_test:\*BlockedInOpening\*
  hostile_test:Misbehaving.A{Descriptor,Thread}\*
)
# No method bears on these.
ON_EACH_KERNEL=(
  attach_test:PidNamespaces.\*
  privileges_test:Privileges.TwoCapabilities\*
  module_loads_test:ModuleLoads.ASlowImage\*
  hostile_test:Misbehaving.{BadPointers,Neighbours}\*
)
# It takes sleepable uprobes.
[[ $(uname -r) == 5.* ]] || ON_EACH_KERNEL+=(module_loads_test:ModuleLoads.FindsTheEndOfText\*)
# A guest has no disk to write to, which the test of the digests' cache needs.
ALL=(
  {attach,attribution,capture,crowd,driver_events,hooks,overload,privileges,sharing}_test:\*
  hostile_test:Misbehaving.\*:\*Faults.\*
  module_loads_test:-ModuleLoads.HashesAFileOnce\*
)

if [[ $(findmnt -no FSTYPE /) != 9p ]]; then
  echo "This changes the kernel's limits; run it with scripts/in-kernel.sh" >&2
  exit 2
fi
echo $((1 << 22)) >/proc/sys/kernel/pid_max
echo 100000 >/proc/sys/kernel/threads-max

if ((${#chosen[@]} == 0)); then
  chosen=("${ON_EACH_METHOD[@]}")
  [[ $method != tracepoint ]] || chosen+=("${ON_EACH_KERNEL[@]}")
elif [[ ${chosen[0]} == all ]]; then
  chosen=("${ALL[@]}")
fi

failed=()
for tests in "${chosen[@]}"; do
  export NVTAP_BPF_ATTACH=$method
  # What nvtap can choose depends on its capabilities.
  [[ $tests != privileges_test:* ]] || unset NVTAP_BPF_ATTACH
  "$build/tests/${tests%%:*}" --gtest_filter="${tests#*:}" | tee /tmp/results &&
    grep -q '^\[ RUN ' /tmp/results || failed+=("$tests")
done
((${#failed[@]} == 0)) || { echo "Failed, or named no test: ${failed[*]}" >&2 && exit 1; }
