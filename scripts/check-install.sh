#!/usr/bin/env bash
# Clones a git URL (by default this repository's), builds and installs it, deletes the clone, and
# then records and reads a trace with what was installed. It takes a whole build, so CI omits it.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/packages.sh
source scripts/packages.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "${1:-file://$PWD}" "$scratch/clone"
cd "$scratch"
clone/run install "$scratch/prefix"
rm -rf clone

cat >calls.jsonl <<'END'
{"type":"header","driver":"580.126.09"}
{"type":"open","path":"/dev/nvidiactl","ret":3}
{"type":"ioctl","fd":3,"req":"0xC0104629","before":"0100d0c10100d0c10200005c00000000","after":"0100d0c10100d0c10200005c57000000","ret":0}
END
as_root prefix/bin/nvtap-standin run --answers calls.jsonl -- \
  prefix/bin/nvtap record -w - -- prefix/bin/nvtap-standin play calls.jsonl >run.pcapng
prefix/bin/nvtap read run.pcapng | grep 'NV_ESC_RM_FREE.*hObjectOld=0x5c000002.*NV_ERR_OBJECT_NOT_FOUND'
echo "The installed nvtap recorded and read a trace."
