#!/bin/bash
# Streams UVM events from the stand-in to `nvtap record`, and counts what the trace holds.
# usage: bench/uvm_events.sh [EVENTS_PER_SECOND [SECONDS]]. It fails if any event is missing.
set -euo pipefail

rate=${1:-1000000}
seconds=${2:-5}
cd "$(dirname "$0")/.."
bin=${NVTAP_BIN:-build/bin}
libs=$(scripts/nvidia-libs.sh demo)
scratch=$(mktemp -d)
trap 'touch "$scratch"/{go,stop}; wait; rm -rf "$scratch"' EXIT
trace=$scratch/trace.pcapng
storm=$((rate * seconds))

"$bin/nvtap-standin" run --driver "${libs##*/}" --uvm-storm "$storm@$rate" -- \
  "$bin/nvtap" record --uvm-events -w "$trace" -- \
  env LD_LIBRARY_PATH="$libs" "$bin/nvtap-workload" \
  context managed:64M "wait:$scratch/go" prefetch:0 "wait:$scratch/stop" >/dev/null &
recording=$!

until grep -qsa uvm.attach "$trace"; do
  kill -0 "$recording"
  sleep 0.05
done
touch "$scratch/go"
# A stand-in that cannot keep up the rate is cut off here, and the count falls short.
sleep "$seconds.5"
touch "$scratch/stop"
wait "$recording"

milliseconds_to_read() {
  local began
  began=$(date +%s%N)
  "$bin/nvtap" read "$trace" "${@:2}" >"$1"
  echo $((($(date +%s%N) - began) / 1000000))
}
summary_ms=$(milliseconds_to_read "$scratch/summary" --summary --json)
text_ms=$(milliseconds_to_read /dev/null)
[[ $(<"$scratch/summary") =~ \"dropped\":([0-9]+),\"events\":([0-9]+) ]]
dropped=${BASH_REMATCH[1]}
recorded=${BASH_REMATCH[2]}
sent=$((storm + 1)) # With the prefetch's own migration.

echo "UVM events from the stand-in, $rate a second for $seconds s:"
echo "  $sent sent, $recorded recorded, $dropped dropped"
echo "  $(($(stat -c %s "$trace") / recorded)) bytes each in the file"
echo "  read back in $summary_ms ms with --summary, and in $text_ms ms as text"
((recorded == sent && dropped == 0))
