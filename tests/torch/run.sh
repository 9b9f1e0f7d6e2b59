#!/usr/bin/env bash
# After tests/python/run.sh: has pip build torch_backplane into that environment, checks its types,
# and runs its tests. Arguments go to pytest; with --whole it also runs what takes minutes.
set -euo pipefail
cd "$(dirname "$0")/../.."

venv=$PWD/build-python/venv
if ! "$venv/bin/python" -c 'import backplane' 2>/dev/null; then
  echo "$0: run tests/python/run.sh first" >&2
  exit 1
fi
"$venv/bin/pip" install -q --no-compile -r tests/torch/requirements.txt
"$venv/bin/pip" install -q --force-reinstall --no-deps ./sdk/hosts/torch \
  -Cbuild-dir="$PWD/build-python/torch" -Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON
# PyTorch's own annotations leave out many of its functions.
"$venv/bin/mypy" --strict --allow-untyped-calls --cache-dir build-python/mypy \
  sdk/hosts/torch/torch_backplane
"$venv/bin/pytest" -q -o cache_dir=build-python/pytest tests/torch "$@"
