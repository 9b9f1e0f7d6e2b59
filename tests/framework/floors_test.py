"""The floors of framework/src: each folder includes only itself and those under it."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "framework/src"


def floors():
    """The folders in the drawing of the manual, from the top."""
    drawing = (ROOT / "docs/architecture.md").read_text().split("## Floors")[1].split("```")[1]
    return re.findall(r"^(\w+)/", drawing, re.MULTILINE)


class FloorsTest(unittest.TestCase):
    def test_the_manual_draws_every_folder(self):
        self.assertCountEqual(floors(), [path.name for path in SOURCES.iterdir()])

    def test_no_file_includes_a_floor_above_its_own(self):
        order = floors()
        includes = [
            (file.relative_to(SOURCES), Path(header))
            for file in SOURCES.rglob("*.[ch]pp")
            for header in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', file.read_text(), re.M)
            if (SOURCES / header).is_file() or ".." in header
        ]
        self.assertGreater(len(includes), 100)
        upward = [
            f"{file} includes {header}"
            for file, header in includes
            if header.parts[0] not in order[order.index(file.parts[0]) :]
        ]
        self.assertEqual(upward, [])
