"""A plugin with the six required calls and the six primitives has every op."""

import json

from programs import BUILD, ProgramTest


class SixTest(ProgramTest):
    def output_of(self, *command):
        config = self.write("strict.toml", "op_fallback = 'error'")
        variables = {"BACKPLANE_PLUGIN_PATH": BUILD / "tests/plugins", "BACKPLANE_CONFIG": config}
        return self.run_program(BUILD / "bin" / command[0], *command[1:], **variables).stdout

    def test_it_conforms_with_no_fallback(self):
        report = json.loads(self.output_of("backplane", "check", "six", "--json"))
        self.assertEqual((report["failures"], report["fell_back"]), ([], 0))
        self.assertGreater(report["passed"], 400)
        routes = {op: dtypes["f32"]["dense"] for op, dtypes in report["supports"]["ops"].items()}
        native = {op for op, route in routes.items() if route != "decomposed"}
        self.assertEqual(native, {"map", "reduce", "scan", "sort", "scatter", "matmul"})

    def test_it_trains_the_cnn_as_the_cpu_does(self):
        train = ("backplane-fashion", "--json", "--data", self.write_dataset(), "--seed", 1)
        cpus = json.loads(self.output_of(*train, "--device", "cpu"))
        for more in ([], ["--graph"]):
            ours = json.loads(self.output_of(*train, "--device", "six", *more))
            self.assertEqual((ours["device"], ours["fallbacks"]), ("six:0", 0))
            for our, cpu in zip(ours["epochs"], cpus["epochs"], strict=True):
                self.assertAlmostEqual(our["loss"], cpu["loss"], delta=1e-5)

    def test_the_sampler_draws_from_the_nucleus(self):
        # Of the chances 0.4, 0.25, 0.2 and 0.1, the first three reach 0.8 of their sum.
        wanted = [chance / 0.85 for chance in (0, 0.4, 0, 0.25, 0, 0.2)]
        for device in ("cpu", "six"):
            shares = map(float, self.output_of("backplane-sampler", device).split()[1:])
            for share, chance in zip(shares, wanted, strict=True):
                self.assertAlmostEqual(share, chance, delta=0.01 if chance else 0)

    def test_conjugate_gradients_reach_the_digits_of_f64(self):
        for device in ("cpu", "six"):
            output = self.output_of("backplane-conjugate-gradient", device)
            self.assertLess(float(output.split()[-1]), 1e-10)
