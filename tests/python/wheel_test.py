"""The wheel of sdk/wheel.sh needs none of the builder's libraries."""

import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import backplane
import pytest

# What manylinux lets a wheel take from the system.
SYSTEM = r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so"


def test_every_library_that_it_links_is_its_own_or_any_systems():
    assert "-manylinux_" in metadata.distribution("backplane-runtime").read_text("WHEEL")
    prefix = backplane.install_prefix()
    files = [prefix / "bin/backplane", *prefix.glob("*.so"), *(prefix / "lib/backplane").iterdir()]
    links = dict(re.findall(r"(\S+) => (\S+)", subprocess.check_output(["ldd", *files], text=True)))
    assert any(name.startswith("libdnnl") for name in links) and "libgomp.so.1" in links
    for name, path in links.items():
        assert re.match(SYSTEM, name) or Path(path).resolve().is_relative_to(prefix.parent), name


@pytest.mark.parametrize("first", ["torch", "backplane"])
def test_it_shares_one_openmp_runtime_with_pytorch(first):
    work = {
        "torch": "import torch; t = torch.ones(300, 300); assert (t @ t).min() == 300",
        "backplane": "import backplane as bp; s = bp.open('cpu').stream();"
        "x = s.asarray([[1] * 300] * 300, 'f32');"
        "assert s.download(bp.ops.matmul(s, None, x, x)).min() == 300",
    }
    code = "\n".join([work[first], *work.values(), "print(open('/proc/self/maps').read())"])
    maps = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert len(set(re.findall(r"/\S*/libgomp\S*", maps))) == 1
