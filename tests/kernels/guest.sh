#!/usr/bin/env bash
# Runs in a guest, and prints traces for kernels_test.cc, each after a line that names it. They
# show what only a guest has, such as true devices, in one capture for each method.
#
#   guest.sh BUILD [METHOD...]
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
methods=("${@:2}")
((${#methods[@]})) || methods=(fentry kprobe tracepoint)
if [[ $(findmnt -no FSTYPE /) != 9p ]]; then
  echo "This replaces /sys/module and registers devices; run it with scripts/in-kernel.sh" >&2
  exit 2
fi
cd /tmp
trap '(($? == 0)) || { cat messages >&2; jobs -p | xargs -r kill; }' EXIT
driver=$build/tests/nvtap-cuse-driver
cp "$build/tests/nvtap-scenario" probe
cp "$build/tests/nvtap-forms" nvidia-ctk
mount -t tmpfs tmpfs /sys/module

await() {
  local deadline=$((SECONDS + 600))
  until "$@"; do
    ((SECONDS < deadline)) && kill -0 "$nvtap" || return
    sleep 0.1
  done
}

hold() {
  coproc HOLDER { "$driver" hold "$1"; }
  holder=$HOLDER_PID
  read -r <&"${HOLDER[0]}"
}

release() {
  echo >&"${HOLDER[1]}"
  wait "$holder"
}

decodes_as() { ./probe one && grep -q "\"driver\":\"$1\"" trace.jsonl; }

# Arguments: the version, and the size of its UVM_MAP_EXTERNAL_ALLOCATION_PARAMS, which end with
# hMemory and rmStatus.
write_log() {
  local zeros
  printf -v zeros "%0$((2 * $2 - 16))d" 0
  cat <<END
{"type":"header","driver":"$1"}
{"type":"ioctl","fd":3,"dev":"/dev/nvidia-uvm","req":"0x21","before":"${zeros}cdab000000000000","after":"${zeros}cdab00001f000000","ret":0}
{"type":"ioctl","fd":4,"dev":"/dev/nvidia-uvm-tools","req":"0x3a","before":"${zeros:0:32}","after":"${zeros:0:32}","ret":0}
{"type":"ioctl","fd":5,"dev":"/dev/nvidiactl","req":"0xC020462A","before":"0100000002000000800280000000000001000000000000000400000000000000","after":"0100000002000000800280000000000001000000000000000400000000000000","params_before":"00000000","params_after":"05000000","ret":0}
{"type":"ioctl","fd":6,"dev":"/dev/nvidia0","req":"0xC00446C9","before":"05000000","after":"05000000","ret":0}
END
}

load_and_play() {
  mkdir /sys/module/nvidia
  echo "$2" >/sys/module/nvidia/version
  await decodes_as "$2"
  write_log "$2" "$3" >log
  "$driver" "$1" log >>majors
}

capture() {
  hold 1
  truncate -s 0 majors messages
  "$build/bin/nvtap" trace --json --attach "$1" --wait-for-driver --ring-size 1MiB \
    --device /dev/zero=nvidiactl --device /dev/full=nvidia-uvm -w "$1.pcapng" >trace.jsonl 2>messages &
  nvtap=$!
  await grep -q capturing messages
  echo "$1 is capturing at $SECONDS s" >&2
  await grep -q in_flight trace.jsonl
  release

  load_and_play play 535.261.03 1200
  rm -r /sys/module/nvidia
  load_and_play play-moved 595.45.04 9264

  mkdir "$1"
  for bits in 64 32; do ./nvidia-ctk "$bits" "/tmp/$1/$bits"; done
  hold 24
  release
  hold 25
  release

  echo "$1 is stopping at $SECONDS s" >&2
  kill -TERM "$nvtap"
  wait "$nvtap"
  echo "$1 has stopped at $SECONDS s" >&2
  rm -r /sys/module/nvidia
  printf '{"type":"run","name":"%s","uvm_majors":[%s]}\n' "$1" "$(paste -sd , majors)"
  cat trace.jsonl
  printf '{"type":"run","name":"%s ops"}\n' "$1"
  "$build/bin/nvtap" read --json --ops "$1.pcapng"
}

for method in "${methods[@]}"; do capture "$method"; done

# Linux 6.1 counts the stack as 5.15 does, and the programs for that use all of it.
echo '{"type":"run","name":"older"}'
NVTAP_BPF_NO_LOOP=1 "$build/bin/nvtap" trace --json --ring-size 1MiB --driver 595.45.04 \
  --device /dev/zero=nvidiactl -- ./probe one 2>messages

# Debian's libcuda is the one that every machine has.
libcuda=$here/../../build/nvidia/debian
echo '{"type":"run","name":"libcuda"}'
"$build/bin/nvtap-standin" run --driver "$(readlink "$libcuda")" -- env LD_LIBRARY_PATH="$libcuda" \
  "$build/bin/nvtap" trace --json --ring-size 4MiB -- \
  "$build/bin/nvtap-workload" context "load:$here/../fixtures/cuda12.cubin" 2>messages
echo "Done at $SECONDS s" >&2
