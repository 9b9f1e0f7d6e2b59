"""The plugin of `backplane new --kernels`, which must never fall back. tests/ggml and tests/torch
run their models on it."""

import json

from projects import ProjectTest

# Each kernel is compiled, so the whole suite takes minutes.
CASES = ["Op.", "Prepare.", "Launch.", "OutOfRange", "Program.FunctionsAtTheEdges_f32"]


class KernelsTest(ProjectTest):
    def test_it_is_short_conforms_and_trains(self):
        self.run_program(self.cli, "new", "acme", "--kernels")
        files = (self.folder / "acme").iterdir()
        self.assertLessEqual(sum(len(file.read_text().splitlines()) for file in files), 250)
        self.build("acme")
        report = self.check("acme", "--no-op-table", *(f"--filter={part}" for part in CASES))
        self.assertEqual(report["fell_back"], 0)
        self.assertEqual(sum(name.startswith("Op.") for name in report["passes"]), 49)
        self.expect_the_cpus_losses("acme", 'op_fallback = "error"')

        listing = self.run_program(self.cli, "ops", "acme/build/libbackplane_acme.so", "--json")
        routes = {op["name"]: op["route"] for op in json.loads(listing.stdout)["ops"]}
        self.assertEqual((routes["map"], routes["add"]), ("native", "decomposed"))
