"""Values at the edge of f32, on every device, beside PyTorch in f64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from backplane import ops


@pytest.fixture(params=["cpu", "opencl", "cuda"])
def stream(request, open_device):
    return open_device(request.param).stream()


# On CUDA the order of a product's sums is cuBLAS's, as it is for PyTorch.
where_backplane_orders_sums = pytest.mark.parametrize("stream", ["cpu", "opencl"], indirect=True)


def put(stream, values, dtype="f32"):
    values = np.asarray(values, np.float32 if dtype == "f32" else np.int64)
    tensor = stream.empty(values.shape, dtype)
    stream.upload(tensor, values)
    return tensor


def exact(values):
    return torch.tensor(np.asarray(values, np.float32), dtype=torch.float64)


@pytest.mark.parametrize("length", [2, 40, 5000])
def test_a_confident_row_keeps_its_small_logarithm_and_gradient(stream, length):
    row = np.full((1, length), -17.3 - np.log(length - 1))
    row[0, 0] = 0
    x, out, loss = put(stream, row), stream.empty(row.shape), stream.empty(1)
    wanted = F.log_softmax(exact(row), 1)
    ops.log_softmax(stream, out, x)
    np.testing.assert_allclose(stream.download(out), wanted, rtol=1e-5)
    ops.softmax_cross_entropy(stream, loss, out, x, put(stream, [0], "i64"))
    np.testing.assert_allclose(stream.download(loss), -wanted[:, 0], rtol=1e-5)
    np.testing.assert_allclose(stream.download(out)[0, 0], wanted[0, 0].expm1(), rtol=1e-5)


@pytest.mark.parametrize(("scale", "epsilon"), [(1e20, 1e-5), (1e38, 1e-5), (1e-25, 0)])
@pytest.mark.parametrize("length", [4, 3000])
def test_layer_norm_of_values_whose_squares_leave_f32(stream, length, scale, epsilon):
    rows = np.random.default_rng(1).uniform(-1, 3, (2, length)) * [[scale], [1]]
    out = stream.empty(rows.shape)
    ops.layer_norm(stream, out, put(stream, rows), epsilon=epsilon)
    wanted = F.layer_norm(exact(rows), [length], eps=epsilon)
    np.testing.assert_allclose(stream.download(out), wanted, atol=2e-6)


@where_backplane_orders_sums
def test_twenty_million_ones_add_up(stream):
    ones, out = stream.empty((1, 20_000_000)), stream.empty((1, 1))
    ops.fill(stream, ones, 1)
    ops.matmul(stream, out, ones, ones.transpose())
    assert stream.download(out) == 20_000_000
    ops.sum(stream, out, ones)
    assert stream.download(out) == 20_000_000


@where_backplane_orders_sums
@pytest.mark.parametrize(("rows", "depth"), [(1, 1 << 20), (3, 1 << 20), (20, 1 << 17)])
def test_a_deep_product_keeps_its_digits(stream, rows, depth):
    a = np.random.default_rng(1).uniform(0, 1, (rows, depth))
    x, out = put(stream, a), put(stream, np.ones((rows, rows)))
    ops.matmul(stream, out, x, x.transpose(), alpha=2, beta=1000)
    np.testing.assert_allclose(stream.download(out), 2 * exact(a) @ exact(a).T + 1000, rtol=2e-6)


def test_a_large_window_keeps_the_digits_of_its_average(stream):
    x, out = stream.empty((1, 1, 1000, 1000)), stream.empty((1, 1, 1, 1))
    ops.fill(stream, x, 0.1)
    ops.avg_pool2d(stream, out, x, window=1000)
    assert stream.download(out).item() == pytest.approx(0.1, rel=1e-6)


def test_a_long_row_sums_to_one(stream):
    x = stream.empty((1, 1 << 22))
    ops.random_uniform(stream, x)
    ops.softmax(stream, x, x)
    assert stream.download(x).sum(dtype=np.float64) == pytest.approx(1, abs=1e-5)
