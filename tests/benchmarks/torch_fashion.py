"""Trains the models of backplane-fashion with PyTorch eager, and prints the same JSON."""

import argparse
import gzip
import json
import time
from pathlib import Path

import torch
from torch import nn

BATCH = 64


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    def payload(name: str, header: int) -> torch.Tensor:
        plain = folder / f"{split}-{name}-ubyte"
        packed = plain.with_suffix(".gz")
        data = plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())
        return torch.frombuffer(bytearray(data[header:]), dtype=torch.uint8)

    images = payload("images-idx3", 16).reshape(-1, 1, 28, 28).float() / 255
    return images, payload("labels-idx1", 8).long()


def make_model(name: str) -> nn.Module:
    if name == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1568, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["mlp", "cnn"], default="cnn")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--tf32", action="store_true")
    parser.add_argument("--deterministic", action="store_true")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    torch.manual_seed(args.seed)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = args.tf32
    torch.backends.cudnn.deterministic = args.deterministic
    images, labels = (t.to(args.device) for t in read_split(args.data, "train"))
    test_images, test_labels = (t.to(args.device) for t in read_split(args.data, "t10k"))
    model = make_model(args.model).to(args.device)
    if args.channels_last:
        model = model.to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    epochs = []
    for _ in range(args.epochs):
        start = time.perf_counter()
        total = torch.zeros((), device=args.device)
        for rows in torch.randperm(len(labels), device=args.device).split(BATCH):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(model(images[rows]), labels[rows])
            loss.backward()
            optimiser.step()
            total.add_(loss.detach(), alpha=len(rows))
        mean_loss = total.item() / len(labels)
        seconds = time.perf_counter() - start
        with torch.no_grad():
            guesses = torch.cat([model(part).argmax(1) for part in test_images.split(500)])
        accuracy = (guesses == test_labels).float().mean().item()
        epochs.append({"seconds": seconds, "loss": mean_loss, "test_accuracy": accuracy})
    print(json.dumps({"device": args.device, "version": torch.__version__, "epochs": epochs}))


if __name__ == "__main__":
    main()
