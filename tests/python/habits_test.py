"""What a NumPy user types."""

import copy
import inspect
import pickle
import random

import backplane
import numpy as np
import pytest
import torch
from backplane import ops


def random_key(chance, shape):
    parts = []
    for size in shape:
        bound = [None, *range(-size - 2, size + 3)]
        part = slice(
            chance.choice(bound), chance.choice(bound), chance.choice([None, 1, 2, 3, 2**62])
        )
        parts.append(chance.randrange(-size, size) if size and chance.random() < 0.3 else part)
    start = chance.randint(0, len(parts))
    if chance.random() < 0.5:
        parts[start : chance.randint(start, len(parts))] = [...]
    else:
        del parts[start:]
    for _ in range(chance.randrange(3)):
        parts.insert(chance.randint(0, len(parts)), None)
    return parts[0] if len(parts) == 1 else tuple(parts)


@pytest.mark.parametrize("name", ["cpu", "toy"])
def test_indexing_agrees_with_numpy(open_device, name):
    stream, chance = open_device(name).stream(), random.Random(1)
    for _ in range(500):
        shape = [chance.randrange(6) for _ in range(chance.randrange(4))]
        expected = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        view = stream.asarray(expected)
        for _ in range(2):
            key = random_key(chance, expected.shape)
            view, expected = view[key].T, np.asarray(expected[key]).T
            np.testing.assert_array_equal(stream.download(view), expected, str(key), strict=True)


def test_an_index_gives_a_view_and_a_wrong_one_raises(stream):
    x = stream.asarray(np.zeros((2, 3)))
    ops.fill(stream, x[np.int64(-1), ::2], 1)
    assert [stream.download(row).tolist() for row in x] == [[0, 0, 0], [1, 0, 1]]
    assert stream.constant(x)[0].read_only
    for key in (2, -3, (0, 0, 0), (..., ...), 0.0, True, [0], x, "a", 2**70):
        with pytest.raises(IndexError):
            x[key]
    for key in (slice(None, None, -1), slice(None, None, 0)):
        with pytest.raises(ValueError, match="step"):
            x[key]
    for call in (len, iter):
        with pytest.raises(TypeError, match="rank 0"):
            call(x[0, 0])


def test_shapes_may_be_spelt_out(stream):
    x = stream.empty((2, 3, 4))
    assert len(x) == 2 and x.T.shape == (4, 3, 2)
    assert (
        x.reshape(2, -1).shape
        == x.reshape((2, -1)).shape
        == x.reshape(shape=[2, 12]).shape
        == (2, 12)
    )
    assert x.reshape(-1).shape == (24,) and x.permute(1, 2, 0).strides == (4, 1, 12)
    with pytest.raises(TypeError):
        x.reshape(2, 12.0)


def test_a_tensor_is_still_true_and_no_list_of_operands(stream):
    assert stream.empty(0) and stream.asarray(0)
    x = stream.empty((1, 2))
    with pytest.raises(TypeError):
        ops.map(stream, [x], x, backplane.program(lambda a: a))
    with pytest.raises(TypeError):
        ops.call(stream, "acme.fft", x, [x])


@pytest.mark.parametrize("name", ["cpu", "toy"])
def test_print_shows_the_values(open_device, name):
    device = open_device(name)
    stream, values = device.stream(1), np.array([[1.5, -2], [0, 4]], np.float32)
    for dtype in ("f32", "bf16"):
        x = stream.asarray(values, dtype).T
        assert repr(x) == f"<Tensor {dtype}[2, 2] on {name}:0>"
        assert str(x) == f"{values.T}\n{x!r}"
    assert "..." in str(stream.asarray(range(5000))) and device.fallback_count == 0
    shown = []
    stream.enqueue(lambda: shown.append(str(x)))
    stream.record_graph(lambda: shown.append(str(x)))
    stream.synchronize()
    assert shown == [repr(x)] * 2


