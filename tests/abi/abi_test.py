"""What was built against a released version still works. v1/ holds what version 1.0 offered."""

import hashlib
import json
import os
import re
import shutil
import unittest

from programs import BUILD, SOURCE, ProgramTest

FROZEN = SOURCE / "tests/abi/v1"
LAYOUTS = FROZEN / "layouts.cpp"
LIBRARY = BUILD / "lib/libbackplane.so"
PLUGINS = BUILD / "tests/abi"
INCLUDES = [SOURCE / "framework/include", SOURCE / "plugins/opencl/include"]


class AbiTest(ProgramTest):
    def test_the_frozen_headers_are_the_released_ones(self):
        headers = b"".join(file.read_bytes() for file in sorted(FROZEN.glob("backplane/*.h")))
        self.assertEqual(
            hashlib.sha256(headers).hexdigest(),
            "8abfddcf5d382b8529c10146f1f884b1db2677911f3f4f836fd6623f90601fb4",
        )

    def test_the_frozen_plugin_conforms(self):
        config = self.write("c.toml", '[backend.frozen]\ngreeting = "from 1.0"\n')
        run = {"BACKPLANE_PLUGIN_PATH": PLUGINS, "BACKPLANE_CONFIG": config}
        command = BUILD / "bin/backplane"
        report = json.loads(self.run_program(command, "check", "frozen", "--json", **run).stdout)
        self.assertEqual(report["failures"], [])
        self.assertGreater(report["passed"], 60)

        result = self.run_program(
            *(BUILD / "bin/backplane-fashion", "--device", "frozen", "--model", "mlp"),
            *("--data", self.write_dataset()),
            BACKPLANE_LOG="info",
            **run,
        )
        self.assertIn("from 1.0", result.stderr)
        self.assertIn("matmul", result.stderr)
        self.assertNotRegex(result.stderr, r"axpby\(out: f32\[784, 256\]")

    def test_the_library_has_its_soname_and_every_released_symbol(self):
        self.assertIn("[libbackplane.so.1]", self.run_program("readelf", "-d", LIBRARY).stdout)
        listing = self.run_program("nm", "-D", "--defined-only", LIBRARY).stdout
        exported = set(re.findall(r"(\S+?)@+BACKPLANE_1$", listing, re.MULTILINE))
        self.assertEqual(set((FROZEN / "symbols.txt").read_text().split()) - exported, set())

    def test_every_public_type_has_its_layout_checked(self):
        layouts = LAYOUTS.read_text() + (FROZEN.parent / "next_layouts.cpp").read_text()
        checked = re.findall(r"(?:SEALED|GROWS)\((?:\w+::)*(\w+)[,<]", layouts)
        headers = "".join(f.read_text() for path in INCLUDES for f in path.glob("backplane/*.h*"))
        defined = re.findall(r"(?<!enum )(?:struct|class) (?:BACKPLANE_API )?(\w+) [:{]", headers)
        self.assertGreater(len(defined), 70)
        self.assertEqual(set(defined) - set(checked), {"DTypeOf", "Handle"})  # Templates.

    @unittest.skipIf(os.environ["BACKPLANE_SANITIZE"], "it only compiles")
    def test_the_layout_checks_refuse_a_break_and_allow_growth(self):
        changes = [
            ("abi.h", "  bp_address scratch;", "  int32_t early; bp_address scratch;", 1),
            ("abi.h", "  uint32_t queue_count; ", "  int32_t queue_count; ", 1),
            ("abi.h", "BP_UNUSABLE = 6", "BP_UNUSABLE = 8", 1),
            ("layout.hpp", "  Dims shape;", "  bool in_padding = false;\n  Dims shape;", 1),
            ("op_table.hpp", '{"x", "indices"}', '{"indices", "x"}', 1),
            ("abi.h", "} bp_backend;", "void (*later)(void); } bp_backend;", 0),
        ]
        for name, old, new, status in changes:
            with self.subTest(new):
                for folder in INCLUDES:
                    shutil.copytree(folder, self.folder / "include", dirs_exist_ok=True)
                header = self.folder / "include/backplane" / name
                self.assertIn(old, header.read_text())
                header.write_text(header.read_text().replace(old, new))
                result = self.run_program(
                    *(os.environ["BACKPLANE_CXX"], "-std=c++20", "-fsyntax-only", "-w"),
                    *("-fno-access-control", "-Iinclude", LAYOUTS),
                    status=status,
                )
                self.assertEqual("layouts.cpp" in result.stderr, status == 1)
