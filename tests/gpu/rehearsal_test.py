import json
import re

from programs import BUILD, CLIPPED, SOURCE, ProgramTest

STANDIN = BUILD / "tests/cuda_standin"


class RehearsalTest(ProgramTest):
    def test_the_example_trains_on_the_stand_in_as_on_the_cpu(self):
        config = self.write("app.toml", f"backend.cuda.library_path = '{STANDIN}'")
        command = [BUILD / "bin/backplane-fashion", "--config", config, "--seed", 1, "--json"]
        command += ["--data", self.write_dataset()]
        log = self.folder / "violations"
        cuda, cpu = (
            json.loads(self.run_program(*command, "--device", device, CUDA_STANDIN_LOG=log).stdout)
            for device in ("cuda", "cpu")
        )
        self.assertEqual((cuda["device"], cuda["fallbacks"]), ("cuda:0", 0))
        self.assertFalse(log.exists())
        for ours, theirs in zip(cuda["epochs"], cpu["epochs"], strict=True):
            self.assertAlmostEqual(ours["loss"], theirs["loss"], delta=1e-5)

    def test_a_hosts_op_gives_on_the_stand_in_what_it_gives_on_the_cpu(self):
        config = self.write("app.toml", f"backend.cuda.library_path = '{STANDIN}'")
        log = self.folder / "violations"
        command = [BUILD / "bin/backplane-custom-op", "cpu", "cuda"]
        output = self.run_program(*command, BACKPLANE_CONFIG=config, CUDA_STANDIN_LOG=log).stdout
        clipped = f"{CLIPPED} (0 fallbacks)"
        self.assertEqual(output, f"cpu:0: {clipped}\ncuda:0: {clipped}\n")
        self.assertFalse(log.exists())

    def test_the_scripts_pass_on_the_stand_in_and_fail_without_a_real_device(self):
        archive = self.folder / "gpu.tar.xz"
        self.run_program(SOURCE / "tests/gpu/pack.sh", BUILD, archive, self.write_dataset())
        run = [SOURCE / "tests/gpu/run.sh", archive, "results"]
        log = self.folder / "violations"
        output = self.run_program(*run, BACKPLANE_REHEARSE=STANDIN, CUDA_STANDIN_LOG=log).stdout
        self.assertFalse(log.exists())
        self.assertIn("cuda:0: -10 -40 -90 -160", output)
        # Each model prints the same last loss with --graph as without.
        losses = re.findall(r"epoch 2: .* loss (\S+)", output)
        self.assertEqual(len(losses), 4)
        self.assertEqual(losses[::2], losses[1::2])
        self.assertIn("PASSED, as a rehearsal", output)
        self.assertNotIn(" us", output)
        for work in ("map_bf16", "reduce_rows_f32", "rms_norm_bf16", "decode_q4_0"):
            self.assertRegex(output, f"{work} +ran")

        sabotaged = self.run_program(
            *(*run, "tensor_cores", "example"),
            status=1,
            BACKPLANE_REHEARSE=STANDIN,
            CUDA_STANDIN_SABOTAGE="swap_leading_dimensions",
        )
        self.assertRegex(sabotaged.stdout, "FAILED: .*example")
        self.assertIn("no real CUDA device", self.run_program(*run, status=1).stdout)
