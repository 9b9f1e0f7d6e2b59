#!/usr/bin/env bash
# Builds the wheel, installs it beside PyTorch in build-python/, checks its types, and runs its
# tests. Arguments go to pytest. Those that need a test plugin or the CUDA stand-in take them from
# the build of tests/run.sh, and are skipped without it.
set -euo pipefail
cd "$(dirname "$0")/../.."

sdk/dependencies.sh python
venv=$PWD/build-python/venv
[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
"$venv/bin/pip" install -q --no-compile -r tests/python/requirements.txt

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -f dist/backplane_runtime-*.whl
sdk/wheel.sh -Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON
"$venv/bin/pip" uninstall -q -y backplane-runtime 2>/dev/null
"$venv/bin/pip" install -q dist/backplane_runtime-*.whl

# The source makes sense only beside the generated stubs, in which os.PathLike has no parameter.
python3 -m zipfile -e dist/backplane_runtime-*.whl "$work/unpacked"
"$venv/bin/mypy" --strict --allow-any-generics --cache-dir build-python/mypy "$work/unpacked/backplane" framework/python/src/write_ops.py
"$venv/bin/pytest" -q -o cache_dir=build-python/pytest tests/python "$@"
