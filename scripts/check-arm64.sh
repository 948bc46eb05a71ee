#!/usr/bin/env bash
# Checks that the programs compile for arm64, or those of their source files that are named. It
# links and runs nothing, takes some minutes, and needs a build.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/packages.sh
source scripts/packages.sh
install_packages g++-aarch64-linux-gnu jq

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# The libraries' headers are this machine's, behind the cross compiler's own. Most of the time would
# go to parsing the same ones again and again.
flags=(-O0 -idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu)
printf '#include <%s>\n' algorithm chrono deque filesystem functional future map memory span thread \
  absl/container/flat_hash_map.h absl/status/statusor.h absl/strings/str_cat.h >"$scratch/common.h"
aarch64-linux-gnu-g++ -std=c++20 "${flags[@]}" -x c++-header "$scratch/common.h"

jq -r --arg root "$PWD/" --arg flags "${flags[*]}" --arg common "$scratch/common.h" '
  .[] | (.file | ltrimstr($root)) as $file
  | select(if $ARGS.positional == [] then $file | test("^(tests|bench)/") | not
           else $file | IN($ARGS.positional[]) end)
  | (if $file | endswith(".c") then "gcc" else "g++ -include \($common)" end) as $compiler
  | "cd \(.directory | @sh) && aarch64-linux-gnu-\($compiler) "
    + (.command | sub("^[^ ]+ "; "") | sub(" -o [^ ]+"; ""))
    + " -fsyntax-only \($flags)"
' build/compile_commands.json --args "$@" >"$scratch/commands"
xargs -a "$scratch/commands" -d '\n' -n 1 -P "${JOBS:-$(nproc)}" sh -c
echo "$(wc -l <"$scratch/commands") files compile for arm64"
