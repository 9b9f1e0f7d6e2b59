#!/usr/bin/env bash
# Measures whole models on the CPU plugin, beside ONNX Runtime, PyTorch and llama.cpp, and prints
# the ratios. They are also left in build-python/models.md and models.svg. Run it on an idle machine.
#
# Usage: tests/benchmarks/models.sh [onnx] [torch] [llama]    all three, by default
set -euo pipefail
cd "$(dirname "$0")/../.."

peers=${*:-onnx torch llama}
if [[ ! "$peers " =~ ^((onnx|torch|llama)\ )+$ ]]; then
  echo "usage: $0 [onnx] [torch] [llama]" >&2
  exit 2
fi
work=$PWD/build-python
pip=("$work/venv/bin/pip" install -q)
{
  sdk/dependencies.sh python
  [[ -x $work/venv/bin/pip ]] || python3 -m venv "$work/venv"
  if [[ $peers =~ onnx|torch ]]; then
    "${pip[@]}" -r tests/python/requirements.txt -r tests/torch/requirements.txt onnxruntime onnxscript
    rm -f dist/backplane_runtime-*.whl
    sdk/wheel.sh
    "${pip[@]}" --force-reinstall --no-deps dist/backplane_runtime-*.whl
    "${pip[@]}" --force-reinstall --no-deps ./sdk/hosts/torch -Cbuild-dir="$work/torch"
  fi
} >&2

for peer in $peers; do
  if [[ $peer == llama ]]; then
    tests/benchmarks/llama.sh
  else
    "$work/venv/bin/python" "tests/benchmarks/${peer}_models.py"
  fi
  echo
done | tee "$work/models.md"
python3 -B tests/benchmarks/model_plot.py <"$work/models.md" >"$work/models.svg"
