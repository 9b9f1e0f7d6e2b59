import subprocess
import sys

import backplane
import pytest
import small_models

ALL_MODELS = "import torch_backplane, small_models; small_models.check_all()"


@pytest.mark.parametrize("name", ["resnet", "bert", "llama"])
def test_training_matches_the_cpu(name, no_fallback):
    small_models.check_training(name)


def test_generation_matches_the_cpu(no_fallback):
    small_models.check_generation()


def test_on_opencl(python, whole):
    if not whole:
        pytest.skip("it needs --whole")
    assert "fallbacks: {} 0" in python(ALL_MODELS, 'op_fallback = "error"', devices="opencl")


def new_plugin(folder, *options):
    """The variables that make it the device."""
    for command in (
        [sys.executable, "-m", "backplane", "new", "acme", *options],
        ["cmake", "-S", "acme", "-B", "built", f"-DCMAKE_PREFIX_PATH={backplane.install_prefix()}"],
        ["cmake", "--build", "built"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return {"devices": "acme", "BACKPLANE_PLUGIN_PATH": folder / "built"}


def test_on_the_plugin_that_backplane_new_writes(python, whole, tmp_path):
    if not whole:
        pytest.skip("it needs --whole")
    output = python(ALL_MODELS, **new_plugin(tmp_path))
    assert "fallbacks: {} " in output and "fallbacks: {} 0" not in output


def test_on_the_plugin_with_a_kernel_compiler(python, whole, tmp_path):
    one_model = """
        import torch, torch_backplane, small_models
        small_models.check_training("llama")
        print("fallbacks:", torch.backplane.fallbacks(), torch.backplane.plugin_fallbacks())
    """
    script, plugin = ALL_MODELS if whole else one_model, new_plugin(tmp_path, "--kernels")
    assert "fallbacks: {} 0" in python(script, 'op_fallback = "error"', **plugin)


def test_two_ranks_match_one_at_twice_the_batch(python):
    script = """
        import copy, torch, torch_backplane
        from torch import distributed, nn

        distributed.init_process_group("gloo")
        torch.manual_seed(0)
        x, y = torch.randn(8, 6).to("backplane"), torch.randn(8, 2).to("backplane")
        alone = nn.Sequential(nn.Linear(6, 16), nn.GELU(), nn.Linear(16, 2)).to("backplane")
        own, rank = copy.deepcopy(alone), distributed.get_rank()
        own[0].weight.data += rank  # The first rank's weights are sent to the other.
        shared = nn.parallel.DistributedDataParallel(own)
        for model, rows in ((alone, slice(8)), (shared, slice(4 * rank, 4 * rank + 4))):
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for _ in range(4):
                optimizer.zero_grad()
                nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
                optimizer.step()
        torch.testing.assert_close(list(own.parameters()), list(alone.parameters()))
        ranks = [torch.empty(1, device="backplane") for _ in range(2)]
        distributed.all_gather(ranks, torch.full([1], float(rank), device="backplane"))
        assert torch.cat(ranks).tolist() == [0, 1] and not torch.backplane.fallbacks()
        distributed.barrier()
        distributed.destroy_process_group()
        print("matched")
    """
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --standalone --local-addr 127.0.0.1"
    assert python(script, launcher=torchrun.split(), GLOO_SOCKET_IFNAME="lo").count("matched") == 2
