#!/usr/bin/env bash
# Unpacks kube-apiserver, kubectl and etcd into build/kubernetes/, for the tests of the manifests.
# Nothing is installed on the system, where Debian's etcd would start as a service.
set -euo pipefail
cd "$(dirname "$0")/.."

KUBERNETES=1.34.3
TARGET=$PWD/build/kubernetes

[[ ! -d $TARGET ]] || exit 0
if ! command -v micromamba >/dev/null; then
  echo "The test of the Kubernetes manifests will fail: it takes micromamba and a network." >&2
  exit 0
fi
echo "Unpacking Kubernetes $KUBERNETES and etcd from conda-forge into build/kubernetes" >&2
mkdir -p build
scratch=$(mktemp -d "$TARGET.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
micromamba create --quiet --yes --prefix "$scratch/conda" --no-deps --override-channels \
  -c conda-forge "kubernetes-server=$KUBERNETES" "kubernetes-client=$KUBERNETES" etcd=3.4 >&2
mkdir "$scratch/bin"
mv "$scratch"/conda/bin/{kube-apiserver,kubectl,etcd} "$scratch/bin"
mv "$scratch/bin" "$TARGET"
