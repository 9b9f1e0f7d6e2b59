import gzip
import json
import os
import struct
import unittest
from pathlib import Path

from programs import BUILD, CLIPPED, SOURCE, ProgramTest

FASHION = BUILD / "bin/backplane-fashion"


class ExamplesTest(ProgramTest):
    def train(self, *arguments):
        result = self.run_program(FASHION, "--json", *arguments)
        self.assertNotIn("\r", result.stderr)
        return json.loads(result.stdout)

    def test_hello(self):
        result = self.run_program(BUILD / "bin/backplane-hello")
        self.assertEqual(result.stdout, "cpu:0: 14 32 32 77\n")

    def test_one_seed_gives_one_result_from_the_flag_or_the_config(self):
        data = self.write_dataset()
        config = self.write("app.toml", "device = 'cpu'\nseed = 5")
        for model in ("mlp", "cnn"):
            runs = [
                self.train("--data", data, "--model", model, *more)
                for more in (["--seed", 5], ["--config", config], ["--seed", 6])
            ]
            losses = [[epoch["loss"] for epoch in run["epochs"]] for run in runs]
            self.assertEqual(losses[0], losses[1])
            self.assertNotEqual(losses[0], losses[2])

    def test_a_graph_gives_the_same_losses(self):
        data = self.write_dataset(300)
        toys = {"BACKPLANE_PLUGIN_PATH": BUILD / "tests/plugins"}
        for model, device in (("mlp", "cpu"), ("cnn", "cpu"), ("mlp", "toy")):
            common = (FASHION, "--json", "--data", data, "--model", model, "--device", device)
            plain, replayed = (
                json.loads(self.run_program(*common, "--seed", 1, *more, **toys).stdout)
                for more in ([], ["--graph"])
            )
            for run in (plain, replayed):
                run["epochs"] = [(one["loss"], one["test_accuracy"]) for one in run["epochs"]]
            self.assertEqual(plain, replayed)

    def test_the_validator_finds_nothing_in_the_examples(self):
        fashion = (FASHION, "--data", self.write_dataset(200), "--epochs", 1, "--model")
        for device in ("cpu", "toy"):
            for command in (
                [BUILD / "bin/backplane-hello"],
                [BUILD / "bin/backplane-race", "--mended"],
                [BUILD / "bin/backplane-custom-op"],
                [
                    BUILD / "bin/backplane-optics",
                    "--slopes=99",
                    "--actuators=9",
                    "--frames=3",
                    "toy",
                    "cpu",
                ],
                [*fashion, "mlp", "--graph"],
                [*fashion, "cnn"],
            ):
                self.run_program(
                    *command,
                    BACKPLANE_VALIDATE=1,
                    BACKPLANE_DEVICE=device,
                    BACKPLANE_PLUGIN_PATH=BUILD / "tests/plugins",
                )

    def test_the_race_of_the_manual_gets_the_report_that_the_manual_shows(self):
        report = self.run_program(
            BUILD / "bin/backplane-race", status=1, BACKPLANE_VALIDATE=1
        ).stderr
        manual = (SOURCE / "docs/debugging.md").read_text()
        self.assertIn(" ".join(report.split()), " ".join(manual.split()))
        self.assertEqual(
            self.run_program(BUILD / "bin/backplane-race", "--mended").stdout, "50176\n"
        )

    def test_a_hosts_op_runs_on_the_cpu_and_by_fallback_elsewhere(self):
        result = self.run_program(
            BUILD / "bin/backplane-custom-op",
            "cpu",
            "toy",
            BACKPLANE_PLUGIN_PATH=BUILD / "tests/plugins",
        )
        self.assertEqual(
            result.stdout, f"cpu:0: {CLIPPED} (0 fallbacks)\ntoy:0: {CLIPPED} (1 fallbacks)\n"
        )

    def test_the_optics_loop_agrees_with_one_device_on_a_mixed_group(self):
        config = self.write(
            "app.toml", f"plugins.paths = ['{BUILD}/tests/plugins']\nbackend.toy.devices = 2"
        )
        optics = (
            BUILD / "bin/backplane-optics",
            "--config",
            config,
            "--slopes",
            300,
            "--frames",
            20,
        )
        for actuators in (2, 100):
            result = self.run_program(*optics, "--actuators", actuators, "toy", "cpu", "--json")
            report = json.loads(result.stdout)
            self.assertEqual(report["devices"], ["toy:0", "toy:1", "cpu:0"])
            self.assertTrue(report["agrees"] and report["simulated"])
            self.assertLessEqual(report["median_us"], report["p99_us"])
        self.assertIn("twice", self.run_program(*optics, "cpu", "cpu:0", status=1).stderr)

    @unittest.skipIf(os.environ.get("BACKPLANE_SANITIZE"), "too slow under a sanitizer")
    def test_both_models_learn_fashion_mnist(self):
        if not Path("/usr/share/datasets/fashion-mnist").is_dir():
            self.skipTest("the package dataset-fashion-mnist is not installed")
        for model, least in (("mlp", 0.83), ("cnn", 0.865)):
            run = self.train("--model", model, "--seed", 1)
            self.assertEqual((run["device"], run["fallbacks"], len(run["epochs"])), ("cpu:0", 0, 2))
            self.assertGreaterEqual(run["epochs"][1]["test_accuracy"], least)

    def test_a_wrong_data_file_gets_a_clear_error(self):
        data = self.write_dataset()
        images, labels = data / "t10k-images-idx3-ubyte.gz", data / "train-labels-idx1-ubyte"
        packed, listed = images.read_bytes(), labels.read_bytes()
        plain = gzip.decompress(packed)
        for file, content, words in (
            (images, packed[:500], "truncated"),
            (images, packed[:-4], "truncated"),
            (images, packed[:-8] + b"12345678", "damaged"),
            (images, plain[:-1], "truncated"),
            (images, plain + b"!", "longer"),
            (images, b"", "truncated"),
            (images, listed, "not an IDX file of images"),
            (images, b"<html>Not found</html>", "not an IDX file"),
            (images, struct.pack(">4I", 0x803, 70, 32, 32), "28 by 28"),
            (images, struct.pack(">4I", 0x803, 2**32 - 1, 28, 28), "the limit is 100000"),
            (labels, listed[:-1] + b"\x0a", "label 10"),
            (labels, struct.pack(">2I", 0x801, 1) + b"\0", "1 labels for 70 images"),
        ):
            with self.subTest(words):
                file.write_bytes(content)
                message = self.run_program(FASHION, "--data", data, status=2).stderr
                images.write_bytes(packed)
                labels.write_bytes(listed)
                self.assertIn(file.name, message)
                self.assertIn(words, message)
        self.assertIn("--data", self.run_program(FASHION, "--data", "gone", status=2).stderr)

    def test_exit_status_tells_no_device_from_bad_usage(self):
        self.assertIn(
            "cuda:0,cpu", self.run_program(FASHION, "--device", "cuda:0", status=1).stderr
        )
        for arguments in (["--model", "rnn"], ["--epochs", 0], ["--seed", -1], ["--device", ":"]):
            self.run_program(FASHION, *arguments, status=2)
