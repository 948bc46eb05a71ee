# shellcheck shell=bash
# Prints figures beside their targets.

calc() { awk "BEGIN { printf \"%.${2:-2}f\", $1 }"; }
row() { printf '%-58s %9s  %-13s %s\n' "$@"; }
figure() { row "$1" "$2" "" ""; }
# LABEL VALUE COMPARISON TARGET
verdict() { row "$1" "$2" "$3 $4" "$(awk "BEGIN { print ($2 $3 $4) ? \"met\" : \"MISSED\" }")"; }

# FILE [COLUMN]
median_of() {
  cut -d ' ' -f "${2:-1}" "$1" | sort -n | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'
}
