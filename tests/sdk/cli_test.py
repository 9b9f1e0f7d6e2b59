import json
import os
import shutil

from programs import BUILD, ProgramTest

CLI = BUILD / "bin/backplane"
PLUGINS = BUILD / "tests/plugins"


class CliTest(ProgramTest):
    def json_of(self, *arguments, **options):
        return json.loads(self.run_program(CLI, *arguments, "--json", **options).stdout)

    def test_devices_lists_every_backend_with_its_status(self):
        self.write("a/libbackplane_empty.so", "")
        shutil.copy(PLUGINS / "libbackplane_trap.so", self.folder / "a")
        config = self.write("app.toml", "plugins.paths = ['a']\nplugins.deny = ['trap']")
        listing = self.json_of("devices", "--config", config)
        backends = {backend["name"]: backend for backend in listing["backends"]}
        self.assertEqual(listing["search_path"][0], str(self.folder / "a"))
        self.assertEqual(backends["empty"]["status"], "broken")
        self.assertIn("too short", backends["empty"]["reason"])
        self.assertEqual(backends["trap"]["status"], "denied")
        (cpu,) = backends["cpu"]["devices"]
        self.assertEqual((cpu["id"], cpu["type"]), ("cpu:0", "CPU"))
        self.assertGreater(cpu["memory_total"], 1 << 20)
        self.assertIn("  cpu:0  ", self.run_program(CLI, "devices").stdout)

    def test_odd_paths_stay_text(self):
        folder = os.fsdecode(b'/nonexistent/"\n\x1b[2J\xff')
        listing = self.json_of("devices", BACKPLANE_PLUGIN_PATH=folder)
        self.assertEqual(listing["search_path"][0], '/nonexistent/"\n\x1b[2J\ufffd')
        for command, status in ((["devices"], 0), (["explain", "nope"], 1)):
            result = self.run_program(CLI, *command, status=status, BACKPLANE_PLUGIN_PATH=folder)
            self.assertNotIn("\x1b", result.stdout + result.stderr)

    def test_explain_gives_the_values_in_effect(self):
        config = self.write(
            "app.toml",
            "device = ['nope', 'cpu']\nseed = 42\n[backend.cpu]\nmemory_limit = '1.5 GiB'\n"
            "[profile.small.backend.cpu]\nthreads = 1",
        )
        answer = self.json_of("explain", "--profile", "small", BACKPLANE_CONFIG=config)
        self.assertEqual(answer["selected"], "cpu:0")
        self.assertEqual(
            answer["option"], {"seed": 42, "memory_limit": 3 << 29, "options": {"threads": 1}}
        )
        self.assertEqual([one["device"] for one in answer["candidates"]], ["nope", "cpu:0"])

    def test_bench_marks_fallbacks_and_skips_what_cannot_run(self):
        settings = f"plugins.paths = ['{PLUGINS}']\nbackend.toy.memory_limit = '1 MiB'\n"
        config = self.write("app.toml", settings + "[profile.strict]\nop_fallback = 'error'")
        report = self.json_of("bench", "toy", "--config", config)
        results = {result["name"]: result for result in report["results"]}
        self.assertEqual((report["device"], report["simulated"]), ("toy:0", True))
        self.assertEqual(
            [results[name]["fell_back"] for name in ("op", "matmul f32")], [False, True]
        )
        self.assertGreater(results["matmul f32"]["value"], 0)
        self.assertIn("out of memory", results["conv2d f32"]["skipped"])
        text = self.run_program(
            CLI, "bench", "toy", "--config", config, "--profile", "strict"
        ).stdout
        self.assertRegex(text, "simulated(?s:.*)matmul f32 +skipped: .*op_fallback")

    def test_ops_gives_each_contract_and_the_devices_route(self):
        listing = self.json_of("ops", PLUGINS / "libbackplane_toy.so")
        ops = {op["name"]: op for op in listing["ops"]}
        self.assertEqual((listing["device"], len(ops)), ("toy:0", 49))
        self.assertEqual((ops["add"]["route"], ops["exp"]["route"]), ("native", "cpu_fallback"))
        self.assertTrue(all(op["contract"] for op in ops.values()))
        matmul = ops["matmul"]
        self.assertEqual(
            [(each["name"], each["optional"], each["broadcast"]) for each in matmul["inputs"]],
            [("a", False, False), ("b", False, False), ("bias", True, True)],
        )
        self.assertEqual([each["default"] for each in matmul["scalars"]], [1, 0])
        self.assertEqual(matmul["attributes"][0]["values"][1], "relu")
        window = ops["max_pool2d"]["attributes"][0]
        self.assertEqual((window["count"], window["default"], window["if_absent"]), (2, 2, 1))
        self.assertRegex(self.run_program(CLI, "ops").stdout, r"\nnative +add\(out; a, b\)\n")

    def test_exit_status_tells_no_device_from_bad_usage(self):
        self.assertIsNone(self.json_of("explain", "cuda:0", status=1)["selected"])
        bad = self.write("bad.toml", "\n[backend.cpu]\nthread = 2")
        for arguments in (
            [],
            ["frobnicate"],
            ["explain", "cpu:"],
            ["explain", "--profile", "nope"],
            ["explain", "--config", "gone.toml"],
            ["devices", "--config", bad],
        ):
            result = self.run_program(CLI, *arguments, status=2)
            self.assertEqual(result.stdout, "")
            self.assertNotEqual(result.stderr, "")
