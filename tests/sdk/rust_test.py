"""A plugin in another language, which was written from the manual and the C headers alone."""

import json
import shutil
import unittest

from programs import BUILD, SOURCE, ProgramTest


@unittest.skipUnless(shutil.which("rustc"), "it needs rustc")
class RustTest(ProgramTest):
    def test_its_add_and_matmul_conform(self):
        plugin = "./libbackplane_rusty.so"
        self.run_program(
            *("rustc", "--edition", "2021", "-O", "--crate-type", "cdylib", "-o", plugin),
            SOURCE / "tests/sdk/rust/rusty.rs",
        )
        result = self.run_program(BUILD / "bin/backplane", "check", plugin, "--json")
        wanted = {"Op.add", "Op.matmul", "AnyLayout.add", "Matmul.ShapesAndStrides_f32"}
        self.assertEqual(wanted - set(json.loads(result.stdout)["passes"]), set())
