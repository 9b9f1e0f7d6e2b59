#!/usr/bin/env bash
# Gets llama.cpp and SmolLM2-135M-Instruct, builds the backend, and generates text on the device
# that Backplane's config selects. Arguments go to llama-completion.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
work=$(cd "$here/../../.." && pwd)/build-ggml
"$here/setup.sh" >&2
"$here/model.sh" Q8_0 >&2
export GGML_BACKEND_PATH=$work/backplane/lib/libggml-backplane.so
"$work/llama/bin/llama-completion" --list-devices >&2
"$work/llama/bin/llama-completion" --model "$work/models/smollm2-Q8_0.gguf" --device BP0 \
  --single-turn --temp 0 --predict 64 --prompt "Why is the sky blue?" "$@"
