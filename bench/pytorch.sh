#!/usr/bin/env bash
# What nvtap costs a small PyTorch job on the stand-in. It installs PyTorch as ./run field does.
# A missed target is reported, and is no failure.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=bench/common/report.sh
source bench/common/report.sh

ROUNDS=${ROUNDS:-5}
BIN=${NVTAP_BIN:-build/bin}
DRIVER=595.45.04
JOB='import torch
x = torch.ones(512, 512, device="cuda")
(x @ x).relu()
torch.cuda.synchronize()'
scripts/nvidia-libs.sh test >/dev/null
scripts/conda-environment.sh tests/field/environments/pytorch.txt build/field/pytorch
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# perf counts every descendant, the sandboxes included.
COUNT=(perf stat -x ' ' -e 'task-clock,duration_time' -o)
seconds() {
  awk -v event="$2" '$3 == event { print $1 / ($2 == "ns" ? 1e9 : 1e3) }' "$scratch/$1.counts"
}

# NAME [TRACER...]: adds the time of the whole and of the job, and the tracer's CPU time.
measure() {
  LD_LIBRARY_PATH=build/nvidia/$DRIVER "$BIN/nvtap-standin" run --driver $DRIVER -- \
    "${COUNT[@]}" "$scratch/all.counts" "${@:2}" "${COUNT[@]}" "$scratch/job.counts" \
    build/field/pytorch/bin/python -c "$JOB" 2>"$scratch/errors" || {
    cat "$scratch/errors" >&2
    exit 1
  }
  echo "$(seconds all duration_time) $(seconds job duration_time)" \
    "$(calc "$(seconds all task-clock) - $(seconds job task-clock)")" >>"$scratch/$1"
}
record() { measure "$1" "$BIN/nvtap" record --xids off -w "$scratch/trace.pcapng.zst" "${@:2}" --; }
median() { median_of "$scratch/$1" "$2"; }

record warm-up --state "$scratch/state"
for ((round = 0; round < ROUNDS; ++round)); do
  measure alone
  record first
  record known --state "$scratch/state"
  record no-modules --no-modules
  record stacks --stacks
done

echo "A PyTorch job that multiplies two matrices; medians of $ROUNDS rounds, in seconds"
row "" measured target ""
figure "The job alone" "$(calc "$(median alone 1)")"
verdict "nvtap's CPU time, in a first run" "$(median first 3)" "<=" 1
verdict "  after a restart with --state" "$(median known 3)" "<=" 0.5
figure "  with --no-modules" "$(median no-modules 3)"
verdict "Time that nvtap record adds to the command" \
  "$(calc "$(median first 1) - $(median alone 1)")" "<=" 0.5
figure "  after a restart with --state" "$(calc "$(median known 1) - $(median alone 1)")"
figure "  within the job itself" "$(calc "$(median first 2) - $(median alone 2)")"
verdict "The job with --stacks, against without" \
  "$(calc "$(median stacks 2) / $(median first 2)")" "<=" 1.1
