"""Runs clang-tidy on every source of a configured build. Usage: tidy.py CLANG_TIDY BUILD_FOLDER"""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# A sixth of the analyzer's default effort for each function, which keeps CI within its time.
EFFORT = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=37500"]


def write_database(build: Path) -> list[Path]:
    """Adapts the build's compile commands to clang-tidy, in `build/tidy`, and lists their files."""
    entries = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if not file.exists() or "site-packages" in file.parts:
            continue
        command = re.sub(r" (-mstringop-strategy|--param)=\S+", "", entry["command"])  # GCC's own.
        command += " -Wno-deprecated-declarations"  # libstdc++ 12's stable_sort has one.
        if file.parent.name == "Unity":
            # The analyzer looks into the sources that a batch includes only under such a name.
            file = Path(shutil.copy(file, file.with_name("UnifiedSource_" + file.name)))
            command = command.replace(f"-c {entry['file']}", f"-c {file}")
        entries.append({"directory": entry["directory"], "file": str(file), "command": command})
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy/compile_commands.json").write_text(json.dumps(entries))
    return sorted({Path(entry["file"]) for entry in entries})


def check(tidy: str, build: Path, file: Path) -> bool:
    command = [tidy, "-p", str(build / "tidy"), "--quiet", str(file)]
    # The path-sensitive analyzer takes most of the time on tests, which the sanitizers run anyway.
    if any(file.is_relative_to(root / "tests") for root in (build, Path.cwd())):
        command.append("--checks=-clang-analyzer-*")
    else:
        command += [f"--extra-arg={argument}" for argument in EFFORT]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    tidy, build = sys.argv[1], Path(sys.argv[2]).resolve()
    files = write_database(build)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = sum(pool.map(lambda file: check(tidy, build, file), files))
    print(f"clang-tidy: {passed} of {len(files)} files and batches passed")
    return 0 if files and passed == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
