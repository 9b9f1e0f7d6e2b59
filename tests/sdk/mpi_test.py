import json
import re

from programs import BUILD, ProgramTest


class MpiTest(ProgramTest):
    def mpirun(self, ranks, *arguments, **keywords):
        return self.run_program(
            *("mpirun", "-n", ranks, "--oversubscribe", "--allow-run-as-root", "--timeout", 120),
            *("--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"),
            BUILD / "bin/backplane-fashion-mpi",
            *arguments,
            OMP_NUM_THREADS=1,
            **keywords,
        )

    def expect_the_losses_of_one_process(self, ranks, model, count):
        common = ("--model", model, "--data", self.write_dataset(count), "--epochs", 3, "--json")
        team = self.mpirun(ranks, *common, "--batch", 16)
        shared = json.loads(team.stdout)
        # No seed was given, so the ranks have had to agree on one.
        self.assertEqual(re.findall(r"seed (\d+)", team.stderr), [str(shared["seed"])] * ranks)

        def losses(result):
            return [epoch["loss"] for epoch in json.loads(result.stdout)["epochs"]]

        def alone(batch):
            program = BUILD / "bin/backplane-fashion"
            return losses(self.run_program(program, *common, "--batch", batch, "--seed", 5))

        together = losses(self.mpirun(ranks, *common, "--batch", 16, "--seed", 5))
        for mine, wanted in zip(together, alone(16 * ranks), strict=True):
            self.assertAlmostEqual(mine, wanted, delta=1e-5)
        self.assertGreater(abs(together[-1] - alone(16)[-1]), 1e-2)

    def test_two_ranks_train_the_mlp_as_one_does_at_twice_the_batch(self):
        self.expect_the_losses_of_one_process(2, "mlp", 203)

    def test_so_does_the_cnn_when_a_rank_has_no_share_of_the_last_batch(self):
        self.expect_the_losses_of_one_process(2, "cnn", 161)

    def test_each_rank_opens_the_device_of_its_local_rank_unless_one_is_named(self):
        config = self.write(
            "toy.toml", 'device = "toy"\nop_fallback = "allow"\nbackend.toy.devices = 2\n'
        )
        common = ("--config", config, "--data", self.write_dataset(), "--model", "mlp")
        for selector, wanted in (("", "01"), ("nope:0,toy,cpu:0", "01"), ("toy:1", "11")):
            named = ("--device", selector) if selector else ()
            result = self.mpirun(2, *common, *named, BACKPLANE_PLUGIN_PATH=BUILD / "tests/plugins")
            opened = sorted(re.findall(r"Rank (\d): .* on toy:(\d)", result.stderr))
            self.assertEqual("".join(index for _, index in opened), wanted)

    def test_a_rank_that_fails_ends_the_job(self):
        program = BUILD / "bin/backplane-fashion-mpi"
        second = (":", "-n", 1, program, "--data", "missing")
        result = self.mpirun(1, "--data", self.write_dataset(), *second, status=2)
        self.assertIn("backplane-fashion-mpi: ", result.stderr)
