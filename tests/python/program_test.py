"""Programs from Python, and seeded random ones beside NumPy on every backend."""

import functools
import operator
import random
from typing import NamedTuple

import backplane
import numpy as np
import pytest
import torch
from backplane import math, ops

INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
FLOATS = ["f16", "f32", "f64"]
NUMPY = {name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in INTEGERS + FLOATS}
NUMPY["bool"] = np.dtype(bool)
NAMES = {dtype: name for name, dtype in NUMPY.items()}


def upload(stream, array):
    tensor = stream.empty(array.shape, NAMES[array.dtype])
    stream.upload(tensor, array)
    return tensor


def promoted(a, b):
    """PyTorch's rule, and NumPy's for the unsigned dtypes that PyTorch does not promote."""
    if a in INTEGERS and b in INTEGERS:
        return NAMES[np.promote_types(NUMPY[a], NUMPY[b])]
    first, second = (torch.from_numpy(np.zeros(1, NUMPY[name])).dtype for name in (a, b))
    if "bool" in (a, b):
        return a if b == "bool" else b
    return NAMES[torch.zeros(1, dtype=torch.promote_types(first, second)).numpy().dtype]


def cast(array, name):
    if name == "f16":
        return array.astype(np.float32).astype(np.float16)
    if name not in INTEGERS or array.dtype.kind != "f":
        return array.astype(NUMPY[name])
    limits = np.iinfo(NUMPY[name])
    wide = np.nan_to_num(array.astype(np.longdouble))
    return wide.clip(np.longdouble(limits.min), np.longdouble(limits.max)).astype(NUMPY[name])


def held(array, name):
    """An f16 is computed in f32."""
    return cast(array, "f32" if name == "f16" else name)


class Node(NamedTuple):
    """A value as the program has it, and as NumPy computes it."""

    value: backplane.Value
    array: np.ndarray
    dtype: str


def pick_side(compare):
    return lambda a, b: np.where(compare(a, b) | (a != a), a, b)


def pair(name, reference=None):
    return getattr(math, name), reference or getattr(np, name)


# Only functions whose result is exact, or rounded correctly, so that all bits must agree.
ANY = [(operator.add, np.add), (operator.mul, np.multiply)]
ANY += [pair("minimum", pick_side(np.less)), pair("maximum", pick_side(np.greater))]
NUMBERS = [
    (operator.sub, np.subtract),
    (operator.floordiv, np.floor_divide),
    (operator.mod, np.mod),
]
BITS = [
    (f, f) for f in (operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift)
]
TESTS = [
    (f, f) for f in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
]
UNARY = [(abs, np.abs), (operator.neg, np.negative), pair("square")]
REAL = [pair(name) for name in ("sqrt", "floor", "ceil", "trunc", "round", "reciprocal")]


def grow(chance, nodes):
    """One more node, or None if the draw has no meaning."""
    a, b, c = (chance.choice(nodes[-6:] if chance.random() < 0.4 else nodes) for _ in range(3))
    kind = chance.randrange(7)
    if kind == 0:
        name = chance.choice(list(NUMPY))
        return Node(math.astype(a.value, name), held(cast(a.array, name), name), name)
    if kind == 1 and a.dtype != "bool":
        ours, theirs = chance.choice(UNARY + (REAL if a.dtype in FLOATS else []))
        return Node(ours(a.value), theirs(a.array), a.dtype)
    if kind == 2:
        number = chance.choice([chance.randint(1, 100), chance.uniform(-9, 9)])
        name = a.dtype
        if name not in FLOATS:
            name = "f32" if isinstance(number, float) else "i64" if name == "bool" else name
        ours, theirs = chance.choice(ANY[:2] + NUMBERS)
        array = theirs(held(a.array, name), held(np.array(number), name))
        return Node(ours(a.value, number), array, name)
    name = promoted(a.dtype, b.dtype)
    if name in FLOATS and a.dtype in INTEGERS and b.dtype in INTEGERS:
        return None
    x, y = held(a.array, name), held(b.array, name)
    if kind == 3:
        ours, theirs = chance.choice(TESTS)
        return Node(ours(a.value, b.value), theirs(x, y), "bool")
    if kind == 4:
        return Node(math.where(c.value, a.value, b.value), np.where(c.array != 0, x, y), name)
    choices = ANY + (NUMBERS if name != "bool" else [])
    choices += BITS if name in INTEGERS else [(operator.truediv, np.divide)] * (name in FLOATS)
    ours, theirs = chance.choice(choices)
    return Node(ours(a.value, b.value), theirs(x, y), name)


def random_array(chance, shape, name):
    generator = np.random.default_rng(chance.getrandbits(32))
    any_bits = generator.integers(0, 256, (*shape, NUMPY[name].itemsize), np.uint8)
    wild = any_bits[..., 0] > 127 if name == "bool" else any_bits.view(NUMPY[name])[..., 0]
    tame = (generator.integers(-40, 40, shape) / (4 if name in FLOATS else 1)).astype(np.float32)
    return np.where(generator.random(shape) < 0.3, wild, cast(tame, name))


