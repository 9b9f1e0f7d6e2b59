"""The tests run against the installed package. BACKPLANE_BUILD names a build with the C++ tests,
whose toy plugins and CUDA stand-in they use. On a machine with a GPU, they use that instead."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import backplane
import pytest
import torch

BUILD = Path(os.environ.get("BACKPLANE_BUILD", Path(__file__).parents[2] / "build")).resolve()
for name in [name for name in os.environ if name.startswith("BACKPLANE_")]:
    del os.environ[name]
os.environ.update(XDG_CONFIG_HOME="/nonexistent", XDG_CONFIG_DIRS="/nonexistent")
# A shell's background job ignores Ctrl-C, and so would Python and its children.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def built():
    def find(name):
        if not (BUILD / name).exists():
            pytest.skip(f"{BUILD} has no {name}")
        return BUILD / name

    return find


@pytest.fixture(scope="session")
def open_device(built, tmp_path_factory):
    violations = tmp_path_factory.mktemp("standin") / "violations"
    os.environ["CUDA_STANDIN_LOG"] = str(violations)

    def open_(name, settings=""):
        settings, folders = f'op_fallback = "allow"\n{settings}\n', []
        if name in ("toy", "six"):
            folders.append(built("tests/plugins"))
        elif name == "cuda" and not torch.cuda.is_available():
            settings += f'backend.cuda.library_path = "{built("tests/cuda_standin")}"'
        registry = backplane.Registry(backplane.Config.parse(settings), folders)
        if name == "opencl" and not registry.explain(name).selected:
            pytest.skip("there is no OpenCL device")
        return registry.open(name)

    yield open_
    assert not violations.exists() or violations.read_text() == ""


@pytest.fixture
def stream():
    return backplane.open("cpu").stream()


@pytest.fixture
def held():
    """Holds a stream behind a host task, for the length of a `with` block."""

    @contextlib.contextmanager
    def hold(stream):
        begun, gate = threading.Event(), threading.Event()
        stream.enqueue(lambda: (begun.set(), gate.wait(60)))
        begun.wait()
        try:
            yield gate
        finally:
            gate.set()

    return hold


@pytest.fixture
def script(tmp_path):
    """Runs Python in another process, with `bp` imported."""

    def run(code, status=0, **variables):
        result = subprocess.run(
            [sys.executable, "-c", "import backplane as bp\n" + textwrap.dedent(code)],
            cwd=tmp_path,
            env={**os.environ, **{name: str(value) for name, value in variables.items()}},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
