"""Builds plugin projects against an install, as a vendor does."""

import json

from programs import BUILD, ProgramTest

STRICT = "-Wall -Wextra -Wpedantic -Werror"


class ProjectTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.prefix = self.folder / "the prefix"
        self.run_program("cmake", "--install", BUILD, "--prefix", self.prefix)
        self.cli = self.prefix / "bin/backplane"

    def build(self, name):
        self.run_program(
            *("cmake", "-S", name, "-B", f"{name}/build", f"-DCMAKE_PREFIX_PATH={self.prefix}"),
            *(f"-DCMAKE_C_FLAGS={STRICT}", f"-DCMAKE_CXX_FLAGS={STRICT}"),
        )
        self.run_program("cmake", "--build", f"{name}/build", "--parallel", 2)

    def check(self, name, *more):
        plugin = f"{name}/build/libbackplane_{name}.so"
        report = json.loads(self.run_program(self.cli, "check", plugin, "--json", *more).stdout)
        self.assertEqual(report["failures"], [])
        return report

    def train(self, device, config=""):
        result = self.run_program(
            *(self.prefix / "bin/backplane-fashion", "--device", device, "--model", "mlp"),
            *("--seed", 1, "--data", self.write_dataset(), "--json"),
            BACKPLANE_CONFIG=self.write("config.toml", config),
            BACKPLANE_PLUGIN_PATH=self.folder / device / "build",
        )
        return [epoch["loss"] for epoch in json.loads(result.stdout)["epochs"]]

    def expect_the_cpus_losses(self, device, config=""):
        for ours, expected in zip(self.train(device, config), self.train("cpu"), strict=True):
            self.assertAlmostEqual(ours, expected, places=5)
