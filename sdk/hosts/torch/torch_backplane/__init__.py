"""Any Backplane plugin as a device of PyTorch. After this import, "backplane" is a device."""

import atexit
import os
import sys
import time
from pathlib import Path

# Backplane comes first, so that the library below uses the copy that is loaded here.
import backplane  # noqa: F401
import torch
from backplane._folders import announce_site_packages, plugin_folders

_FOLDER = Path(__file__).parent
_built_for = (_FOLDER / "torch_version.txt").read_text()
if _built_for != str(torch.__version__):
    raise ImportError(
        f"torch_backplane was built for PyTorch {_built_for}, but this is {torch.__version__}. "
        f"Build it again, from Backplane's source: {sys.executable} -m pip install "
        "--force-reinstall --no-deps --no-cache-dir ./sdk/hosts/torch"
    )

torch.utils.rename_privateuse1_backend("backplane")
torch.ops.load_library(str(_FOLDER / "libtorch_backplane.so"))
announce_site_packages()
_selectors = [part.strip() for part in os.environ.get("BACKPLANE_TORCH_DEVICES", "").split(";")]
torch.ops.torch_backplane.start(
    [selector for selector in _selectors if selector] or [""], [str(f) for f in plugin_folders()]
)

from . import _attention, _composites, _decompositions, _windows, device  # noqa: E402, F401

torch._register_device_module("backplane", device)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)

# Autograd's thread may still need the GIL to drop a graph. If Python ended first, it would abort.
atexit.register(time.sleep, 0.02)
