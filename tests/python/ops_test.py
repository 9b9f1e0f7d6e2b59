"""Every standard op beside PyTorch in f64, on seeded random shapes, strides and options."""

import functools
import math
import random
import re
from pathlib import Path

import backplane
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from backplane import ops

FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
INTEGERS = {"i8": torch.int8, "u8": torch.uint8, "i32": torch.int32, "i64": torch.int64}
DTYPES = {**FLOATS, **INTEGERS, "bool": torch.bool}
ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
}


class Trial(random.Random):
    """One draw. Its inputs come as a Backplane view and the same values in PyTorch."""

    def __init__(self, seed):
        super().__init__(seed)
        self.generator = torch.Generator().manual_seed(self.getrandbits(32))

    def shape(self, least_rank=0, least_size=0):
        rank = self.randint(least_rank, 4)
        sizes = [least_size, *range(1, 7), *range(1, 7)]
        shape = [self.choice(sizes) for _ in range(rank)]
        if rank and self.random() < 0.4:
            shape[self.randrange(rank)] = self.randint(17, 140)
        return shape

    def broadcastable(self, shape):
        if self.random() < 0.5:
            return shape
        return [size if self.random() < 0.6 else 1 for size in shape[self.randint(0, len(shape)) :]]

    def empty(self, shape, dtype=None):
        """A view that may be permuted, and have gaps and an offset along each axis."""
        if self.random() < 0.3:
            return self.stream.empty(shape, dtype or self.dtype)
        order = self.sample(range(len(shape)), len(shape))
        cuts = [(self.choice([0, 0, 1]), self.choice([1, 1, 2])) for _ in shape]
        whole = [start + step * size for (start, step), size in zip(cuts, shape, strict=True)]
        view = self.stream.empty([whole[axis] for axis in order], dtype or self.dtype)
        view = view.permute([order.index(axis) for axis in range(len(shape))])
        for axis, (start, step) in enumerate(cuts):
            view = view.slice(axis, start, whole[axis], step)
        return view

    def place(self, values, dtype=None):
        values = values.to(DTYPES[dtype or self.dtype])
        view = self.empty(list(values.shape), dtype)
        self.stream.upload(view, values)
        return view, values.double() if values.is_floating_point() else values

    def input(self, shape, positive=False):
        values = 2 * torch.randn(shape, generator=self.generator, dtype=torch.float64)
        if self.dtype not in FLOATS:
            values = values.abs().mul(10).clamp(max=127).floor()
        return self.place(values.abs() + 0.1 if positive else values)

    def optional(self, shape):
        return self.input(shape) if self.random() < 0.5 else (None, None)

    def indices(self, count, low, high):
        values = torch.randint(low, high, (count,), generator=self.generator)
        view, values = self.place(values, self.choice(["i32", "i64"]))
        return view, values.long()

    def read(self, view):
        values = torch.empty(view.shape, dtype=DTYPES[view.dtype])
        self.stream.download(values, view)
        return values

    def compare(self, view, wanted, scale=None):
        """Exactly; or within rounding to the dtype, where the terms of a sum add up to `scale`."""
        got = self.read(view)
        if scale is None:
            return torch.testing.assert_close(
                got, wanted.to(got.dtype), rtol=0, atol=0, equal_nan=True
            )
        stored = torch.finfo(got.dtype)
        computed = min(stored.eps, torch.finfo(torch.float32).eps)
        bound = stored.eps * (wanted.abs() + stored.tiny) + 8 * computed * (wanted.abs() + scale)
        assert got.shape == wanted.shape
        assert torch.equal(got.isnan(), wanted.isnan())
        assert not ((got - wanted).abs() > bound).any(), (got, wanted)

    def run(self, op, wanted, *inputs, scale=None, dtype=None, **options):
        out = self.empty(list(wanted.shape), dtype)
        op(self.stream, out, *inputs, **options)
        self.compare(out, wanted, scale)

    def rounded_once_more(self, product):
        """A scale that allows for rounding `product` to the dtype, before its bias is added."""
        return product.abs() * torch.finfo(DTYPES[self.dtype]).eps / 8 / 2**-23 * self.is_narrow

    @property
    def is_narrow(self):
        return self.dtype in ("f16", "bf16")


