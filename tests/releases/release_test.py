"""One release's programs and plugins on today's library. run.sh builds them, and starts this."""

import json
import os
import re
from pathlib import Path

from programs import CLIPPED, ProgramTest

RELEASE, TODAY = Path(os.environ["RELEASE"]), Path(os.environ["TODAY"])
LIBRARY = next(TODAY.rglob("libbackplane.so.1"))
BINARIES, RECOMPILED = RELEASE / "build", RELEASE / "recompiled"
FORMS = {"binary": BINARIES, "recompiled": RECOMPILED}
POCL = Path("/etc/OpenCL/vendors/pocl.icd")


class ReleaseTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.drivers = self.write("drivers/pocl.icd", POCL.read_text()).parent

    def run_today(self, *command, **variables):
        variables.update(LD_LIBRARY_PATH=LIBRARY.parent, OCL_ICD_VENDORS=self.drivers)
        return self.run_program(*command, **variables)

    def json_today(self, *command, **variables):
        return json.loads(self.run_today(*command, "--json", **variables).stdout)

    def training(self, programs, model, *more):
        data = self.folder / "data"
        if not data.exists():
            self.write_dataset(300)
        fashion = programs / "bin/backplane-fashion"
        return (fashion, "--data", data, "--model", model, "--seed", 1, *more)

    def assert_trains_as_released(self, run, model):
        released = self.run_program(*self.training(BINARIES, model, "--device", "cpu", "--json"))
        for ours, theirs in zip(run["epochs"], json.loads(released.stdout)["epochs"], strict=True):
            self.assertAlmostEqual(ours["loss"], theirs["loss"], delta=1e-3)

    def assert_plugin_works(self, name, folder, least_passes):
        """Under the release's own conformance suite, and under today's example."""
        variables = {"BACKPLANE_PLUGIN_PATH": folder}
        listing = self.json_today(BINARIES / "bin/backplane", "devices", **variables)
        first = next(entry for entry in listing["backends"] if entry["name"] == name)
        self.assertEqual(Path(first["path"]).parent, folder.resolve())
        report = self.json_today(BINARIES / "bin/backplane", "check", name, **variables)
        self.assertEqual(report["failures"], [])
        self.assertGreaterEqual(report["passed"], least_passes)
        run = self.json_today(*self.training(TODAY, "cnn", "--device", name), **variables)
        self.assert_trains_as_released(run, "cnn")

    def test_the_hosts_load_todays_library(self):
        for programs in FORMS.values():
            loaded = self.run_today("ldd", programs / "bin/backplane-hello").stdout
            self.assertIn(f"=> {LIBRARY} ", loaded)

    def test_the_command_checks_todays_cpu_plugin(self):
        for form, programs in FORMS.items():
            with self.subTest(form):
                report = self.json_today(programs / "bin/backplane", "check", "cpu")
                self.assertEqual(report["failures"], [])
                self.assertGreater(report["passed"], 300)

    def test_the_examples_give_their_results(self):
        for form, programs in FORMS.items():
            with self.subTest(form):
                example = f"{programs}/bin/backplane-"
                self.assertEqual(self.run_today(example + "hello").stdout, "cpu:0: 14 32 32 77\n")
                self.assertIn(CLIPPED, self.run_today(example + "custom-op", "cpu").stdout)
                race = self.run_today(example + "race", status=1, BACKPLANE_VALIDATE=1)
                self.assertIn("data race", race.stderr)
                self.run_today(example + "optics", "--slopes=99", "--frames=3", "cpu")
                for model, more in (("mlp", []), ("cnn", ["--graph"])):
                    run = self.json_today(*self.training(programs, model, *more))
                    self.assert_trains_as_released(run, model)

    def test_the_plugins_work(self):
        for form, build in FORMS.items():
            for name, least_passes in (("cpu", 300), ("opencl", 190)):
                with self.subTest(form=form, plugin=name):
                    self.assert_plugin_works(name, build / "lib/backplane", least_passes)

    def test_later_ops_are_right_on_the_plugins(self):
        later = (
            "Program.",
            "Map.",
            "Fold.",
            "Scan.",
            "Sort.",
            "Scatter.",
            "Integers.",
            "Mixed",
            "Rms",
            "Attention.",
            "Quantized.",
        )
        filters = [word for part in later for word in ("--filter", part)]
        for form, build in FORMS.items():
            for name in ("cpu", "opencl"):
                with self.subTest(form=form, plugin=name):
                    folder = build / "lib/backplane"
                    check = (TODAY / "bin/backplane", "check", name, "--no-op-table", *filters)
                    report = self.json_today(*check, BACKPLANE_PLUGIN_PATH=folder)
                    self.assertEqual(report["failures"], [])
                    # A case that fell back is no pass, though its results were checked.
                    self.assertGreater(report["passed"] + report["fell_back"], 90)
                    self.assertEqual(report["skipped"], report["fell_back"])

    def test_the_templates_work(self):
        for build in (RELEASE / "templates", RECOMPILED):
            for language in ("c", "cpp"):
                with self.subTest(form=build.name, language=language):
                    self.assert_plugin_works("acme", build / language, 45)

    def test_the_config_file_of_the_manual_means_the_same(self):
        manual = (RELEASE / "source/docs/configuration.md").read_text()
        config = self.write("app.toml", re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
        for profile in ([], ["--profile", "preprocess"]):
            explain = (BINARIES / "bin/backplane", "explain", "--config", config, *profile)
            released = json.loads(self.run_program(*explain, "--json").stdout)
            today = self.json_today(*explain)
            self.assertGreater(len(released["settings"]), 12)
            self.assertEqual(today["selected"], released["selected"])
            self.assertEqual([s for s in released["settings"] if s not in today["settings"]], [])
