"""What the tests of the programs share. CTest names the build in BACKPLANE_BUILD."""

import gzip
import os
import random
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["BACKPLANE_BUILD"])
SOURCE = Path(__file__).resolve().parents[2]
# What backplane-custom-op must print for any device.
CLIPPED = "-1.5 1.25 -0.5 1.5 0 1.5"


class ProgramTest(unittest.TestCase):
    """Runs programs in a folder of its own, away from the machine's Backplane settings."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()

    def run_program(self, *command, status=0, **variables):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("BACKPLANE_")}
        environment.update(XDG_CONFIG_HOME="/nonexistent", XDG_CONFIG_DIRS="/nonexistent")
        environment.update(CUDA_VISIBLE_DEVICES="", OCL_ICD_VENDORS="/nonexistent")
        environment.update({name: str(value) for name, value in variables.items()})
        result = subprocess.run(
            [str(part) for part in command],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def write_dataset(self, count=70):
        """Writes noise, with one bright band that gives the class away."""
        chance = random.Random(1)
        for split in ("train", "t10k"):
            labels = bytes(chance.randrange(10) for _ in range(count))
            pixels = bytes(
                255 if at // 56 == label else chance.randrange(32)
                for label in labels
                for at in range(784)
            )
            images = struct.pack(">4I", 0x803, count, 28, 28) + pixels
            self.write(f"data/{split}-images-idx3-ubyte.gz", gzip.compress(images))
            self.write(f"data/{split}-labels-idx1-ubyte", struct.pack(">2I", 0x801, count) + labels)
        return self.folder / "data"
