#!/usr/bin/env bash
# Makes a virtual environment that has python3's packages, Backplane and the PyTorch device, with no
# network. python3 must have PyTorch and scikit-build-core.
#
# Usage: tests/gpu/install_torch_device.sh NEW_FOLDER WHEEL SOURCE_FOLDER
set -euo pipefail

python3 -m venv --without-pip "$1"
python=$1/bin/python
# --system-site-packages would miss them if python3 is in a virtual environment itself.
python3 -c 'import site; print(*site.getsitepackages(), sep="\n")' \
  >"$("$python" -c 'import site; print(site.getsitepackages()[0])')/outer.pth"
for package in "$2" "$3"; do
  "$python" -m pip install -q --no-index --no-deps --no-build-isolation --ignore-installed "$package"
done