def test_asarray_takes_what_numpy_does(stream, open_device):
    grid = np.arange(6, dtype=np.int16).reshape(2, 3)
    for data in ([[1, 2]], [0.5], [True], 3, [], grid.T[::-1], grid.astype(">f4"), torch.ones(2)):
        expected = np.asarray(data)
        expected = expected.astype(expected.dtype.newbyteorder("="))
        np.testing.assert_array_equal(stream.download(stream.asarray(data)), expected, strict=True)
    assert stream.download(stream.asarray([1.9], np.uint8)).tolist() == [1]
    half = stream.asarray(torch.tensor([1.5, 1 / 3], dtype=torch.bfloat16))
    assert half.dtype == "bf16" and str(half) == str(stream.asarray([1.5, 1 / 3], "bfloat16"))

    x = stream.asarray(grid)
    grid[:] = 0
    assert np.shares_memory(stream.asarray(x), x)
    toy = open_device("toy").stream()
    assert toy.download(toy.asarray(x.T, float)).tolist() == [[0, 3], [1, 4], [2, 5]]
    for data, error in (([1j], backplane.Error), (["a"], backplane.Error), ([[1], []], ValueError)):
        with pytest.raises(error):
            stream.asarray(data)
    with pytest.raises(OverflowError):
        stream.asarray([300], "u8")


def test_dtypes_may_be_numpys(stream):
    for (
        name
    ) in "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split():  # noqa: SIM905
        for given in (name, np.dtype(name), np.dtype(name).type):
            assert stream.download(stream.empty(1, given)).dtype == name
    assert stream.empty(1, "i8").dtype == stream.device.allocate_host(1, np.int8).dtype == "i8"
    cast = backplane.program(lambda a: backplane.math.astype(a, np.int16))
    assert ops.map(stream, None, [1.5], cast).dtype == "i16"
    for wrong in ("f4", "complex64", np.complex64):
        with pytest.raises(backplane.Error, match="is no dtype"):
            stream.empty(1, wrong)
    for wrong in (None, 3):
        with pytest.raises(TypeError):
            stream.empty(1, wrong)


def test_none_makes_the_output(stream):
    a = np.random.default_rng(1).normal(size=(2, 3, 32)).astype(np.float32)
    x, image = stream.asarray(a), stream.asarray(a[None])
    counts, labels = stream.asarray([100, 100], "i8"), stream.asarray([1, 0, 2])
    both = backplane.program(lambda a, b: (a > b, a * b))
    blocks = ops.quantize(stream, None, x, "q8_0")
    for made, expected in [
        (ops.add(stream, None, x, x[0, 0]), a + a[0, 0]),
        (ops.copy(stream, None, x.T), a.T),
        (ops.matmul(stream, None, x, x[0].T, activation="relu"), np.maximum(a @ a[0].T, 0)),
        (ops.argmax(stream, None, x, axis=1), a.argmax(1)),
        (ops.max_pool2d(stream, None, image, window=(3, 32)), a.max((1, 2)).reshape(1, 2, 1, 1)),
        (ops.gather_rows(stream, None, x[0], labels), a[0][[1, 0, 2]]),
        (ops.scan(stream, None, counts, "sum"), np.array([100, 200])),
        (ops.reduce(stream, None, [counts], "sum"), np.array(200)),
        (ops.reduce(stream, None, [x], "argmin", axis=-1), a.argmin(-1)),
        *zip(ops.sort(stream, None, None, x), (np.sort(a), np.argsort(a)), strict=True),
        *zip(ops.map(stream, None, [x, 0.5], both), (a > 0.5, a / 2), strict=True),
        (ops.map(stream, [stream.empty(3, bool), None], [3, 2], both), np.full(3, 6)),
    ]:
        np.testing.assert_allclose(stream.download(made), expected, 1e-5, 1e-5, strict=True)
    np.testing.assert_allclose(ops.dequantize(stream, None, blocks, "q8_0"), a, atol=0.02)
    assert ops.softmax_cross_entropy(stream, None, None, x[0], labels).shape == (3,)
    assert ops.neg(stream, x, x) is None
    with pytest.raises(backplane.Error, match="do not tell the shape of dx"):
        ops.avg_pool2d_backward(stream, None, image)
    with pytest.raises(TypeError, match="route_of"):
        ops.neg(ops.Query(stream.device), None, x)


