#!/usr/bin/env python3
"""Follows the manual as a new user would: runs its shell snippets and builds its CMake projects, in
a fresh clone of the last commit, with a home folder and a virtual environment of its own."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from manual import SOURCE, snippets  # noqa: E402

# The pages that make what the others use.
FIRST = ["README.md", "installing.md", "plugins.md"]

# To save time: the CUDA kernels are left out, and what .ci/run has compiled is reused.
TOOLCHAIN = """
set(BACKPLANE_WITH_CUDA OFF CACHE BOOL "")
set(CMAKE_COMPILE_WARNING_AS_ERROR ON CACHE BOOL "")
set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${CMAKE_SOURCE_DIR} ccache)
"""


def environment(home):
    cache = subprocess.check_output(["ccache", "--get-config", "cache_dir"], text=True).strip()
    (home / "toolchain.cmake").write_text(TOOLCHAIN)
    (home / ".config").mkdir()
    # pip keeps the user's settings, which may name a mirror.
    for name in (".config/pip", ".pip"):
        (home / name).symlink_to(Path.home() / name)
    subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
    return {
        **{k: v for k, v in os.environ.items() if not k.startswith(("BACKPLANE_", "XDG_"))},
        "HOME": str(home),
        "PATH": f"{home}/.local/bin:{home}/venv/bin:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": f"{home}/.local/lib/pkgconfig:{home}/.local/lib64/pkgconfig",
        "CCACHE_DIR": cache,
        "CXX": os.environ.get("CXX", "c++"),  # ccache goes by this name, and pip's is another.
        "CMAKE_TOOLCHAIN_FILE": str(home / "toolchain.cmake"),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count()),
        "SKBUILD_BUILD_DIR": "build-wheel",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }


def steps(clone):
    """Each snippet, with the commands that stand for it."""
    shell = sorted(snippets("sh"), key=lambda s: [*FIRST, s.page].index(s.page))
    for snippet in shell:
        if snippet.note == "needs a model":
            continue  # The hosts' own tests run the same set-up.
        # .ci/run has just run that one.
        yield snippet, re.sub(r"^tests/run.sh .*", "", snippet.code, flags=re.MULTILINE)
    for snippet in snippets("cmake"):
        file = clone / snippet.note.removeprefix("file: ")
        file.parent.mkdir()
        file.write_text(snippet.code)
        out = f"{file.parent}/build"
        yield (
            snippet,
            f"cmake -S {file.parent} -B {out} -DBACKPLANE_URL=file://{clone}"
            # Unoptimised, which halves the time. package_test checks a host with no build type.
            " -DBACKPLANE_TAG=$(git rev-parse HEAD) -DCMAKE_BUILD_TYPE=None\n"
            f"cmake --build {out} --target host\n{out}/host",
        )


def main():
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        clone = home / "backplane"
        subprocess.run(["git", "clone", "-q", SOURCE, clone], check=True)
        include, body = next(snippets("cpp")).code.split("\n", 1)
        check = "return result != std::vector<float>{14, 32, 32, 77};"
        (clone / "host.cpp").write_text(f"{include}\nint main() {{\n{body}{check}\n}}\n")
        variables = environment(home)
        for snippet, commands in steps(clone):
            start = time.monotonic()
            result = subprocess.run(
                ["bash", "-euxo", "pipefail", "-c", commands.replace(" && ", "; ")],
                cwd=clone,
                env=variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            place = f"{snippet.page}:{snippet.line}"
            if result.returncode != 0:
                sys.exit(f"{result.stdout.decode(errors='replace')}\n{place} failed")
            print(f"{place} ran in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
