"""The tests run against the installed packages. backplane:0 is the CPU plugin, and so is
backplane:1. Other devices and configs get a process of their own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

for name in [name for name in os.environ if name.startswith("BACKPLANE_")]:
    del os.environ[name]
os.environ.update(XDG_CONFIG_HOME="/nonexistent", XDG_CONFIG_DIRS="/nonexistent")
os.environ["BACKPLANE_TORCH_DEVICES"] = "cpu; cpu"

import torch  # noqa: E402
import torch_backplane  # noqa: E402, F401


def pytest_addoption(parser):
    parser.addoption("--whole", action="store_true", help="also run what takes minutes")


@pytest.fixture
def whole(request):
    return request.config.getoption("whole")


@pytest.fixture
def no_fallback():
    torch.backplane.reset_fallbacks()
    yield
    assert torch.backplane.fallbacks() == {}
    assert torch.backplane.plugin_fallbacks() == 0


@pytest.fixture
def python(tmp_path):
    """Runs a script, with these tests' modules in reach, and returns what it printed."""

    def run(script, config="", *, launcher=(), status=0, devices="cpu", **variables):
        (tmp_path / "config.toml").write_text(config)
        (tmp_path / "script.py").write_text(textwrap.dedent(script))
        paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables.update(BACKPLANE_CONFIG=tmp_path / "config.toml", BACKPLANE_TORCH_DEVICES=devices)
        variables["PYTHONPATH"] = os.pathsep.join(paths)
        result = subprocess.run(
            [sys.executable, "-B", *launcher, "script.py"],
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run
