#!/usr/bin/env bash
# Measures the CPU plugin beside its peers, and prints the ratios. Run it on an idle machine.
# PYTHON names a Python that has PyTorch; without it, PyTorch is installed in the build folder.
#
# Usage: tests/benchmarks/run.sh [REGEX]    the cases to run, such as '^onednn/'. "fashion" is one,
# and so is "sharing", which builds the last release from the git history.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
build=${BACKPLANE_BUILD:-$here/../../build}
filter=${1:-.}
"$here/../../sdk/dependencies.sh" tests python
python=${PYTHON:-$build/torch/bin/python}
if [[ -z ${PYTHON:-} ]] && ! "$python" -c 'import torch' 2>/dev/null; then
  python3 -m venv "$build/torch"
  "$python" -m pip install -q torch numpy
fi
torch=$("$python" -c 'import importlib.util as u; print(*u.find_spec("torch").submodule_search_locations)')
{
  "$here/../../sdk/build.sh" "$build" -DCMAKE_BUILD_TYPE=Release -DBUILD_TESTING=ON -DBACKPLANE_TORCH_DIR="$torch"
  cmake --build "$build" --parallel "$(nproc)" --target peer_benchmark workloads
} >&2

if [[ $filter != fashion && $filter != sharing ]]; then
  "$build/bin/peer_benchmark" --benchmark_filter="$filter" --benchmark_out="$build/peers.json" >&2
  python3 -B "$here/peer_report.py" "$build/peers.json" --plot "$build/peers.svg"
fi
if [[ fashion =~ $filter ]]; then
  echo
  "$python" "$here/fashion.py" --program "$build/bin/backplane-fashion" --models mlp --rounds 7 --epochs 5
  "$python" "$here/fashion.py" --program "$build/bin/backplane-fashion" --models cnn
fi
if [[ sharing =~ $filter ]]; then
  read -r _ commit < <(tail -n 1 "$here/../releases/releases.txt")
  release=$("$here/../releases/build.sh" "$commit")
  echo
  python3 "$here/sharing.py" --program "$build/bin/workloads" --release "$release/prefix/lib"
fi
