#!/usr/bin/env bash
# Times one storm of ioctls under each observer, in interleaved rounds, and then records five
# million flat out. Needs root.
set -euo pipefail
cd "$(dirname "$0")/.."

ROUNDS=${ROUNDS:-7}
CALLS=1000000
STORM=$PWD/build/bench/nvtap-storm
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Copies the same bytes as nvtap, at entry and at exit.
# shellcheck disable=SC2016
BPFTRACE_PROGRAM='
  tracepoint:syscalls:sys_enter_ioctl /pid == cpid && args->cmd == 0xc020462a/ {
    $at = args->arg; @at[tid] = $at;
    printf("%r %r\n", buf(uptr($at), 32), buf(uptr(*uptr((uint64*)($at + 16))), 128));
  }
  tracepoint:syscalls:sys_exit_ioctl /@at[tid]/ {
    $at = @at[tid]; delete(@at[tid]);
    printf("%r %r\n", buf(uptr($at), 32), buf(uptr(*uptr((uint64*)($at + 16))), 128));
  }'

record() {
  build/bin/nvtap record --device /dev/zero=nvidiactl --driver 595.45.04 \
    -w "$scratch/storm.pcapng.zst" ${RECORD_FLAG:+"$RECORD_FLAG"} -- "$STORM" "$@"
}

observe() {
  case $1 in
    bare) "$STORM" $CALLS ;;
    empty-hooks) build/bench/nvtap-empty-hooks "$STORM" $CALLS ;;
    nvtap) record $CALLS ;;
    nvtap-no-call-sites) RECORD_FLAG=--no-call-sites record $CALLS ;;
    nvtap-other-device) record $CALLS /dev/full ;;
    bpftrace)
      BPFTRACE_STRLEN=128 unshare --mount sh -c 'mount -t tracefs tracefs /sys/kernel/tracing
        mount -t debugfs debugfs /sys/kernel/debug; exec "$@"' sh \
        bpftrace -q -o /dev/null -e "$BPFTRACE_PROGRAM" -c "$STORM $CALLS"
      ;;
    strace) strace -f --seccomp-bpf -e trace=ioctl -o /dev/null "$STORM" $((CALLS / 100)) ;;
  esac
}

OBSERVERS=(bare empty-hooks nvtap-other-device nvtap-no-call-sites nvtap bpftrace strace)
for ((round = 0; round < ROUNDS; ++round)); do
  for observer in "${OBSERVERS[@]}"; do
    if ! observe "$observer" 2>"$scratch/errors" | grep '^storm ' >>"$scratch/$observer"; then
      echo "The storm failed under $observer:" >&2
      cat "$scratch/errors" >&2
      exit 1
    fi
  done
done

median() { cut -d ' ' -f 2 "$scratch/$1" | sort -n | sed -n "$(((ROUNDS + 1) / 2))p"; }
added() { echo $(($(median "$1") - $(median bare))); }
ratio() { awk "BEGIN { printf \"%.2f\", $(added "$1") / $(added "$2") }"; }

echo "One RM_CONTROL-shaped ioctl (32 + 128 bytes); medians of $ROUNDS rounds"
printf '%-20s %8s %9s %8s %11s\n' observer ns/call "added ns" "x floor" "x bpftrace"
for observer in "${OBSERVERS[@]}"; do
  printf '%-20s %8s %9s %8s %11s\n' "$observer" "$(median "$observer")" "$(added "$observer")" \
    "$(ratio "$observer" empty-hooks)" "$(ratio "$observer" bpftrace)"
done

echo
echo "Five million calls, flat out, into a .zst file"
record $((5 * CALLS)) 2>&1 | sed 's/^storm \(.*\)/\1 ns per call/'
echo "$(stat -c %s "$scratch/storm.pcapng.zst") bytes; read back:" \
  "$(build/bin/nvtap read --json --summary "$scratch/storm.pcapng.zst" |
    grep -oE '"(calls|lost)":[0-9]+' | sed -n 1,2p | xargs)"