def test_numbers_are_operands_of_the_tensors_dtype(stream):
    x, large = stream.asarray([1, 4], "f16"), stream.asarray([2**62])
    for made, expected in [
        (ops.sub(stream, None, 1, x), np.float16([0, -3])),
        (ops.max(stream, None, x, 2.5), np.float16([2.5, 4])),
        (ops.add(stream, None, large, 1), np.array([2**62 + 1])),
        (ops.matmul(stream, None, x, x, bias=np.float32(3)), np.float16(20)),
    ]:
        np.testing.assert_array_equal(stream.download(made), expected, strict=True)
    graph = stream.record_graph(lambda: ops.mul(stream, x, x, 2))
    graph.replay()
    graph.replay()
    ops.scatter(stream, x, 0, 7)
    assert stream.download(x).tolist() == [7, 16]
    with pytest.raises(backplane.Error, match="i64 cannot hold 0.5"):
        ops.mul(stream, None, large, 0.5)


def test_reductions_take_axis(stream):
    a = np.arange(24.0).reshape(2, 3, 4)
    x = stream.asarray(a)
    for name in ("sum", "mean", "max", "min"):
        for options in ({}, {"axis": None}, {"axis": -1}, {"axis": (0, 2)}):
            for keepdims in (False, True):
                made = getattr(ops, name)(stream, None, x, keepdims=keepdims, **options)
                expected = getattr(a, name)(keepdims=keepdims, **options)
                np.testing.assert_array_equal(stream.download(made), expected, strict=True)
    assert ops.max(stream, None, x=x, axes=0).shape == (3, 4)
    for call, error in [
        (lambda: ops.sum(stream, None, x, axis=0, axes=1), TypeError),
        (lambda: ops.max(stream, None, x, x, axis=0), TypeError),
        (lambda: ops.sum(stream, None, x, axis=()), ValueError),
    ]:
        with pytest.raises(error):
            call()


def test_open_takes_options(tmp_path, built):
    device = backplane.open("cpu", threads=1, seed=5, memory_limit=1 << 20)
    assert (device.option.options["threads"], device.seed) == ("1", 5)
    assert backplane.open(device.option, seed=6).option.memory_limit == 1 << 20
    file = tmp_path / "app.toml"
    file.write_text(
        f"plugins.paths = ['{built('tests/plugins')}']\n"
        "[profile.p]\ndevice = 'toy'\nop_fallback = 'error'"
    )
    stream = backplane.open(config=file, profile="p", seed=1).stream()
    with pytest.raises(backplane.Error, match="op_fallback"):
        ops.exp(stream, None, stream.empty(1))
    for selector, options, words in [
        ("cpu", {"thread": 1}, "threads"),
        ("no,ne", {"seed": 1}, "no"),
    ]:
        with pytest.raises(backplane.Error, match=words):
            backplane.open(selector, **options)


def test_ops_have_signatures_and_docstrings():
    for name in set(ops.__all__) - {"Query", "Routing"}:
        function = getattr(ops, name)
        assert function.__name__ == name and len(function.__doc__) > 8
        assert next(iter(inspect.signature(function).parameters)) in ("stream", "device")
    parameters = inspect.signature(ops.matmul).parameters
    assert " ".join(parameters) == "stream out a b bias alpha beta activation"
    assert parameters["beta"].default == 0 and "'gelu_tanh'" in ops.matmul.__doc__


def test_plain_values_pickle_and_copy(stream):
    device = stream.device
    option = backplane.DeviceOption("cuda", 1, seed=2**64 - 1, options={"tensor_cores": True})
    values = [
        option,
        backplane.DeviceOption(),
        device.info,
        device.memory_info(),
        device.memory_stats(),
    ]
    values += [backplane.explain("nope,cpu"), backplane.Registry().backend("cpu")]
    values.append(ops.route_of(device, "neg", [None], [(3, np.int8)]))
    for value in values:
        fields = [name for name in dir(value) if isinstance(getattr(type(value), name), property)]
        twins = [pickle.loads(pickle.dumps(value, n)) for n in range(pickle.HIGHEST_PROTOCOL + 1)]
        for twin in (*twins, copy.copy(value), copy.deepcopy(value)):
            assert twin == value and hash(twin) == hash(value) and fields
            assert [getattr(twin, name) for name in fields] == [
                getattr(value, name) for name in fields
            ]
    assert values[0] != values[1]
    program = backplane.program(lambda a: a)
    assert copy.deepcopy(program) == program
    assert backplane.open("cpu", config=copy.copy(backplane.Config.parse("seed = 3"))).seed == 3
