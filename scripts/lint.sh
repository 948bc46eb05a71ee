#!/usr/bin/env bash
# Runs clang-format, shellcheck and clang-tidy on the named files, or on all. Needs a build.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/packages.sh
source scripts/packages.sh
# This clang-tidy passes over system headers, which makes it three times as fast as Debian's default.
install_packages clang-format clang-tidy-22 git shellcheck

files=("$@")
((${#files[@]})) || mapfile -t files < <(git ls-files)
matching() { printf '%s\n' "${files[@]}" | grep -E "$1" || true; }

matching '\.(c|cc|h)$' | xargs -r clang-format --dry-run --Werror
matching '(\.sh|(^|/)run)$' | xargs -r shellcheck -x
# clang-tidy counts the warnings that it hides in system headers, even when quiet.
matching '\.cc$' |
  xargs -r -n 1 -P "$(nproc)" clang-tidy-22 -p build --quiet \
    --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics
matching '\.bpf\.c$' |
  xargs -r -I '{}' clang-tidy-22 --quiet '{}' -- \
    -target bpf -I"$PWD" -idirafter "/usr/include/$(uname -m)-linux-gnu" -fno-caret-diagnostics