CASES = {}


def case(name, dtypes=FLOATS):
    return lambda body: CASES.setdefault(name, (body, list(dtypes)))


@case("fill", DTYPES)
def _(t):
    value = {"bool": True, "i64": 2**62 + 1}.get(t.dtype, t.randint(0, 100))
    value = t.uniform(-9, 9) if t.dtype in FLOATS else value
    staged = torch.float32 if t.is_narrow else DTYPES[t.dtype]
    t.run(ops.fill, torch.full(t.shape(), value, dtype=staged), value)


@case("copy", DTYPES)
def _(t):
    shape, target = t.shape(), t.choice(list(DTYPES))
    x, values = t.input(t.broadcastable(shape), positive=target == "u8" and t.dtype in FLOATS)
    values = values.float() if target in ("f16", "bf16") else values
    t.run(ops.copy, values.expand(shape), x, dtype=target)


@case("gather_rows", DTYPES)
def _(t):
    x, values = t.input(t.shape(least_rank=1, least_size=1))
    rows, picked = t.indices(t.randint(0, 9), -len(values), len(values))
    t.run(ops.gather_rows, values[picked], x, rows)


def expect_distribution(t, op, distribution, **options):
    """PyTorch's stream of numbers is another, so this is a Kolmogorov-Smirnov test at p = 1e-6."""
    shape, seed = [t.randint(20, 40), t.randint(5, 9), t.randint(20, 30)], t.getrandbits(64)
    views = [t.empty(shape), t.stream.empty(shape, t.dtype)]
    for view in views:
        t.stream.device.seed = seed
        op(t.stream, view, **options)
    t.compare(views[0], t.read(views[1]))
    drawn = t.read(views[0]).double().flatten().sort().values
    distance = (distribution.cdf(drawn) - torch.linspace(0, 1, len(drawn))).abs().max()
    assert distance < 2.7 / math.sqrt(len(drawn)) + torch.finfo(DTYPES[t.dtype]).eps


@case("random_uniform")
def _(t):
    low, high = -t.randint(0, 3), t.randint(1, 3)
    uniform = torch.distributions.Uniform(float(low), float(high))
    expect_distribution(t, ops.random_uniform, uniform, low=low, high=high)


@case("random_normal")
def _(t):
    mean, stddev = t.uniform(-1, 1), t.uniform(1, 3)
    normal = torch.distributions.Normal(mean, stddev)
    expect_distribution(t, ops.random_normal, normal, mean=mean, stddev=stddev)


def binary(name, reference, t):
    shape = t.shape()
    (a, x), (b, y) = t.input(t.broadcastable(shape)), t.input(t.broadcastable(shape), name == "div")
    t.run(getattr(ops, name), reference(x, y).expand(shape), a, b, scale=0)


def unary(name, t):
    x, values = t.input(t.shape(), positive=name in ("log", "sqrt"))
    t.run(getattr(ops, name), getattr(torch, name)(values), x, scale=float(name == "log"))


def reduction(name, reference, t):
    x, values = t.input(t.shape(least_rank=1, least_size=int(name not in ("sum", "mean"))))
    axes = t.sample(range(x.rank), t.randint(0, x.rank))
    options = {"dim": axes or list(range(x.rank)), "keepdim": t.random() < 0.5}
    scale = reference(values.abs(), **options) if name in ("sum", "mean") else None
    axes = [axis - t.choice([0, x.rank]) for axis in axes]
    t.run(getattr(ops, name), reference(values, **options), x, axes=axes, scale=scale)


def softmax(name, t):
    x, values = t.input(t.shape(least_rank=1))
    axis = t.randrange(-x.rank, x.rank)
    wanted = getattr(torch, name)(values, axis)
    t.run(getattr(ops, name), wanted, x, axis=axis, scale=4 * wanted if name == "softmax" else 1)


