#!/usr/bin/env bash
# Runs clang-format, shellcheck, ruff, mypy and clang-tidy on the named files, or on all. Needs a build.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/packages.sh
source scripts/packages.sh
# This clang-tidy passes over system headers, which makes it three times as fast as Debian's default.
install_packages clang-22 clang-format clang-tidy-22 git jq shellcheck

files=("$@")
((${#files[@]})) || mapfile -t files < <(git ls-files)
matching() { printf '%s\n' "${files[@]}" | grep -P "$1" || true; }

matching '\.(c|cc|h)$' | xargs -r clang-format --dry-run --Werror
matching '(\.sh|(^|/)run)$' | xargs -r shellcheck -x
if [[ -n $(matching '\.py$') ]]; then
  scripts/conda-environment.sh scripts/python-linters.txt build/python-linters
  matching '\.py$' | xargs build/python-linters/bin/ruff check --no-cache --line-length 100 \
    --select E,F,B,ANN,UP
  # The frameworks that the programs import are installed only by ./run field.
  matching '\.py$' | xargs build/python-linters/bin/mypy --strict --ignore-missing-imports \
    --cache-dir build/mypy
fi

# Most of clang-tidy's time would go to parsing the same library headers again and again.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# The build's precompiled headers and tuning are GCC's.
sed -E 's/ -Winvalid-pch -include [^ ]+//; s/ -m(memset-strategy[^ ]+|prfchw)//g' build/compile_commands.json >"$scratch/compile_commands.json"
# Prints the units that the build compiles the matching files in.
units() {
  local file
  for file in $(matching "$1"); do
    grep -lF "\"$PWD/$file\"" "${UNITS[@]}" || echo "$file"
  done | sort -u
}
mapfile -t UNITS < <(jq -r '.[].file | select(contains("/Unity/"))' build/compile_commands.json)
# Arguments: the files' pattern, their checks, and the headers to parse once for them.
tidy() {
  printf '#include <%s>\n' "${@:3}" >"$scratch/common.h"
  clang++-22 -std=c++20 -w -DGTEST_HAS_PTHREAD=1 -fpch-instantiate-templates -x c++-header \
    "$scratch/common.h" -o "$scratch/common.pch"
  # It counts the warnings that it hides in system headers, even when quiet.
  # ncurses sets _XOPEN_SOURCE, which the parsed headers have done already.
  units "$1" |
    xargs -r -n 1 -P "$(nproc)" clang-tidy-22 -p "$scratch" --quiet --extra-arg=-O0 \
      --config-file="$2" --extra-arg=-include-pch --extra-arg="$scratch/common.pch" \
      --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-deprecated-declarations \
      --extra-arg=-Wno-macro-redefined --extra-arg=-fno-caret-diagnostics
}
COMMON=(
  algorithm deque functional map memory optional span string vector
  absl/container/flat_hash_map.h absl/status/statusor.h absl/strings/str_cat.h
)
status=0
tidy '^(?!tests/).*\.cc$' .clang-tidy "${COMMON[@]}" || status=1
tidy '^tests/.*\.cc$' tests/.clang-tidy "${COMMON[@]}" gmock/gmock.h || status=1
# The kernel sets the programs' signatures, and reading a pointer through a helper is their idiom.
NOT_FOR_BPF=-misc-unused-parameters,-bugprone-sizeof-expression
NOT_FOR_BPF+=,-bugprone-multi-level-implicit-pointer-conversion
matching '\.bpf\.c$' |
  xargs -r -I '{}' clang-tidy-22 --quiet --checks="$NOT_FOR_BPF" '{}' -- \
    -target bpf -I"$PWD" -idirafter "/usr/include/$(uname -m)-linux-gnu" -fno-caret-diagnostics || status=1
exit "$status"
