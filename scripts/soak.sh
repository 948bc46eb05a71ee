#!/usr/bin/env bash
# usage: scripts/soak.sh [SECONDS [FOLDER]]
#
# Keeps one `nvtap detect` running while runc containers come and go, and overloads it time and
# again. Fails if it leaks memory or an event is unaccounted for. `./run soak` builds.
set -euo pipefail
cd "$(dirname "$0")/.."
BUILD=$(realpath "${NVTAP_BUILD:-build}")
NVTAP=$BUILD/bin/nvtap
CONTAINERS_PER_BURST=5
BURST_CALLS=20000
# nvtap remembers ended containers until its tables are full, which runc is too slow to reach.
BARE_AT_ONCE=25
CONTAINERS_TO_FILL_TABLES=10000
MAX_GROWTH_PERCENT=5

seconds=${1:-1800}
folder=$(realpath -m "${2:-build/soak}")
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: ./run soak [SECONDS [FOLDER]]" >&2
  exit 2
fi
if ! grep -q fuse.nvtap-standin /proc/self/mounts; then
  libraries=$(scripts/nvidia-libs.sh demo)
  exec "$BUILD/bin/nvtap-standin" run --driver "${libraries##*/}" -- \
    env LD_LIBRARY_PATH="$libraries" scripts/soak.sh "$seconds" "$folder"
fi

# The mounts are private to the stand-in's namespace, and only this cgroup is recorded.
mount -t tmpfs tmpfs /run
mkdir -p /run/cgroups /run/bundle/rootfs "$folder"
mount --bind "$(findmnt -nf -t cgroup2 -o TARGET)" /run/cgroups
umount -l /sys/fs/cgroup
mount --bind /run/cgroups /sys/fs/cgroup
cgroup=/nvtap-soak-$$
mkdir "/sys/fs/cgroup$cgroup"
nvtap_pid=
clean_up() {
  [[ -z $nvtap_pid ]] || kill -KILL "$nvtap_pid" || true
  rmdir "/sys/fs/cgroup$cgroup"
}
trap clean_up EXIT

mounts='{"type":"proc","source":"proc","destination":"/proc"}'
mounts+=',{"type":"sysfs","source":"sysfs","destination":"/sys","options":["ro"]}'
for shared in /dev /usr /lib /lib64 "$BUILD" "$LD_LIBRARY_PATH"; do
  [[ -e $shared ]] || continue
  mounts+=",{\"source\":\"$shared\",\"destination\":\"$shared\",\"options\":[\"rbind\"]}"
done

containers=0
in_new_container() {
  local id words
  id=$(printf '%064x' "$containers")
  words=$(printf '"%s",' "$@")
  cat >/run/bundle/config.json <<END
{"ociVersion":"1.0.2","root":{"path":"rootfs"},"mounts":[$mounts],
 "process":{"cwd":"/","args":[${words%,}],
            "env":["LD_LIBRARY_PATH=$LD_LIBRARY_PATH","CUDA_CACHE_DISABLE=1"]},
 "linux":{"cgroupsPath":"$cgroup/docker-$id.scope","namespaces":[{"type":"pid"},{"type":"mount"}]}}
END
  runc run --no-new-keyring --bundle /run/bundle "$id" </dev/null >/dev/null
  ((++containers))
}

