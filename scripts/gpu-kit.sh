#!/usr/bin/env bash
# usage: scripts/gpu-kit.sh BIN KIT
#
# Makes the new folder KIT, whose `./run gpu-test` needs nothing installed: it has the programs of BIN
# with every library that they use, the C library and its loader included.
set -euo pipefail
here=$(dirname "$0")
bin=$1 kit=$2
PROGRAMS=(nvtap nvtap-standin nvtap-workload)

mkdir "$kit"
mkdir "$kit"/{bin,lib,libexec}
for program in "${PROGRAMS[@]}"; do cp "$bin/$program" "$kit/libexec"; done
libraries=$(ldd "$kit"/libexec/* | awk '/\(0x/ && $(NF - 1) ~ /^\// { print $(NF - 1) }' | sort -u)
xargs cp -t "$kit/lib" <<<"$libraries"
# The machine's libcuda asks for these, and they must be of the same release as the C library.
cp "$(dirname "$(grep /libc.so <<<"$libraries")")"/{libdl.so.2,libpthread.so.0,librt.so.1} "$kit/lib"

# Not LD_LIBRARY_PATH, which nvidia-smi and Python would inherit.
loader=$(basename "$kit"/lib/ld-linux*)
for program in "${PROGRAMS[@]}"; do
  cat >"$kit/bin/$program" <<END
#!/bin/sh
kit=\${0%/*}/..
exec "\$kit/lib/$loader" --library-path "\$kit/lib\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}" \\
  "\$kit/libexec/$program" "\$@"
END
  chmod +x "$kit/bin/$program"
done
cp "$here"/gpu-test/* "$here/../LICENSE" "$kit"
