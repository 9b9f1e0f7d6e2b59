"""Inference of ResNet-18 and MiniLM, written in the ops of version 1.0, beside ONNX Runtime.

The two take turns in one process, with the same pretrained weights, and their results are compared.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import backplane
import huggingface_hub
import numpy as np
import onnxruntime
import safetensors.numpy
import timm
import torch
from backplane import Stream, Tensor, ops

Run = Callable[[], Any]


class ResNet:
    """Images are channels-last inside it, and each batch norm is folded into its convolution."""

    def __init__(self, stream: Stream, model: Any) -> None:
        self.stream = stream
        self.stem = self.folded(model.conv1, model.bn1)
        self.blocks = [
            (
                self.folded(block.conv1, block.bn1),
                self.folded(block.conv2, block.bn2),
                block.downsample and self.folded(*block.downsample),
            )
            for layer in (model.layer1, model.layer2, model.layer3, model.layer4)
            for block in layer
        ]
        self.weight, self.bias = (self.constant(each) for each in model.fc.parameters())

    def constant(self, values: Any) -> Tensor:
        return self.stream.constant(self.stream.asarray(values.detach()))

    def folded(self, convolution: Any, norm: Any) -> Callable[..., Tensor]:
        fused = torch.nn.utils.fuse_conv_bn_eval(convolution, norm)
        weight, bias = self.constant(fused.weight), self.constant(fused.bias)
        stride, padding = fused.stride[0], fused.padding[0]

        def convolve(x: Tensor, activation: str = "none") -> Tensor:
            y = self.image(x, len(weight), stride)
            ops.conv2d(
                self.stream,
                y,
                x,
                weight,
                bias=bias,
                stride=stride,
                padding=padding,
                activation=activation,
            )
            return y

        return convolve

    def image(self, x: Tensor, channels: int, stride: int) -> Tensor:
        side = x.shape[2] // stride
        return self.stream.empty((len(x), side, side, channels)).permute(0, 3, 1, 2)

    def __call__(self, images: Any) -> Any:
        stream = self.stream
        wide = self.stem(stream.from_dlpack(images), "relu")
        x = self.image(wide, wide.shape[1], 2)
        ops.max_pool2d(stream, x, wide, window=3, stride=2, padding=1)
        for first, second, shortcut in self.blocks:
            y = second(first(x, "relu"))
            ops.add(stream, y, y, shortcut(x) if shortcut else x)
            ops.relu(stream, y, y)
            x = y
        features = ops.mean(stream, None, x, axis=(2, 3))
        return stream.download(ops.matmul(stream, None, features, self.weight.T, bias=self.bias))


class MiniLM:
    HEADS, LAYERS = 12, 6

    def __init__(self, stream: Stream, weights: dict[str, Any]) -> None:
        self.stream = stream
        self.weights = {
            name: stream.constant(stream.asarray(each)) for name, each in weights.items()
        }

    def linear(self, name: str, x: Tensor, activation: str = "none") -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.matmul(self.stream, None, x, weight.T, bias=bias, activation=activation)

    def add_and_norm(self, name: str, x: Tensor, addend: Tensor) -> Tensor:
        weight, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        ops.add(self.stream, x, x, addend)
        ops.layer_norm(self.stream, x, x, weight=weight, bias=bias, epsilon=1e-12)
        return x

    def attend(self, name: str, x: Tensor, mask: Tensor) -> Tensor:
        def by_head(whole: Tensor) -> Tensor:
            return whole.reshape(*x.shape[:2], self.HEADS, -1).permute(0, 2, 1, 3)

        query, key, value = (
            by_head(self.linear(f"{name}.{n}", x)) for n in ("query", "key", "value")
        )
        scale = query.shape[-1] ** -0.5
        scores = ops.matmul(self.stream, None, query, key.transpose(), alpha=scale, bias=mask)
        ops.softmax(self.stream, scores, scores)
        mixed = self.stream.empty(x.shape)
        ops.matmul(self.stream, by_head(mixed), scores, value)
        return mixed

    def __call__(self, tokens: Any, is_real: Any) -> Any:
        stream = self.stream
        words, places, kinds = (
            self.weights[f"embeddings.{n}_embeddings.weight"]
            for n in ("word", "position", "token_type")
        )
        mask = stream.asarray(np.where(is_real, 0, -np.inf), "f32")[:, None, None]
        x = ops.gather_rows(stream, None, words, stream.asarray(tokens.ravel()))
        addend = ops.add(stream, None, places[: tokens.shape[1]], kinds[0])
        x = self.add_and_norm("embeddings", x.reshape(*tokens.shape, -1), addend)
        for layer in (f"encoder.layer.{i}" for i in range(self.LAYERS)):
            y = self.linear(
                f"{layer}.attention.output.dense", self.attend(f"{layer}.attention.self", x, mask)
            )
            x = self.add_and_norm(f"{layer}.attention.output", y, x)
            y = self.linear(
                f"{layer}.output.dense", self.linear(f"{layer}.intermediate.dense", x, "gelu")
            )
            x = self.add_and_norm(f"{layer}.output", y, x)
        return stream.download(x)


def session_for(file: str, stream: Stream) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(stream.device.info.properties["threads"])
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def resnet(stream: Stream, batch: int) -> tuple[Run, Run]:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    images = torch.randn(batch, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(
            model, (images,), f"{folder}/model.onnx", input_names=["x"], verbose=False
        )
        session = session_for(f"{folder}/model.onnx", stream)
    ours, x = ResNet(stream, model), images.numpy()
    return lambda: ours(x), lambda: session.run(None, {"x": x})[0]


def minilm(stream: Stream) -> tuple[Run, Run]:
    fetch = huggingface_hub.hf_hub_download
    weights = fetch("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    ours = MiniLM(stream, safetensors.numpy.load_file(weights))
    session = session_for(fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), stream)
    tokens = np.random.default_rng(0).integers(1000, 30000, (16, 53))
    is_real = (np.arange(53) < np.arange(38, 54)[:, None]).astype(np.int64)
    inputs = {"input_ids": tokens, "attention_mask": is_real, "token_type_ids": 0 * tokens}
    return lambda: ours(tokens, is_real), lambda: session.run(None, inputs)[0]


MODELS: dict[str, Callable[[Stream], tuple[Run, Run]]] = {
    "ResNet-18, batch 1": lambda stream: resnet(stream, 1),
    "ResNet-18, batch 16": lambda stream: resnet(stream, 16),
    "MiniLM, 16 x 53 tokens": minilm,
}


def seconds_of(run: Run) -> float:
    """One turn: it starts when the other side's threads have stopped spinning, and warms up."""
    time.sleep(0.15)
    run()
    start, count = time.perf_counter(), 0
    while time.perf_counter() < start + 0.2:
        run()
        count += 1
    return (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", help="a part of the names of the models to run")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    print("| Beside ONNX Runtime | ms | Speed |\n|---|---|---|")
    for name in (name for name in MODELS if options.filter in name):
        ours, theirs = MODELS[name](backplane.open("cpu").stream())
        expected = theirs()
        np.testing.assert_allclose(ours(), expected, atol=1e-4 * np.abs(expected).max())
        rounds = [(seconds_of(ours), seconds_of(theirs)) for _ in range(options.rounds)]
        own, peer = (1e3 * statistics.median(side) for side in zip(*rounds, strict=True))
        speed = statistics.median(second / first for first, second in rounds)
        print(f"| {name} | {own:.1f} / {peer:.1f} | {speed:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
