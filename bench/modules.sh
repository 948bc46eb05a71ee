#!/usr/bin/env bash
# Compares `nvtap modules` with cuobjdump on the CUDA toolkit's libcublasLt: what each finds, how
# fast each lists, and how much memory hashing takes. Fails if a target is missed.
#
#   modules.sh [LIBRARY]     cuobjdump comes from the PATH, $CUDA_HOME or /usr/local/cuda
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
nvtap=${NVTAP:-$root/build/bin/nvtap}
toolkit=${CUDA_HOME:-/usr/local/cuda}
PATH=$PATH:$toolkit/bin
RUNS=5
MIN_RATIO=5
MAX_MIB=512

library=${1:-}
for candidate in "$toolkit"/lib{64,}/libcublasLt.so.* /usr/lib/*/libcublasLt.so.*; do
  [[ -n $library || ! -f $candidate ]] || library=$candidate
done
if [[ -z $library ]] || ! command -v cuobjdump >/dev/null; then
  echo "modules: not measured; it takes a CUDA toolkit's cuobjdump and libcublasLt (set CUDA_HOME)."
  exit
fi
library=$(realpath -e "$library")
# shellcheck source=scripts/packages.sh
source "$root/scripts/packages.sh"
# shellcheck source=bench/common/report.sh
source "$root/bench/common/report.sh"
install_packages jq procps time

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Appends the wall time in ms, the CPU time in ms and the peak resident MiB to the file NAME.
measure() {
  /usr/bin/time -f '%e %U %S %M' -o usage "${@:2}" >"$1.out"
  awk '{ printf "%.0f %.0f %.0f\n", $1 * 1000, ($2 + $3) * 1000, $4 / 1024 }' usage >>"$1"
}
# time knows only the largest process, so this also samples nvtap and its sandboxes together.
measure_with_sandboxes() {
  local most=0 now
  rm -f session
  # shellcheck disable=SC2016 # The inner shell expands these.
  measure "$1" setsid --wait sh -c 'echo $$ >session && exec "$@"' sh "${@:2}" &
  while sleep 0.1 && kill -0 $! 2>/dev/null; do
    [[ -s session ]] || continue
    now=$({ ps -o rss= -s "$(<session)" || true; } | awk '{ kib += $1 } END { print int(kib / 1024) }')
    ((now < most)) || most=$now
  done
  wait $!
  now=$(peak_mib "$1")
  sed -i "s/[0-9]*\$/$((now > most ? now : most))/" "$1"
}
wall_ms() { median_of "$1" 1; }
peak_mib() { median_of "$1" 3; }
report() {
  printf '%-32s %6s ms wall %6s ms CPU %6s MiB\n' "$2" "$(wall_ms "$1")" "$(median_of "$1" 2)" "$(peak_mib "$1")"
}

cat "$library" >/dev/null
for ((run = 0; run < RUNS; ++run)); do
  measure cuobjdump cuobjdump --list-elf "$library"
  measure list "$nvtap" modules --json --no-hash "$library"
done
measure_with_sandboxes hash "$nvtap" modules --json "$library"
measure_with_sandboxes wide "$nvtap" modules --json -j 16 "$library"

# Extracting takes some gigabytes in $TMPDIR.
mkdir cubins
(cd cubins && cuobjdump --extract-elf all "$library" >/dev/null)
find cubins -type f -exec sha256sum {} + | sed -E 's/ .*\.(sm_[0-9]+)[af]?\.cubin$/ \1/' | sort >theirs
jq -r 'select(.kind == "cubin") | "\(.sha256) \(.arch | sub("[af]$"; ""))"' hash.out | sort >ours
missed=$(comm -23 theirs ours | wc -l)

echo "${library##*/}, $(nproc) CPUs; medians of $RUNS runs; memory is peak resident size"
report cuobjdump "cuobjdump --list-elf"
report list "nvtap modules --no-hash"
report hash "nvtap modules (one run)"
report wide "nvtap modules -j 16 (one run)"
awk "BEGIN { printf \"listing is %.1f times as fast\n\", $(wall_ms cuobjdump) / $(wall_ms list) }"
echo "cuobjdump lists $(grep -c '^ELF file' cuobjdump.out) cubins and extracts $(wc -l <theirs);" \
  "$missed of those have no match by SHA-256 and SM number"
echo "nvtap finds $(wc -l <ours):"
jq -r 'select(.kind == "cubin") | .section' list.out | sort | uniq -c

[[ -s theirs ]] && ((missed == 0 && $(wall_ms cuobjdump) >= MIN_RATIO * $(wall_ms list))) &&
  (($(peak_mib hash) < MAX_MIB && $(peak_mib wide) < MAX_MIB)) && exit
echo "modules: a target is missed (no cubin unmatched, $MIN_RATIO times, $MAX_MIB MiB)" >&2
exit 1
