#!/bin/bash
# Measures --queues on the real libcuda and the stand-in, whose pushbuffers are cached memory.
# usage: bench/queues.sh [LAUNCHES [ROUNDS]]. It fails if anything is miscounted; a missed target is
# reported, and is no failure.
set -euo pipefail

launches=${1:-1000000}
rounds=${2:-5}
cd "$(dirname "$0")/.."
# shellcheck source=bench/common/report.sh
source bench/common/report.sh
bin=${NVTAP_BIN:-build/bin}
scripts/nvidia-libs.sh test >/dev/null
scripts/llama-cpp.sh
driver=595.45.04
scratch=$(mktemp -d)
trap 'touch "$scratch"/{go,stop}; wait; rm -rf "$scratch"' EXIT

# Of the threads of nvtap and of its sandboxes, below the given process.
tracer_cpu_ns() {
  local child total=0
  if [[ $(<"/proc/$1/comm") =~ ^nvtap(-sandbox)?$ ]]; then
    total=$(awk '{ sum += $1 } END { printf "%.0f", sum }' "/proc/$1"/task/*/schedstat)
  fi
  for child in $(pgrep -P "$1"); do total=$((total + $(tracer_cpu_ns "$child"))); done
  echo "$total"
}

await() {
  until grep -qs "$1" "$scratch/out"; do
    kill -0 "$job"
    sleep 0.05
  done
  sleep 0.5
}

# NAME STEP [OPTION]: adds a line to the file NAME.STEP, with the time and CPU time of the step,
# nvtap's CPU time, and the launches that it read and those that it counted as lost.
measure() {
  local name=$1 tracer=() before after seen=
  [[ $name == alone ]] || tracer=("$bin/nvtap" record --xids off -w "$scratch/trace.pcapng" "${@:3}" --)
  rm -f "$scratch"/{go,stop,out}
  # A GPU keeps nobody waiting for a CPU, so the stand-in gets only the time that is left over.
  LD_LIBRARY_PATH=build/nvidia/$driver chrt --idle 0 "$bin/nvtap-standin" run --driver "$driver" \
    --pushes-per-ms 1024 -- chrt --other 0 "${tracer[@]}" \
    "$bin/nvtap-workload" context loop:1 "wait:$scratch/go" "$2:$launches" "wait:$scratch/stop" \
    >"$scratch/out" 2>"$scratch/err" &
  job=$!
  await /go
  sleep 0.6 # A new context is read more often.
  before=$(tracer_cpu_ns "$job")
  touch "$scratch/go"
  await /stop
  after=$(tracer_cpu_ns "$job")
  touch "$scratch/stop"
  wait "$job"
  if [[ $name == queues ]]; then
    seen=$("$bin/nvtap" read "$scratch/trace.pcapng" --summary --json |
      jq -r '.processes[0].queues | "\(.launches - 1) \(.lost_pushes)"')
  fi
  echo "$(jq -r 'select(.wall_ns) | "\(.wall_ns) \(.cpu_ns)"' "$scratch/out" | tail -n 1)" \
    $((after - before)) "$seen" >>"$scratch/$name.$2"
}

median() { median_of "$scratch/$1.$step" "$2"; }
# Bursts run at one of two speeds, as the host decides, so the medians can be of different ones.
fastest() { sort -n "$scratch/$1.$step" | awk 'NR == 1 { print $1 }'; }

for ((round = 0; round < rounds; ++round)); do
  for step in loop bursts; do
    measure alone $step
    measure record $step
    measure queues $step --queues --queue-budget 1GiB
    measure api-launches $step --api-launches
  done
done

echo "$launches launches, as the median of $rounds rounds, in ns for each. The loop runs at libcuda's"
echo "own pace, and the bursts are of 800 launches with a wait after each, which is not timed."
for step in loop bursts; do
  printf '  %-14s %10s %10s %10s %12s\n' $step time "its CPU" slowdown "nvtap's CPU"
  for name in alone record queues api-launches; do
    echo "$name $(median "$name" 1) $(median "$name" 2) $(median alone 1) $(median "$name" 3)"
  done | awk -v n="$launches" \
    '{ printf "  %-14s %10.0f %10.0f %9.1f%% %12.0f\n", $1, $2 / n, $3 / n, ($2 / $4 - 1) * 100, $5 / n }'
  verdict "  --queues: slowdown, %" "$(calc "($(median queues 1) / $(median alone 1) - 1) * 100" 1)" "<" 2
  figure "    between the fastest rounds" "$(calc "($(fastest queues) / $(fastest alone) - 1) * 100" 1)"
  verdict "  --queues: nvtap's CPU time" "$(calc "$(median queues 3) / $launches" 0)" "<=" 500
  verdict "  --queues: pushes lost in all rounds" \
    "$(awk '{ lost += $5 } END { print lost }' "$scratch/queues.$step")" "==" 0
done
miscounted=$(awk -v n="$launches" '$4 + $5 != n' "$scratch"/queues.* | wc -l)
echo "  Runs in which those two do not add up to all launches: $miscounted"

short_runs=40
for ((run = 0; run < short_runs; ++run)); do
  LD_LIBRARY_PATH=build/nvidia/$driver "$bin/nvtap-standin" run --driver "$driver" -- \
    "$bin/nvtap" trace --queues --summary --json -- \
    "$bin/nvtap-workload" context module launch exit 2>/dev/null
done | jq -s '[.[].processes[0]?.queues.launches] | add' >"$scratch/short"
figure "Launches seen of $short_runs programs that exit after one" "$(<"$scratch/short")"

echo "Known work on six GPU models, and llama.cpp against --api-launches:"
"$bin/../tests/queues_test" --gtest_brief=1 --gtest_filter='All/GpuModelTest.*'
"$bin/../tests/programs_test" --gtest_brief=1 --gtest_filter='LlamaCpp.*Queues*'
((miscounted == 0))