def check_random_program(stream, seed):
    chance = random.Random(seed)
    shape = [chance.randint(1, 5), chance.choice([3, 70, 300])]
    names = chance.choices(list(NUMPY), k=6)
    shapes = [[size if chance.random() < 0.8 else 1 for size in shape] for _ in names]
    arrays = [random_array(chance, *drawn) for drawn in zip(shapes, names, strict=True)]
    nodes = []

    def function(*values):
        for value, array, name in zip(values, arrays, names, strict=True):
            nodes.append(Node(value, held(array, name), name))
        nodes.append(Node(math.index(1), np.arange(shape[1]), "i64"))
        while len(nodes) < 60:
            nodes.extend(filter(None, [grow(chance, nodes)]))
        return [node.value for node in nodes[-26:]]

    program = backplane.Program(function, len(arrays))
    outputs = [stream.empty(shape[::-1], node.dtype).transpose() for node in nodes[-26:]]
    outputs[::2] = [stream.empty(shape, node.dtype) for node in nodes[-26::2]]
    ops.map(stream, outputs, [upload(stream, array) for array in arrays], program)
    for number, (output, node) in enumerate(zip(outputs, nodes[-26:], strict=True)):
        got = stream.download(output)
        wanted = np.broadcast_to(cast(node.array, node.dtype), shape)
        where = f"output {number} of program {seed}"
        np.testing.assert_array_equal(got, wanted, where, strict=True)
        assert np.array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0])), where


@pytest.mark.parametrize(("name", "count"), [("cpu", 300), ("six", 50), ("opencl", 8), ("cuda", 8)])
def test_random_programs_give_numpys_bits_on_every_backend(open_device, name, count):
    device = open_device(name)
    with np.errstate(all="ignore"):
        for seed in range(count):
            check_random_program(device.stream(), seed)
    assert device.fallback_count == 0


def test_math_has_the_real_element_wise_functions_of_the_array_api():
    standard = """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift
        bitwise_invert bitwise_or bitwise_right_shift bitwise_xor ceil clip copysign cos cosh divide
        equal exp expm1 floor floor_divide greater greater_equal hypot isfinite isinf isnan less
        less_equal log log1p log2 log10 logaddexp logical_and logical_not logical_or logical_xor
        maximum minimum multiply negative nextafter not_equal positive pow reciprocal remainder
        round sign signbit sin sinh square sqrt subtract tan tanh trunc where astype"""
    assert [name for name in standard.split() if not hasattr(math, name)] == []


def test_a_number_keeps_its_kind(stream):
    flags, out = upload(stream, np.array([True, False])), stream.empty(2, "f32")
    twice = backplane.program(lambda a, b: a + b + b)
    for number, wanted in [
        (True, [1, 1]),
        (np.True_, [1, 1]),
        (1, [3, 2]),
        (np.int8(1), [3, 2]),
        (np.float32(0.25), [1.5, 0.5]),
    ]:
        ops.map(stream, [out], [flags, number], twice)
        assert stream.download(out).tolist() == wanted
    ops.map(stream, [out], [flags], backplane.program(lambda a: np.float64(2) * a - 2**a))
    assert stream.download(out).tolist() == [0, -1]


def test_tracing_follows_pythons_habits():
    def scaled(x, by=2):
        return x * by

    assert backplane.program(scaled) == backplane.program(lambda y: y * 2)
    assert backplane.program(functools.partial(scaled, by=3)) != backplane.program(scaled)
    assert len({backplane.program(scaled), backplane.program(scaled)}) == 1
    for function, message in [
        (lambda x: x if x > 0 else 0, "math.where"),
        (lambda x: max(x, 0), "no truth"),
        (lambda x: 0 < x < 1, "no truth"),
        (lambda x: None, "returns a Value"),
        (lambda x: list(x), "not iterable"),
        (lambda x: x + "1", "unsupported operand"),
        (lambda *x: x, "count"),
    ]:
        with pytest.raises(TypeError, match=message):
            backplane.program(function)
    with pytest.raises(ZeroDivisionError):
        backplane.program(lambda x: x + 1 / 0)


def test_wrong_calls_are_refused(stream):
    x, same = stream.empty(3), backplane.program(lambda a: a)
    with pytest.raises(TypeError):
        ops.map(stream, [x], [None], same)
    with pytest.raises(TypeError):
        ops.map(stream, [x], [x], lambda a: a)
    with pytest.raises(backplane.Error, match="read-only"):
        ops.map(stream, [stream.constant(x)], [1], same)
    with pytest.raises(backplane.Error, match="sum, prod"):
        ops.reduce(stream, x, [x], "mean")
    with pytest.raises(backplane.Error, match="offset needs a seed"):
        ops.random_normal(stream, x, offset=1)
    with pytest.raises(backplane.Error, match="seed must be an integer"):
        ops.random_normal(stream, x, seed=-1)


def test_an_index_out_of_range_names_the_op(stream):
    x = upload(stream, np.arange(3, dtype=np.float32))
    ops.map(stream, [stream.empty(3)], [x], backplane.program(lambda t: t[math.index(0) + 1]))
    with pytest.raises(backplane.Error, match="map: the index 3 is out of range for a size of 3"):
        stream.synchronize()


def test_the_random_state_can_be_read_and_restored(stream):
    x, y = stream.empty(5), stream.empty(5)
    ops.random_uniform(stream, x)
    seed, offset = state = stream.device.random_state
    ops.random_normal(stream, x)
    ops.random_normal(stream, y, seed=seed, offset=offset)
    assert stream.download(x).tolist() == stream.download(y).tolist()
    stream.device.random_state = state
    ops.random_normal(stream, y)
    assert stream.download(x).tolist() == stream.download(y).tolist()
