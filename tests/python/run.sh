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
options=(-Cbuild-dir=build-wheel -Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON)
command -v ccache >/dev/null && options+=(-Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache)
"$venv/bin/pip" wheel -q --no-deps --wheel-dir "$work" "${options[@]}" .
"$venv/bin/pip" uninstall -q -y backplane-runtime 2>/dev/null
"$venv/bin/pip" install -q "$work"/*.whl

# The source makes sense only beside the generated stubs, in which os.PathLike has no parameter.
python3 -m zipfile -e "$work"/*.whl "$work/unpacked"
"$venv/bin/mypy" --strict --allow-any-generics --cache-dir build-python/mypy "$work/unpacked/backplane"
"$venv/bin/pytest" -q -o cache_dir=build-python/pytest tests/python "$@"
