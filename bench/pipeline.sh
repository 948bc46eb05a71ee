#!/usr/bin/env bash
# The user-space pipeline on the mix of docs/performance.md: each ratio and its target. It needs two
# idle CPUs and 3 GB in $TMPDIR. A missed target is reported, and is no failure.
set -euo pipefail
cd "$(dirname "$0")/.."

ROUNDS=${ROUNDS:-5}
NVTAP=build/bin/nvtap
MIX=build/bench/nvtap-mix
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mapfile -t cpus < <(taskset -cp $$ | sed 's/.*: //' | tr , '\n' | while IFS=- read -r from to; do
  seq "$from" "${to:-$from}"
done)
ONE=${cpus[0]}
TWO=$ONE,${cpus[1]:?This benchmark needs two CPUs.}

# shellcheck source=bench/common/report.sh
source bench/common/report.sh

declare -A calls
make_mix() { calls[$1]=$("$MIX" "$scratch/$1" "${@:2}" 2>&1); }

# NAME CPUS COMMAND...: adds its wall time, in nanoseconds, to those of NAME.
timed() {
  local start=$EPOCHREALTIME
  taskset -c "$2" "${@:3}" >/dev/null 2>"$scratch/errors" || {
    cat "$scratch/errors" >&2
    exit 1
  }
  calc "($EPOCHREALTIME - $start) * 1e9" 0 >>"$scratch/$1.ns"
  echo >>"$scratch/$1.ns"
}
median() { median_of "$scratch/$1.ns"; }
# NAME MIX [START]: without the time to start, which is that for one container.
per_call() { calc "($(median "$1") - $(median "${3:-start}")) / (${calls[$2]} - ${calls[start]})" 0; }

make_mix start 1 1
make_mix short 100 100
make_mix long 100 1000
make_mix long.zst 100 1000
make_mix wide 1000 1000
make_mix json 20 20
"$NVTAP" read --json "$scratch/json" >"$scratch/lines"
sync "$scratch"/*

for ((round = 0; round < ROUNDS; ++round)); do
  timed capinfos-start "$ONE" capinfos -c "$scratch/start"
  timed capinfos "$ONE" capinfos -c "$scratch/long"
  for mix in start long; do
    taskset -c "$TWO" build/bench/nvtap-bench-serial "$scratch/$mix" >>"$scratch/serial-$mix.ns"
  done
  for mix in start short long long.zst wide; do
    timed $mix "$ONE" "$NVTAP" detect "$scratch/$mix"
  done
  for mix in long long.zst; do timed two-$mix "$TWO" "$NVTAP" detect "$scratch/$mix"; done
  timed read-json "$ONE" "$NVTAP" read --json "$scratch/json"
  ((round % 2)) || timed jq "$ONE" jq -c . "$scratch/lines"
done

echo "nvtap detect FILE on ${calls[long]} calls of 100 containers at a time; medians of $ROUNDS rounds"
row "" measured target ""
capinfos=$(per_call capinfos long capinfos-start)
figure "capinfos -c, ns a call" "$capinfos"
for mix in long long.zst; do
  kind=$([[ $mix == *.zst ]] && echo .zst || echo plain)
  one=$(per_call $mix $mix)
  figure "Read, decode, graph and detection of a $kind file, ns" "$one"
  [[ $mix == *.zst ]] || verdict "  on one core, against capinfos" "$(calc "$one / $capinfos")" "<=" 1
  verdict "  two cores against one" "$(calc "$one / $(per_call two-$mix $mix)")" ">=" 1.7
done
verdict "The serial part: reading, dispatch and merge, ns" "$(per_call serial-long long serial-start)" "<=" 100
verdict "read --json against jq -c ." "$(calc "$(median jq) / $(median read-json)" 1)" ">=" 5
verdict "Cost per call with ten times the calls" \
  "$(calc "$(per_call long long) / $(per_call short short)")" "<=" 1.2
verdict "Cost per call with ten times the containers (1,000)" \
  "$(calc "$(per_call wide wide) / $(per_call long long)")" "<=" 1.15

# Takes the arguments of nvtap-mix.
peak_mib() {
  "$MIX" - "$@" 2>/dev/null |
    /usr/bin/time -f %M -o "$scratch/peak" "$NVTAP" detect - 2>/dev/null
  calc "$(<"$scratch/peak") / 1024" 1
}
verdict "Peak memory with 1,000 containers, MiB" "$(peak_mib 1000 4000)" "<" 128
# Whole lives would take minutes, so these containers are killed early.
few=$(peak_mib 1000 20000 60)
many=$(peak_mib 1000 100000 60)
verdict "Peak memory through 100,000 short lifetimes, MiB" "$many" "<" 128
verdict "  against 20,000 lifetimes" "$(calc "$many / $few")" "<=" 1.05

# The size of each struct, once for each direction. What lies behind nested pointers is not counted.
recording=bench/node/libcuda.pcapng.zst
payload=$("$NVTAP" read --json $recording | jq -n '[inputs | (.args, .params) | objects
  | .size * ([.in // .in_bytes, .out // .out_bytes | values] | length)] | add')
"$NVTAP" read $recording -w "$scratch/libcuda.zst"
verdict "A compressed trace of real libcuda, of its payload bytes" \
  "$(calc "$(stat -c %s "$scratch/libcuda.zst") / $payload" 3)" "<" 0.1

echo
taskset -c "$ONE" build/bench/nvtap-bench-stages 2>/dev/null
