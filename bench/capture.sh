#!/usr/bin/env bash
# Times one storm of ioctls under each observer, in interleaved rounds. Needs root.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=bench/common/report.sh
source bench/common/report.sh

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
    -w "$scratch/storm.pcapng.zst" -- "$STORM" "$@"
}

observe() {
  case $1 in
    bare) "$STORM" $CALLS ;;
    empty-hooks) build/bench/nvtap-empty-hooks "$STORM" $CALLS ;;
    copying-hooks) build/bench/nvtap-empty-hooks --copy "$STORM" $CALLS ;;
    nvtap) record $CALLS ;;
    nvtap-near) record $CALLS /dev/zero near ;;
    nvtap-other-device) record $CALLS /dev/full ;;
    getppid-bare) "$STORM" $CALLS /dev/zero other-syscall ;;
    getppid-empty-hooks) build/bench/nvtap-empty-hooks "$STORM" $CALLS /dev/zero other-syscall ;;
    getppid-nvtap) record $CALLS /dev/zero other-syscall ;;
    bpftrace)
      BPFTRACE_STRLEN=128 unshare --mount sh -c 'mount -t tracefs tracefs /sys/kernel/tracing
        mount -t debugfs debugfs /sys/kernel/debug; exec "$@"' sh \
        bpftrace -q -o /dev/null -e "$BPFTRACE_PROGRAM" -c "$STORM $CALLS"
      ;;
    strace) strace -f --seccomp-bpf -e trace=ioctl -o /dev/null "$STORM" $((CALLS / 100)) ;;
  esac
}

OBSERVERS=(bare empty-hooks nvtap-other-device copying-hooks nvtap-near nvtap bpftrace strace)
OTHERS=(getppid-bare getppid-empty-hooks getppid-nvtap)
for ((round = 0; round < ROUNDS; ++round)); do
  for observer in "${OBSERVERS[@]}" "${OTHERS[@]}"; do
    if ! observe "$observer" 2>"$scratch/errors" | grep '^storm ' >>"$scratch/$observer"; then
      echo "The storm failed under $observer:" >&2
      cat "$scratch/errors" >&2
      exit 1
    fi
  done
done

median() { median_of "$scratch/$1" 2; }
added() { echo $(($(median "$1") - $(median "$bare"))); }
ratio() { awk "BEGIN { printf \"%.2f\", $(added "$1") / $(added "$2") }"; }
row() { printf '%-20s %8s %9s %8s %11s\n' "$@"; }

echo "One RM_CONTROL-shaped ioctl (32 + 128 bytes); medians of $ROUNDS rounds"
row observer ns/call "added ns" "x floor" "x bpftrace"
bare=bare
for observer in "${OBSERVERS[@]}"; do
  row "$observer" "$(median "$observer")" "$(added "$observer")" \
    "$(ratio "$observer" empty-hooks)" "$(ratio "$observer" bpftrace)"
done
bare=getppid-bare
for observer in "${OTHERS[@]}"; do
  row "$observer" "$(median "$observer")" "$(added "$observer")" \
    "$(ratio "$observer" getppid-empty-hooks)" ""
done
echo "Targets: nvtap 4.2 x floor and 0.35 x bpftrace, or 0.33 when near; another device 1.25; another syscall 1.15"

# PLOT=docs/performance.svg also draws the first rows, with gnuplot. strace would dwarf the rest.
[[ -n ${PLOT:-} ]] || exit 0
bare=bare
for observer in "${OBSERVERS[@]:1:6}"; do echo "$observer $(added "$observer")"; done >"$scratch/bars"
gnuplot <<END
set terminal svg size 640,290 font "sans,13" background "white"
set output "$PLOT"
set style fill solid noborder
set border 1; set tics nomirror scale 0; unset key
set xlabel "ns added to one ioctl"; set xrange [0:*]; set yrange [5.6:-0.6]; set offsets 0,300
plot "$scratch/bars" using (\$2/2):0:(\$2/2):(0.3):ytic(1) with boxxyerror linecolor "#3b6ea5", \
  "" using 2:0:2 with labels left offset 0.5,0
END
