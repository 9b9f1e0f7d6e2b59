"""What was built against a released version still works. v1/ holds what version 1.0 offered, and
v1_1/ what version 1.1 added."""

import hashlib
import json
import os
import re
import shutil
import unittest

from programs import BUILD, SOURCE, ProgramTest

FROZEN = SOURCE / "tests/abi/v1"
ADDED = SOURCE / "tests/abi/v1_1"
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
        for node, folder in (("BACKPLANE_1", FROZEN), ("BACKPLANE_1.1", ADDED)):
            exported = set(re.findall(rf"(\S+?)@+{node}$", listing, re.MULTILINE))
            released = set((folder / "symbols.txt").read_text().split())
            self.assertEqual(released - exported, set())
            if folder == FROZEN:  # A function that is not listed in backplane.map would land here.
                self.assertEqual(exported - released, set())

    def test_each_op_keeps_its_operands_scalars_and_attributes(self):
        listing = self.run_program(BUILD / "bin/backplane", "ops", "--json", "cpu").stdout
        today = {}
        for op in json.loads(listing)["ops"]:
            for part in ("outputs", "inputs", "scalars"):
                today[op["name"], part] = [one["name"] for one in op[part]]
            for one in op["attributes"]:
                today[op["name"], "." + one["name"]] = [str(one["default"]), *(one["values"] or ())]
        lines = [line.split() for line in (ADDED / "ops.txt").read_text().splitlines()]
        released = [line for line in lines if line[0] != "#"]
        self.assertGreater(len(released), 150)
        for op, part, *words in released:
            found = today[op, part]
            self.assertEqual(found if part == "scalars" else found[: len(words)], words, (op, part))

    def test_every_public_type_has_its_layout_checked(self):
        layouts = "".join(file.read_text() for file in FROZEN.parent.glob("*/layouts.cpp"))
        checked = re.findall(r"(?:SEALED|GROWS)\((?:\w+::)*(\w+)[,<]", layouts)
        headers = "".join(f.read_text() for path in INCLUDES for f in path.glob("backplane/*.h*"))
        defined = re.findall(r"(?<!enum )(?:struct|class) (?:BACKPLANE_API )?(\w+) [:{]", headers)
        self.assertGreater(len(defined), 70)
        self.assertEqual(set(defined) - set(checked), {"DTypeOf", "Handle"})  # Templates.

    @unittest.skipIf(os.environ["BACKPLANE_SANITIZE"], "it only compiles")
    def test_the_layout_checks_refuse_a_break_and_allow_growth(self):
        changes = [
            ("host.h", "bp_device device, uint64_t seed", "bp_device device, uint32_t seed", 1),
            ("program.h", "BP_OPCODE_TAN = 54", "BP_OPCODE_TAN = 66", 1),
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
                is_newer = name in ("host.h", "program.h")
                guard = ADDED / "c_api.cpp" if is_newer else FROZEN / "layouts.cpp"
                result = self.run_program(
                    *(os.environ["BACKPLANE_CXX"], "-std=c++20", "-fsyntax-only", "-w"),
                    *("-fno-access-control", "-Iinclude", guard),
                    status=status,
                )
                self.assertEqual(guard.name in result.stderr, status == 1)
