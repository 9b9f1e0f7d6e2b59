#!/usr/bin/env bash
# Packs a build with its tests, and the libraries that it needs, for a GPU host that has no package
# manager. That host provides glibc, libstdc++ and NVIDIA's libraries, and runs tests/gpu/run.sh.
#
# Usage: tests/gpu/pack.sh [--hosts] BUILD_FOLDER ARCHIVE.tar.xz [DATA_FOLDER]
# --hosts adds llama.cpp and the PyTorch device; see pack_hosts.sh.
set -euo pipefail

with_hosts=
if [[ ${1:-} == --hosts ]]; then
  with_hosts=yes
  shift
fi
if (($# < 2 || $# > 3)); then
  echo "usage: $0 [--hosts] BUILD_FOLDER ARCHIVE.tar.xz [DATA_FOLDER]" >&2
  exit 2
fi
build=$1
archive=$2
data=${3:-/usr/share/datasets/fashion-mnist}
tests=$(cd "$(dirname "$0")/.." && pwd)
if [[ ! -e $build/bin/cuda_hardware_tests ]]; then
  echo "$0: $build has no CUDA tests; build it with tests/run.sh, where the CUDA toolkit is" >&2
  exit 1
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
[[ -z $with_hosts ]] || "$tests/gpu/pack_hosts.sh" "$stage"
mkdir -p "$stage"/{bin,lib/backplane,data,benchmarks}
programs=("$build"/bin/{backplane,backplane-fashion,backplane-cublas,cuda_hardware_tests,cuda_benchmark})
plugins=("$build"/lib/backplane/libbackplane_{cpu,cuda}.so)
cp "${programs[@]}" "$stage/bin"
cp "${plugins[@]}" "$stage/lib/backplane"
ldd "${programs[@]}" "${plugins[@]}" | sed -n 's/^\s*\(\S*\) => \(\/.*\) (0x.*/\1 \2/p' | sort -u |
  while read -r name path; do
    case $name in
      libc.so* | libm.so* | libdl.so* | librt.so* | libpthread.so* | libstdc++.so* | libgcc_s.so*) ;;
      libcu*.so* | libnv*.so*) ;;
      *) cp -L "$path" "$stage/lib/$name" ;;
    esac
  done
strip "$stage"/bin/* "$stage"/lib/*.so* "$stage"/lib/backplane/*

# xz packs the images better than the gzip that they come in.
for file in {train,t10k}-{images-idx3,labels-idx1}-ubyte; do
  if [[ -e $data/$file ]]; then cat "$data/$file"; else gzip -dc "$data/$file.gz"; fi >"$stage/data/$file"
done
cp "$tests"/benchmarks/*.py "$stage/benchmarks"
git -C "$tests" describe --always --dirty >"$stage/COMMIT" 2>/dev/null || echo unknown >"$stage/COMMIT"

tar -C "$stage" -cf - . | xz -T0 -4 >"$archive"
echo "$archive: $(($(stat -c %s "$archive") / 1000000)) MB"
