#!/usr/bin/env bash
# After setup.sh: gets SmolLM2-135M-Instruct from the Hugging Face hub, and writes it as
# build-ggml/models/smollm2-FORMAT.gguf, with llama.cpp's own converter and quantiser.
#
# Usage: sdk/hosts/ggml/model.sh FORMAT...     such as F16, Q8_0, Q4_0 or Q4_K_M
set -euo pipefail

work=$(cd "$(dirname "$0")/../../.." && pwd)/build-ggml
full=$work/models/smollm2-F16.gguf
mkdir -p "$work/models"

# A file gets its name only when it is whole.
if [[ ! -e $full ]]; then
  "$work/venv/bin/pip" install -q --no-compile torch transformers==5.5.1 sentencepiece
  "$work/venv/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir "$work/models/smollm2" \
    config.json model.safetensors tokenizer.json tokenizer_config.json
  "$work/venv/bin/python" "$work/source/convert_hf_to_gguf.py" "$work/models/smollm2" \
    --outtype f16 --outfile "$full.part" 2>"$work/models/log" || { cat "$work/models/log" && false; }
  mv "$full.part" "$full"
fi
for format in "$@"; do
  file=$work/models/smollm2-$format.gguf
  [[ -e $file ]] && continue
  "$work/llama/bin/llama-quantize" "$full" "$file.part" "$format" &>"$work/models/log" ||
    { cat "$work/models/log" && false; }
  mv "$file.part" "$file"
done