for name, reference in {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "min": torch.minimum,
    "max": torch.maximum,
    "relu_backward": lambda dy, y: torch.ops.aten.threshold_backward(dy, y, 0),
}.items():
    case(name)(functools.partial(binary, name, reference))
for name in ("neg", "abs", "exp", "log", "sqrt", "tanh", "sigmoid", "relu"):
    case(name)(functools.partial(unary, name))
for name in ("sum", "mean"):
    case(name)(functools.partial(reduction, name, getattr(torch, name)))
for name in ("max", "min"):
    case(f"reduce_{name}")(functools.partial(reduction, name, getattr(torch, f"a{name}")))
for name in ("softmax", "log_softmax"):
    case(name)(functools.partial(softmax, name))


@case("axpby")
def _(t):
    shape, alpha, beta = t.shape(), t.uniform(-2, 2), t.uniform(-2, 2)
    (a, x), (b, y) = t.input(shape), t.input(t.broadcastable(shape))
    scale = x.abs() + y.abs()
    t.run(ops.axpby, alpha * x + beta * y, a, b, alpha=alpha, beta=beta, scale=scale)


@case("gelu")
def _(t):
    (x, values), approximate = t.input(t.shape()), t.random() < 0.5
    wanted = F.gelu(values, approximate="tanh" if approximate else "none")
    t.run(ops.gelu, wanted, x, approximate=approximate, scale=values.abs() / 4)


@case("argmax")
def _(t):
    x, values = t.input(t.shape(least_rank=1, least_size=1))
    axis = t.choice([None, *range(x.rank)])
    t.run(ops.argmax, values.argmax(axis), x, axes=() if axis is None else axis, dtype="i64")


@case("matmul")
def _(t):
    batch = t.shape(least_size=1)[:2] if t.random() < 0.4 else []
    batch = [min(size, 4) for size in batch]
    m, k, n = (t.choice([0, 1, 1, *range(2, 70, 3)]) for _ in range(3))
    (a, x), (b, y) = t.input([*batch, m, k]), t.input([*t.broadcastable(batch), k, n])
    out, old = t.input([*batch, m, n])
    bias, added = t.optional(t.broadcastable([m, n]))
    alpha, beta, then = t.choice([1, -0.5]), t.choice([0, 0.75]), t.choice(list(ACTIVATIONS))
    ops.matmul(t.stream, out, a, b, alpha=alpha, beta=beta, bias=bias, activation=then)
    product, added = alpha * x @ y + beta * old, 0 if bias is None else added
    scale = x.abs() @ y.abs() + old.abs() + abs(added) + t.rounded_once_more(product)
    t.compare(out, ACTIVATIONS[then](product + added), scale)


@case("layer_norm")
def _(t):
    x, values = t.input([*t.shape()[:3], t.randint(1, 50)])
    (weight, w), (bias, b) = t.optional(x.shape[-1:]), t.optional(x.shape[-1:])
    wanted = F.layer_norm(values, x.shape[-1:], w, b, 0.1)
    scale = 8 * (1 if w is None else 1 + w.abs())
    t.run(ops.layer_norm, wanted, x, weight=weight, bias=bias, epsilon=0.1, scale=scale)


@case("attention")
def _(t):
    batch, groups, group = t.shape()[:2], t.randint(1, 2), t.randint(1, 3)
    batch = [min(size, 3) for size in batch]
    queries, keys, depth, width = t.randint(1, 24), t.randint(1, 90), t.randint(1, 40), 9
    query, q = t.input([*batch, groups * group, queries, depth])
    key, k = t.input([*batch, groups, keys, depth])
    value, v = t.input([*batch, groups, keys, width])
    mask, bias = t.optional(t.broadcastable([*batch, groups * group, queries, keys]))
    causal = t.choice([None, "from_start"])
    bias = torch.zeros(queries, keys, dtype=torch.float64) + (0 if bias is None else bias)
    if causal:
        bias = bias.masked_fill(torch.ones(queries, keys).triu(1).bool(), -math.inf)
    k, v = (x.repeat_interleave(group, -3) for x in (k, v))
    wanted = F.scaled_dot_product_attention(q, k, v, bias)
    # An error in a score changes its weight by as much, relatively.
    largest = (q.abs() @ k.abs().mT / math.sqrt(depth)).amax(-1, keepdim=True) + 8
    scale = F.scaled_dot_product_attention(q, k, v.abs(), bias) * largest
    t.run(ops.attention, wanted, query, key, value, mask=mask, causal=causal, scale=scale)


