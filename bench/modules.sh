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
install_packages jq time

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Appends the wall time in microseconds and the peak resident KiB to the file NAME.
measure() {
  local name=$1 start=${EPOCHREALTIME/[.,]/}
  /usr/bin/time -f %M -o peak "${@:2}" >"$name.out"
  echo "$((${EPOCHREALTIME/[.,]/} - start)) $(<peak)" >>"$name"
}
median_ms() { sort -n "$1" | awk '{ time[NR] = $1 } END { print int(time[int((NR + 1) / 2)] / 1000) }'; }
peak_mib() { sort -nk2 "$1" | awk 'END { print int($2 / 1024) }'; }
report() { printf '%-34s %6s ms %6s MiB\n' "$2" "$(median_ms "$1")" "$(peak_mib "$1")"; }

cat "$library" >/dev/null
for ((run = 0; run < RUNS; ++run)); do
  measure cuobjdump cuobjdump --list-elf "$library"
  measure list "$nvtap" modules --json --no-hash "$library"
  measure hash "$nvtap" modules --json "$library"
done
measure wide "$nvtap" modules --json -j 16 "$library"

# Extracting takes some gigabytes in $TMPDIR.
mkdir cubins
(cd cubins && cuobjdump --extract-elf all "$library" >/dev/null)
find cubins -type f -exec sha256sum {} + | sed -E 's/ .*\.(sm_[0-9]+)[af]?\.cubin$/ \1/' | sort >theirs
jq -r 'select(.kind == "cubin") | "\(.sha256) \(.arch | sub("[af]$"; ""))"' hash.out | sort >ours
missed=$(comm -23 theirs ours | wc -l)

echo "${library##*/}, $(nproc) CPUs; median time of $RUNS runs, peak resident memory"
report cuobjdump "cuobjdump --list-elf"
report list "nvtap modules --no-hash"
report hash "nvtap modules"
report wide "nvtap modules -j 16 (one run)"
awk "BEGIN { printf \"listing is %.1f times as fast\n\", $(median_ms cuobjdump) / $(median_ms list) }"
echo "cuobjdump lists $(grep -c '^ELF file' cuobjdump.out) cubins and extracts $(wc -l <theirs);" \
  "$missed of those have no match by SHA-256 and SM number"
echo "nvtap finds $(wc -l <ours):"
jq -r 'select(.kind == "cubin") | .section' list.out | sort | uniq -c

[[ -s theirs ]] && ((missed == 0 && $(median_ms cuobjdump) >= MIN_RATIO * $(median_ms list))) &&
  (($(peak_mib hash) < MAX_MIB && $(peak_mib wide) < MAX_MIB)) && exit
echo "modules: a target is missed (no cubin unmatched, $MIN_RATIO times, $MAX_MIB MiB)" >&2
exit 1
