"""Unchanged models on torch_backplane, beside PyTorch's own backend for the same device, with TF32
off on both. Each side runs in a process of its own, the two take turns, and each figure is the
median of the rounds."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

Work = Callable[[], float]


def training_step(model: Any, loss: Callable[[], Any]) -> Work:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> float:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return float(value.detach())

    return step


def resnet(device: str) -> Work:
    """ResNet-18, on 16 images of 224 by 224."""
    import timm

    model = timm.create_model("resnet18").to(device)
    images, labels = torch.randn(16, 3, 224, 224).to(device), torch.randint(1000, (16,)).to(device)
    return training_step(model, lambda: torch.nn.functional.cross_entropy(model(images), labels))


def bert(device: str) -> Work:
    """BERT-base with its dropout, on 4 texts of 128 tokens."""
    import transformers

    model = transformers.BertForSequenceClassification(transformers.BertConfig()).to(device)
    tokens, labels = (
        torch.randint(30000, (4, 128)).to(device),
        torch.tensor([0, 1, 1, 0]).to(device),
    )
    return training_step(model, lambda: model(tokens, labels=labels).loss)


def smollm2(device: str) -> Work:
    """SmolLM2-135M-Instruct in f32, which generates 32 tokens greedily."""
    import transformers

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "The sky is blue", return_tensors="pt"
    )
    options = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False, "pad_token_id": 0}
    return lambda: float(model.generate(**prompt.to(device), **options).sum())


# How far the two sides' first results may differ. They draw different dropouts.
MODELS = {"resnet": (resnet, 1e-4), "bert": (bert, 0.5), "smollm2": (smollm2, 0)}
TITLES = {"resnet": "ResNet-18 training", "bert": "BERT training", "smollm2": "SmolLM2 generation"}


def measure(name: str, device: str, steps: int) -> dict[str, float]:
    if device == "backplane":
        import torch_backplane  # noqa: F401
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    work = MODELS[name][0](device)
    result, times = work(), []
    for _ in range(steps):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"result": result, "seconds": statistics.median(times), "peak": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3, help="timed in each round")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options.models[0], options.side, options.steps)))
        return
    print("| Beside PyTorch | Seconds | Speed | Peak MiB of the host |\n|---|---|---|---|")
    variables = os.environ | {"BACKPLANE_TORCH_DEVICES": options.device}
    for name in options.models:
        runs: dict[str, list[dict[str, float]]] = {"backplane": [], options.device: []}
        for side in list(runs) * options.rounds:
            command = [sys.executable, __file__, "--models", name, "--side", side]
            command += ["--steps", str(options.steps)]
            runs[side].append(json.loads(subprocess.check_output(command, env=variables)))
        ours, theirs = (
            {key: statistics.median(run[key] for run in each) for key in each[0]}
            for each in runs.values()
        )
        if abs(ours["result"] / theirs["result"] - 1) > MODELS[name][1]:
            sys.exit(f"{name}: the results differ: {ours['result']} and {theirs['result']}")
        memory = ours["peak"] / theirs["peak"]
        print(
            f"| {TITLES[name]} | {ours['seconds']:.3g} / {theirs['seconds']:.3g} "
            f"| {theirs['seconds'] / ours['seconds']:.2f}x "
            f"| {ours['peak']:,.0f} / {theirs['peak']:,.0f} = {memory:.2f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
