"""Times a Fashion-MNIST epoch of backplane-fashion beside PyTorch eager, in turns.

Run it with a Python that has PyTorch. Each side's figure is the median of all its epochs but each
run's first, and PyTorch is given the faster of its two layouts.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def train(command: list[str]) -> Any:
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(result.stdout)


def compare(model: str, args: argparse.Namespace, config: Path) -> None:
    common = ["--model", model, "--device", args.device, "--seed", "1", "--data", args.data]
    common += ["--epochs", str(args.epochs)]
    torch = [sys.executable, str(Path(__file__).with_name("torch_fashion.py")), *common]
    torch += ["--threads", str(args.threads)]
    torch += ["--tf32"] * args.tf32 + ["--deterministic"] * args.deterministic
    sides = {
        "Backplane": [args.program, *common, "--config", str(config), "--json"],
        "PyTorch": torch,
    }
    if model == "cnn":
        sides["PyTorch, channels-last"] = [*torch, "--channels-last"]

    rounds = [{name: train(command) for name, command in sides.items()} for _ in range(args.rounds)]
    seconds = {}
    for name in sides:
        each = [epoch["seconds"] for results in rounds for epoch in results[name]["epochs"][1:]]
        seconds[name] = statistics.median(each)
        last = rounds[-1][name]
        detail = f"{last['fallbacks']} fallbacks" if name == "Backplane" else last["version"]
        print(
            f"{model} {name:23} {seconds[name]:7.3f} s ({min(each):.3f} to {max(each):.3f}),"
            f" second epoch's accuracy {last['epochs'][1]['test_accuracy']:.1%}, {detail}"
        )
    ours = seconds.pop("Backplane")
    print(f"{model} Backplane is {min(seconds.values()) / ours:.2f}x as fast", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/bin/backplane-fashion")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--models", nargs="+", choices=["mlp", "cnn"], default=["mlp", "cnn"])
    parser.add_argument("--tf32", action="store_true", help="on both sides, on a GPU")
    parser.add_argument("--deterministic", action="store_true", help="on both sides, on a GPU")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--epochs", type=int, choices=range(2, 100), default=2, metavar="N")
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "benchmark.toml"
        settings = {"backend.cpu.threads": args.threads}
        if args.device == "cuda":
            settings["backend.cuda.tensor_cores"] = args.tf32
            settings["backend.cuda.deterministic"] = args.deterministic
        config.write_text("".join(f"{key} = {json.dumps(to)}\n" for key, to in settings.items()))
        for model in args.models:
            compare(model, args, config)


if __name__ == "__main__":
    main()
