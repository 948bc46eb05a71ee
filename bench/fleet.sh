#!/usr/bin/env bash
# A day of $NODES nodes in the tables of `nvtap detect`, and the search for one rare module in them.
# A missed target is reported, and is no failure; a wrong answer is.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=bench/common/report.sh
source bench/common/report.sh

NODES=${NODES:-1000}
ROUNDS=${ROUNDS:-3}
BATCH=20
NVTAP=build/bin/nvtap
PEER=${PEER:-$NVTAP} # Whose `read --json` the export is compared with.
SQL=tools/deploy/sql
((NODES >= 40)) || { echo "NODES must be 40 at least." >&2 && exit 2; }
scripts/query-engine.sh duckdb
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

day() { build/bench/nvtap-fleet-day examples/workload.pcapng.zst "$@"; }
# Adds the nodes from $1 up to $2.
add_nodes() {
  local first
  for ((first = $1; first < $2; first += BATCH)); do
    day "$first" $(($2 - first < BATCH ? $2 - first : BATCH)) |
      "$NVTAP" detect - --tables "$scratch/tables" --tables-disk 1TiB &>"$scratch/log" ||
      (($? == 1)) || { cat "$scratch/log" >&2 && exit 1; }
  done
}
# NAME COMMAND...: notes its wall and CPU time.
timed() { /usr/bin/time -a -o "$scratch/$1.times" -f '%e %U %S' "${@:2}"; }
wall() { median_of "$scratch/$1.times"; }
cpu() { awk '{ print $2 + $3 }' "$scratch/$1.times" | median_of -; }

find_planted() {
  for ((round = 0; round < ROUNDS; ++round)); do
    TABLES=$scratch/tables timed "$1" build/engines/duckdb/bin/duckdb -csv -noheader \
      -init $SQL/engines/duckdb.sql -f $SQL/rare-modules.sql >"$scratch/found"
    if [[ $(<"$scratch/found") != *,gpu-00003,*planted* || $(wc -l <"$scratch/found") != 1 ]]; then
      echo "rare-modules.sql did not find just the planted module:" >&2
      head "$scratch/found" >&2
      exit 1
    fi
  done
}

add_nodes 0 $((NODES / 10))
find_planted tenth
add_nodes $((NODES / 10)) "$NODES"
find_planted all
bytes=$(find "$scratch/tables" -name '*.zst' -printf '%s\n' | awk '{ sum += $1 } END { print sum }')

day 0 20 >"$scratch/day"
build/bench/nvtap-mix "$scratch/mix" 100 1000 &>/dev/null
mkdir "$scratch/pieces"
editcap -c 100000 "$scratch/mix" "$scratch/pieces/piece.pcapng"
for ((round = 0; round < ROUNDS; ++round)); do
  for trace in mix day; do
    timed json-$trace "$PEER" read --json "$scratch/$trace" >/dev/null
    timed export-$trace "$NVTAP" export --format tables -o "$scratch/exported" "$scratch/$trace"
  done
  for trace in mix pieces; do timed detect-$trace "$NVTAP" detect "$scratch/$trace" &>/dev/null; done
done

echo "A day of $NODES nodes; medians of $ROUNDS rounds"
row "" measured target ""
verdict "DuckDB finds the planted module, s" "$(wall all)" "<" 5
figure "  CPU time, s" "$(cpu all)"
verdict "  against a tenth of the nodes" "$(calc "$(wall all) / $(wall tenth)")" "<=" 12
figure "  the same in CPU time" "$(calc "$(cpu all) / $(cpu tenth)")"
verdict "Export of the mix's calls against read --json" \
  "$(calc "$(wall export-mix) / $(wall json-mix)")" "<=" 1
figure "  the same in CPU time" "$(calc "$(cpu export-mix) / $(cpu json-mix)")"
figure "  the same for a day with few calls" "$(calc "$(wall export-day) / $(wall json-day)")"
figure "detect on a folder of pieces against one file" \
  "$(calc "$(wall detect-pieces) / $(wall detect-mix)")"
figure "Tables of one node and day, KiB" "$(calc "$bytes / $NODES / 1024" 0)"
figure "  of 100,000 nodes, GiB" "$(calc "$bytes / $NODES * 100000 / 2^30" 1)"
