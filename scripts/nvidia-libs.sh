#!/usr/bin/env bash
# Unpacks NVIDIA's libraries into build/nvidia/VERSION/. Nothing is installed on the system.
#
#   nvidia-libs.sh demo   gets one libcuda and prints its folder, whose name is its version
#   nvidia-libs.sh test   gets every version that the tests use and prints their folders; it also
#                         gets CUDA 11's runtime
set -euo pipefail
cd "$(dirname "$0")/.."

CONDA_VERSIONS=(595.45.04 590.48.01)
DEBIAN_PACKAGES=(
  libcuda1 libnvidia-ml1 libnvidia-ptxjitcompiler1 nvidia-cuda-mps nvidia-opencl-icd nvidia-smi
)
TARGET=$PWD/build/nvidia

mkdir -p "$TARGET"
exec {lock}<"$TARGET"
flock "$lock"
scratch=$(mktemp -d "$TARGET/.unpack.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

# The functions below run in conditions, where `set -e` is off, so each step checks itself.

quietly() {
  "$@" >"$scratch/log" 2>&1 && return
  tail -n 5 "$scratch/log" >&2
  return 1
}

# Moves what is needed from a tree of unpacked files to the version's folder, which appears whole
# or not at all.
publish() {
  local tree=$1 version=$2 folder=$scratch/$2 library
  mkdir "$folder" || return
  find "$tree" -type f \( -name "libcuda.so.$version" -o -name "libnvidia-ml.so.$version" \
    -o -name "libnvidia-ptxjitcompiler.so.$version" -o -name "libnvidia-opencl.so.$version" \
    -o \( -name nvidia-smi -o -name 'nvidia-cuda-mps-*' \) -perm -u+x \) \
    -exec mv -t "$folder" {} + || return
  [[ -f $folder/libcuda.so.$version ]] || return
  for library in "$folder"/*.so."$version"; do
    ln -s "${library##*/}" "${library%"$version"}1" || return
  done
  rm -rf "${TARGET:?}/$version" && mv "$folder" "$TARGET/$version"
}

from_conda() {
  local version=$1
  if [[ ! -e $TARGET/$version/libcuda.so.1 ]]; then
    command -v micromamba >/dev/null || return
    echo "Unpacking NVIDIA's libcuda $version from conda-forge into build/nvidia" >&2
    quietly micromamba create --yes --prefix "$scratch/conda-$version" --no-deps \
      --override-channels -c conda-forge "cuda-compat-impl=$version" || return
    publish "$scratch/conda-$version" "$version" || return
  fi
  echo "$TARGET/$version"
}

# Unpacks packages of Debian's non-free into $scratch/tree, and leaves them in $scratch/apt.
unpack_non_free() {
  local apt=$scratch/apt codename package
  command -v apt-get >/dev/null || return
  echo "Unpacking $* from Debian's non-free into build/nvidia" >&2
  if [[ ! -d $apt ]]; then
    mkdir -p "$apt"/{lists/partial,parts,cache} || return
    codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # The machine's own mirrors, with another component.
    # shellcheck disable=SC2016 # apt expands these.
    apt-get indextargets --no-release-info --format 'deb $(REPO_URI) $(RELEASE) non-free' \
      "Release: $codename" 'Component: main' 'Created-By: Packages' | sort -u >"$apt/sources.list"
    # Read after the system's configuration, whose hooks would refresh the system's own caches.
    cat >"$apt/apt.conf" <<END
Dir::Etc::sourcelist "$apt/sources.list";
Dir::Etc::sourceparts "$apt/parts";
Dir::State::lists "$apt/lists";
Dir::State::status "/dev/null";
Dir::Cache "$apt/cache";
#clear APT::Update;
END
    # One mirror without non-free need not stop the others.
    quietly apt-get -c "$apt/apt.conf" update || true
  fi
  (cd "$apt" && quietly apt-get -c apt.conf download "$@") || return
  for package; do
    dpkg-deb --extract "$apt/$package"_*.deb "$scratch/tree" || return
  done
}

# Debian's version moves with its point releases, so build/nvidia/debian links to the one unpacked.
from_debian() {
  local version
  if [[ ! -e $TARGET/debian/nvidia-cuda-mps-server ]]; then
    unpack_non_free "${DEBIAN_PACKAGES[@]}" || return
    version=$(dpkg-deb --field "$scratch"/apt/libcuda1_*.deb Version) || return
    version=${version%%-*}
    publish "$scratch/tree" "$version" && ln -sfn "$version" "$TARGET/debian" || return
  fi
  echo "$TARGET/$(readlink "$TARGET/debian")"
}

cuda_11_runtime() {
  [[ ! -e $TARGET/libcudart.so.11.0 ]] || return 0
  unpack_non_free libcudart11.0 &&
    mv "$(readlink -e "$scratch"/tree/usr/lib/*/libcudart.so.11.0)" "$TARGET/libcudart.so.11.0"
}

fail() {
  echo "$1" >&2
  exit 1
}

case ${1:-} in
  demo)
    from_conda "${CONDA_VERSIONS[0]}" || from_debian ||
      fail "Cannot get libcuda: it takes micromamba or Debian's mirrors, and a network."
    ;;
  test)
    for wanted in "${CONDA_VERSIONS[@]}"; do
      from_conda "$wanted" && continue
      [[ ${CI:-} != true ]] || fail "Cannot get libcuda $wanted: it takes micromamba and a network."
      echo "The tests with libcuda $wanted will fail: they take micromamba and a network." >&2
    done
    from_debian || fail "Cannot get Debian's libcuda: it takes Debian's mirrors and a network."
    cuda_11_runtime || fail "Cannot get CUDA 11's runtime: it takes Debian's mirrors and a network."
    ;;
  *)
    echo "usage: scripts/nvidia-libs.sh demo|test" >&2
    exit 2
    ;;
esac
