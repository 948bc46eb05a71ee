#!/usr/bin/env bash
# The detection stage's rate, against the same stage behind a mutex. Fails if the target is missed.
set -euo pipefail
exec nice -n -15 "$(dirname "$0")/../build/bench/nvtap-bench-detect"