# Each is a cgroup with a container's name, and in it a process that makes one call. They run side
# by side, since moving into a cgroup waits for the kernel.
in_bare_containers() {
  local scopes=() pids=() scope pid
  while ((${#scopes[@]} < BARE_AT_ONCE)); do
    printf -v scope '/sys/fs/cgroup%s/docker-%064x.scope' "$cgroup" $((containers++))
    scopes+=("$scope")
  done
  mkdir "${scopes[@]}"
  for scope in "${scopes[@]}"; do
    (echo 0 >"$scope/cgroup.procs" && exec /run/bare 1 >/dev/null) &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid"; done
  rmdir "${scopes[@]}"
}
cp "$BUILD/bench/nvtap-storm" /run/bare

# A clean end, one without clean-up, and one that raises an alert.
JOBS=("context alloc:64M module" "context managed:8M pinned:2M exit" "primary context")
: >"$folder/messages"
"$NVTAP" detect --cgroup "$cgroup" --device /dev/zero=nvidiactl --rings 1 --ring-size 2MiB \
  -w "$folder/soak.pcapng.zst" >"$folder/alerts" 2>"$folder/messages" &
nvtap_pid=$!
until grep -q capturing "$folder/messages"; do
  kill -0 "$nvtap_pid" || { cat "$folder/messages" >&2 && exit 2; }
  sleep 0.1
done

echo "seconds containers heap_kib resident_kib descriptors threads" >"$folder/memory"
bursts=0
for ((SECONDS = 0; SECONDS < seconds; )); do
  for ((i = 0; i < CONTAINERS_PER_BURST; ++i)); do
    # shellcheck disable=SC2086 # Each word is a step.
    in_new_container "$BUILD/bin/nvtap-workload" ${JOBS[(bursts + i) % 3]}
    for _ in 1 2 3 4; do
      in_bare_containers
      sleep 0.2
    done
  done
  # With nvtap stopped, a short burst is sure to overflow the ring.
  kill -STOP "$nvtap_pid"
  in_new_container "$BUILD/bench/nvtap-storm" "$BURST_CALLS"
  kill -CONT "$nvtap_pid"
  ((++bursts))
  sleep 2
  descriptors=("/proc/$nvtap_pid/fd"/*)
  awk -v start="$SECONDS $containers" -v descriptors=${#descriptors[@]} '{ of[$1] = $2 }
    END { print start, of["RssAnon:"], of["VmRSS:"], descriptors, of["Threads:"] }' \
    "/proc/$nvtap_pid/status" >>"$folder/memory"
done
kill -INT "$nvtap_pid"
wait "$nvtap_pid" || (($? == 1))
nvtap_pid=

status=0
require() {
  if (($2)); then echo "ok    $1"; else echo "FAIL  $1" && status=1; fi
}
total() { grep -o "\"$1\":[0-9]*" | awk -F : '{ sum += $2 } END { printf "%.0f", sum }'; }
# Of the Nth third of the samples. The tables are emptied by halves, so the peaks are compared.
peak_heap() {
  awk -v from=$((($1 - 1) * bursts / 3 + 1)) -v to=$(($1 * bursts / 3 + 1)) \
    'NR > from && NR <= to && $3 > peak { peak = $3 } END { print peak + 0 }' "$folder/memory"
}

"$NVTAP" read "$folder/soak.pcapng.zst" --json --filter 'seq == 0' >"$folder/notes"
produced=$(total produced <"$folder/notes")
delivered=$(total delivered <"$folder/notes")
lost=$(total lost <"$folder/notes")
in_loss_records=$(grep -E '"cause":"(ring_full|shed|flood)"' "$folder/notes" | total count)
storm_calls=$("$NVTAP" read "$folder/soak.pcapng.zst" --json --summary \
  --filter 'comm == nvtap-storm' | cut -d , -f 2 | total calls)
missing=$((bursts * BURST_CALLS - storm_calls))
middle=$(peak_heap 2)
last=$(peak_heap 3)

awk -v every=$((bursts / 10 + 1)) 'NR == 1 || (NR - 2) % every == 0' "$folder/memory"
echo "$containers containers and $bursts bursts in $SECONDS s, on the stand-in; the files are in $folder"
require "produced $produced = delivered $delivered + lost $lost" "produced == delivered + lost"
require "the trace's loss records add up to $in_loss_records" "in_loss_records == lost && lost > 0"
# A burst's open, exit and the like may be lost with its calls.
require "$missing of the bursts' calls are missing, and all are among the lost" \
  "missing > 0 && missing <= lost && lost - missing <= 20 * bursts"
require "the first third's $((containers / 3)) containers are enough to fill the tables" \
  "containers / 3 >= $CONTAINERS_TO_FILL_TABLES"
require "the heap's peak was $middle KiB in the second third and $last KiB in the last" \
  "100 * last <= (100 + $MAX_GROWTH_PERCENT) * middle"
((status == 0))
