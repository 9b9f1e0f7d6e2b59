#!/usr/bin/env bash
# Copies into FOLDER what tests llama.cpp and the PyTorch device on a GPU host, for pack.sh. Run
# tests/ggml/run.sh first, and sdk/wheel.sh for a Python that the GPU host's can load.
#
# Usage: tests/gpu/pack_hosts.sh FOLDER
set -euo pipefail

stage=$(realpath "$1")
cd "$(dirname "$0")/../.."
wheels=(dist/backplane_runtime-*.whl)
if [[ ! -e build-ggml/test-backend-ops || ! -e ${wheels[0]} || ${#wheels[@]} != 1 ]]; then
  echo "$0: run tests/ggml/run.sh, and leave one wheel of sdk/wheel.sh in dist/" >&2
  exit 1
fi

# The tests find these by their places in the checkout.
programs=(build-ggml/llama/bin/llama-{perplexity,quantize} build-ggml/test-backend-ops)
cp --parents "${programs[@]}" build-ggml/{flush_log.so,backplane/lib/libggml-backplane.so} \
  tests/ggml/*.py tests/support/programs.py tests/torch/small_models.py \
  tests/gpu/install_torch_device.sh "$stage"
mkdir -p "$stage/build-ggml/llama/lib" "$stage/gguf-py"
ldd "${programs[@]}" | grep -o "$PWD/build-ggml/\S*" | xargs cp -Ln -t "$stage/build-ggml/llama/lib" 2>/dev/null
strip "$stage"/build-ggml/llama/lib/*
cp -r build-ggml/source/gguf-py/gguf "$stage/gguf-py"
cp -r sdk/hosts/torch "${wheels[0]}" "$stage"