def q8_0(t, rows, length):
    """Blocks, and the numbers that they stand for. The first code of each block is 127."""
    shape = [*rows, length // 32]
    codes = torch.randint(-127, 128, [*shape, 32], generator=t.generator, dtype=torch.int8)
    codes[..., 0] = 127
    scales = (2.0 ** torch.randint(-9, -4, [*shape, 1], generator=t.generator)).half()
    blocks = torch.cat([scales.view(torch.uint8), codes.view(torch.uint8)], -1)
    return blocks.flatten(-2), (codes * scales.double()).flatten(-2)


QUANTIZED = ["f16", "bf16", "f32"]


@case("quantized_matmul", QUANTIZED)
def _(t):
    rows, length, experts = t.shape()[:2], 32 * t.randint(1, 5), t.choice([[], [3]])
    x, values = t.input([*rows, length])
    blocks, w = q8_0(t, [*experts, t.randint(1, 40)], length)
    chosen = None
    if experts:
        chosen, numbers = t.place(torch.randint(0, 3, rows, generator=t.generator), "i32")
        w = w[numbers.long()]
    wanted, scale = ((a @ b[..., None])[..., 0] for a, b in ((w, values), (w.abs(), values.abs())))
    weights = t.place(blocks, "u8")[0]
    t.run(ops.quantized_matmul, wanted, x, weights, "q8_0", experts=chosen, scale=scale)


@case("dequantize", QUANTIZED)
def _(t):
    blocks, numbers = q8_0(t, t.shape()[:3], 32 * t.randint(1, 3))
    t.run(ops.dequantize, numbers, t.place(blocks, "u8")[0], "q8_0")


@case("quantize", QUANTIZED)
def _(t):
    blocks, numbers = q8_0(t, t.shape()[:3], 32 * t.randint(1, 3))
    t.run(ops.quantize, blocks, t.place(numbers)[0], "q8_0", dtype="u8")


@case("rms_norm")
def _(t):
    x, values = t.input([*t.shape()[:3], t.randint(1, 50)])
    weight, w = t.optional(x.shape[-1:])
    wanted = F.rms_norm(values, x.shape[-1:], w, 0.1)
    t.run(ops.rms_norm, wanted, x, weight=weight, epsilon=0.1, scale=wanted.abs())


@case("softmax_cross_entropy")
def _(t):
    logits, values = t.input([t.randint(1, 20), t.randint(1, 70)])
    labels, right = t.indices(len(values), 0, values.shape[1])
    losses = F.cross_entropy(values.requires_grad_(), right, reduction="none")
    factor = t.choice([None, 0.5])
    (losses.mean() if factor is None else factor * losses.sum()).backward()
    loss, gradient = t.empty([len(values)]), t.choice([None, t.empty(logits.shape)])
    ops.softmax_cross_entropy(t.stream, loss, gradient, logits, labels, gradient_scale=factor)
    t.compare(loss, losses.detach(), 4)
    if gradient is not None:
        t.compare(gradient, values.grad, 1)


IMAGES = ["f16", "bf16", "f32"]


def pair(t, low, high):
    return t.randint(low, high), t.randint(low, high)


def convolution(name, t):
    groups, (r, s) = t.choice([1, 1, 2, 3]), pair(t, 1, 3)
    options = {"stride": pair(t, 1, 3), "padding": t.choice([1, pair(t, 0, 2)])}
    options.update(dilation=pair(t, 1, 2), groups=groups)
    c, k = t.choice([1, 3, 8, 9]), groups * t.choice([1, 2, 8])
    x, image = t.input([t.randint(1, 3), groups * c, *pair(t, 5, 12)])
    w, filters = t.input([k, c, r, s])
    product = F.conv2d(image, filters, **options)
    dy, slope = t.input(list(product.shape))
    if name == "conv2d":
        (bias, added), then = t.optional([k]), t.choice(list(ACTIVATIONS))
        wanted = ACTIVATIONS[then](F.conv2d(image, filters, added, **options))
        scale = F.conv2d(image.abs(), filters.abs(), **options) + t.rounded_once_more(product) + 4
        t.run(ops.conv2d, wanted, x, w, bias=bias, activation=then, scale=scale, **options)
    elif name == "conv2d_backward_input":
        gradient = functools.partial(torch.nn.grad.conv2d_input, image.shape, **options)
        scale = gradient(filters.abs(), slope.abs())
        t.run(ops.conv2d_backward_input, gradient(filters, slope), dy, w, scale=scale, **options)
    else:
        dw, dbias = t.empty(w.shape), t.choice([None, t.empty([k])])
        ops.conv2d_backward_weight(t.stream, dw, dbias, dy, x, **options)
        gradient = functools.partial(torch.nn.grad.conv2d_weight, **options)
        scale = gradient(image.abs(), w.shape, slope.abs())
        t.compare(dw, gradient(image, w.shape, slope), scale)
        if dbias is not None:
            t.compare(dbias, slope.sum((0, 2, 3)), slope.abs().sum((0, 2, 3)))


def pooling(name, t):
    window, stride = pair(t, 1, 4), t.choice([None, pair(t, 1, 3)])
    padding = tuple(t.randint(0, size // 2) for size in window)
    x, image = t.input([t.randint(1, 3), t.randint(1, 19), *pair(t, 4, 11)])
    pooled = getattr(F, name[:10])(image.requires_grad_(), window, stride, padding)
    dy, slope = t.input(list(pooled.shape))
    pooled.backward(slope)
    wanted, inputs = {
        "max_pool2d_backward": (image.grad, [dy, x]),
        "avg_pool2d_backward": (image.grad, [dy]),
    }.get(name, (pooled.detach(), [x]))
    options = {"window": window, "stride": stride, "padding": padding}
    t.run(getattr(ops, name), wanted, *inputs, scale=None if name == "max_pool2d" else 8, **options)


for name in ("conv2d", "conv2d_backward_input", "conv2d_backward_weight"):
    case(name, IMAGES)(functools.partial(convolution, name))
for name in ("max_pool2d", "max_pool2d_backward", "avg_pool2d", "avg_pool2d_backward"):
    case(name, IMAGES)(functools.partial(pooling, name))


FOLDED = ["f32", "i64", "f16", "u8", "f64"]


@case("map", FOLDED)
def _(t):
    shape = t.shape(least_rank=1)
    (a, x), (b, y) = t.input(t.broadcastable(shape)), t.input(t.broadcastable(shape))
    out, program = (
        t.empty(shape),
        backplane.program(lambda p, q, r: backplane.math.where(p < q, q, r)),
    )
    ops.map(t.stream, [out], [a, b, 7], program)
    t.compare(out, torch.where(x < y, y, 7).expand(shape))


@case("reduce", FOLDED)
def _(t):
    x, values = t.input(t.shape(least_rank=1, least_size=1))
    axis, kind = t.randrange(-values.ndim, values.ndim), t.choice(["sum", "argmin"])
    wanted = getattr(torch, kind)(-values.double() if t.dtype != "u8" else values.neg(), axis)
    out = t.empty(list(wanted.shape), "i64" if kind == "argmin" or t.dtype not in FLOATS else None)
    ops.reduce(t.stream, out, [x], kind, program=backplane.program(lambda a: -a), axes=axis)
    t.compare(out, wanted, values.abs().sum(axis) if out.dtype in FLOATS else None)


@case("scan", FOLDED)
def _(t):
    x, values = t.input(t.shape(least_rank=1))
    axis = t.randrange(values.ndim)
    scale = values.abs().cumsum(axis) if t.dtype in FLOATS else None
    t.run(ops.scan, values.cumsum(axis), x, "sum", axis=axis, scale=scale)


@case("sort", FOLDED)
def _(t):
    x, values = t.input(t.shape(least_rank=1))
    axis, descending = t.randrange(values.ndim), t.random() < 0.5
    kept = t.choice([values.shape[axis], t.randint(0, values.shape[axis])])
    both = values.sort(dim=axis, descending=descending, stable=True)
    wanted, order = (part.narrow(axis, 0, kept) for part in both)
    out, indices = t.empty(list(wanted.shape)), t.empty(list(wanted.shape), "i64")
    ops.sort(t.stream, out, indices, x, axis=axis, descending=descending)
    t.compare(out, wanted)
    t.compare(indices, order)


@case("scatter", FOLDED)
def _(t):
    shape = t.shape(least_rank=1, least_size=1)
    (out, old), axis = t.input(shape), t.randrange(len(shape))
    size, shape[axis] = shape[axis], t.randint(0, 9)
    x, values = t.input(shape)
    drawn = torch.randint(0, size, t.broadcastable(shape), generator=t.generator)
    indices, places = t.place(drawn, t.choice(["i32", "i64"]))
    ops.scatter(t.stream, out, indices, x, axis=axis, combine="max")
    t.compare(out, old.scatter_reduce(axis, places.long().expand(shape), values, "amax"))


@pytest.fixture(scope="module", params=["cpu", "six", "cuda", "opencl"])
def device(request, open_device):
    return open_device(request.param)


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_pytorch(device, name):
    body, dtypes = CASES[name]
    is_quick = device.id in ("cpu:0", "six:0") or (
        device.info.type == "CUDA" and not device.info.simulated
    )
    for number in range(120 if is_quick else 9):
        trial = Trial(f"{name} {number}")
        trial.stream, trial.dtype = device.stream(), dtypes[number % len(dtypes)]
        try:
            body(trial)
        except Exception as error:
            raise AssertionError(f"trial {number} of {name}, in {trial.dtype}") from error
    assert device.fallback_count == 0


def test_every_op_of_the_table_has_a_case():
    manual = (Path(__file__).parents[2] / "docs/ops.md").read_text()
    table = manual.split("## The ops")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == set(CASES)


def test_scalars_keep_their_kind(stream):
    whole, real = stream.empty((), "i64"), stream.empty(())
    for value in (2**63 - 1, np.int64(-(2**63) + 1)):
        ops.fill(stream, whole, value)
        assert stream.download(whole) == value
    for value in (np.float32(2.5), 2**70, True):
        ops.fill(stream, real, value)
        assert stream.download(real) == float(value)
    with pytest.raises(TypeError):
        ops.fill(stream, real, "1")


def test_a_query_tells_the_route_and_runs_nothing(open_device):
    device = open_device("toy")
    x, query = device.stream().empty(4), ops.Query(device)
    ops.add(query, x, x, x)
    assert query.route == "native"
    ops.exp(query, x, x)
    assert (query.route, device.fallback_count) == ("cpu_fallback", 0)
    assert query.reason


def test_a_route_can_be_asked_for_without_tensors(open_device):
    device, huge = open_device("toy"), ((2**20, 2**20), "f32")
    assert ops.route_of(device, "add", [None], [huge, huge]).route == "native"
    assert ops.route_of(device, "add", [None], [huge, (2**20, "f32")]).route == "dense_copies"
    answer = ops.route_of(device, "sum", [None], [device.stream().empty(4)], attributes={"axes": 0})
    assert answer.route == "cpu_fallback" and "sum" in answer.reason


def test_the_functions_made_from_the_definitions_refuse_wrong_types(stream):
    x = stream.empty((1, 1, 4, 4))
    for call in (
        lambda: ops.add(stream, x, x, None),
        lambda: ops.add(stream, x, x, "1"),
        lambda: ops.axpby(stream, x, x, x, 2),
        lambda: ops.axpby(stream, x, x, x, alpha=None),
        lambda: ops.max_pool2d(stream, x, x, window=(1, 1, 1)),
        lambda: ops.softmax(stream, x, x, axes=0),
    ):
        with pytest.raises(TypeError):
            call()
