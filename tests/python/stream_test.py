"""Tensors, transfers, events, host tasks, arenas and graphs."""

import gc
import json
import os
import threading
import tracemalloc

import backplane
import numpy as np
import pytest
import torch
from backplane import ops

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def raises(code, words):
    return pytest.raises(backplane.Error, match=words, check=lambda error: error.code == code)


def test_views_follow_numpys(stream):
    values = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    x = stream.empty(values.shape, "i32")
    stream.upload(x, values)
    assert (x.shape, x.strides, x.dtype, x.count) == ((2, 3, 4), (12, 4, 1), "i32", 24)
    assert repr(x) == "<Tensor i32[2, 3, 4] on cpu:0>"
    for view, wanted in [
        (x.slice(2, 1, 4, 2), values[:, :, 1::2]),
        (x.transpose(), values.swapaxes(-2, -1)),
        (x.permute((2, 0, 1)), values.transpose(2, 0, 1)),
        (x.reshape(-1), values.ravel()),
        (x.broadcast((2, 2, 3, 4)), np.stack([values] * 2)),
    ]:
        np.testing.assert_array_equal(stream.download(view), wanted, strict=True)


@pytest.mark.parametrize("name", ["cpu", "toy", "cuda"])
def test_any_host_layout_and_dtype_makes_the_round_trip(open_device, name):
    stream = open_device(name).stream()
    for dtype in ("f16", "f32", "f64", "i8", "u8", "i32", "i64", "bool"):
        code = "?" if dtype == "bool" else f"{dtype[0]}{int(dtype[1:]) // 8}"
        whole = np.arange(24).reshape(4, 6).astype(code)
        frozen = np.broadcast_to(whole[0], (4, 6))
        for values in (whole, whole.T, whole[::-1, ::2], frozen, whole[:0], whole[1, 1, ...]):
            x = stream.empty(values.shape, dtype)
            stream.upload(x, values)
            np.testing.assert_array_equal(stream.download(x), values, strict=True)


def test_wrong_arguments_get_clear_errors(stream):
    x = stream.empty((2, 3))
    for call, words in [
        (lambda: stream.empty(2, "float"), "'float' is no dtype; use f16, bf16"),
        (lambda: stream.empty((2, -1)), "negative"),
        (lambda: stream.empty((1,) * 9), "rank"),
        (lambda: stream.device.allocate_host((2**40, 2**40)), "64 bits"),
        (lambda: stream.device.allocate_host(-1), "negative"),
        (lambda: stream.upload(x, MATRIX.astype(float)), r"f64\[2, 3\] into f32\[2, 3\]"),
        (lambda: stream.upload(x, MATRIX.T), r"f32\[3, 2\] into"),
        (lambda: stream.download(stream.device.allocate_host(6), x), r"into f32\[6\]"),
        (lambda: stream.copy(x.transpose(), stream.empty((3, 2))), "dense"),
        (lambda: ops.matmul(stream, x, x, x, activation="swish"), "is no activation"),
        (lambda: ops.matmul(stream, stream.empty((2, 3)), x, x), "matmul"),
        (lambda: backplane.set_log_level("loud"), "is no log level"),
    ]:
        with raises("invalid_argument", words):
            call()
    with raises("unsupported", "NumPy has no bf16"):
        stream.download(stream.empty(1, "bf16"))
    with raises("out_of_memory", "cpu:0"):
        stream.empty(2**55)
    # A copy of one of these would get the data, and the caller nothing.
    for target in (np.empty((3, 2), np.float32).T, np.broadcast_to(MATRIX, (2, 3)), [0.0] * 6):
        with pytest.raises(TypeError, match="writable, C-contiguous"):
            stream.download(target, x)
    for source in (MATRIX.astype(">f4"), MATRIX.tolist()):
        with pytest.raises(TypeError, match="byte order"):
            stream.upload(x, source)
    negated, one = torch.tensor([1 + 2j]).conj().imag, stream.empty(1)
    for call in (
        lambda a: stream.upload(one, a),
        lambda a: stream.download(a, one),
        stream.from_dlpack,
    ):
        with pytest.raises(BufferError, match="resolve_neg"):
            call(negated)
    with pytest.raises(TypeError):
        ops.add(None, x, x, x)


@pytest.mark.parametrize("name", ["cpu", "toy", "cuda"])
def test_pinned_transfers_are_asynchronous_and_allocate_nothing(open_device, held, name):
    device = open_device(name)
    stream, count = device.stream(), 1 << 18
    x, source, target = (
        stream.empty(count),
        device.allocate_host(count),
        device.allocate_host(count),
    )
    sent, received = np.asarray(source), np.asarray(target)
    received[:] = 0
    before = device.memory_stats().allocations
    with held(stream):
        tracemalloc.start()
        stream.upload(x, source)
        stream.download(target, x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sent[:] = 7  # Only a transfer that has made no copy of its source sees this.
        assert not stream.is_idle() and not received.any()
    assert (np.asarray(target) == 7).all()
    assert device.memory_stats().allocations == before and peak < 1000


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_a_host_buffer_waits_for_its_own_transfers_alone(open_device, held, name):
    stream, seen = open_device(name).stream(), []
    x, host = stream.empty(1), stream.device.allocate_host(1)
    ops.fill(stream, x, 1)
    stream.download(host, x)
    with held(stream):
        assert np.asarray(host) == 1 and not stream.is_idle()
    ops.fill(stream, x, 2)
    stream.download(host, x)
    stream.enqueue(lambda: seen.append(np.asarray(host).item()))
    stream.synchronize()
    assert seen == [2]

    stream.enqueue(lambda: 1 / 0)
    stream.download(host, x)
    with raises("failed", "ZeroDivisionError"):
        np.asarray(host)
    graph = stream.record_graph(lambda: (ops.add(stream, x, x, x), stream.download(host, x)))
    for wanted in (4, 8):
        graph.replay()
        assert np.asarray(host) == wanted


def test_a_copy_crosses_backends(stream, open_device):
    other = open_device("toy").stream()
    here, there = stream.empty((2, 3)), other.empty((2, 3))
    stream.upload(here, MATRIX)
    other.copy(there, here)
    np.testing.assert_array_equal(other.download(there), MATRIX)


def test_events_order_streams_and_time_them(stream, held):
    other, order = stream.device.stream(1), []
    assert other == stream.device.stream(1) != stream and len({other, stream, other}) == 2
    start = stream.record(timing=True)
    with held(stream):
        stream.enqueue(lambda: order.append("first"))
        end = stream.record(timing=True)
        other.wait(end)
        other.enqueue(lambda: order.append("second"))
        assert not end.wait_for(0.06) and end.status == "pending"
    stream.device.synchronize()
    assert order == ["first", "second"] and end.wait_for(0) and end.status == "done"
    assert end.seconds_since(start) >= 0.06


def test_a_task_that_raises_fails_its_stream_once(stream, held):
    with held(stream):
        stream.enqueue(lambda: 1 / 0)
        event = stream.record()
    with raises("failed", "(?s)stream_test.py.*ZeroDivisionError"):
        stream.synchronize()
    assert event.status == "failed" and "ZeroDivisionError" in event.error
    stream.synchronize()
    stream.enqueue(stream.synchronize)
    with raises("failed", "cannot wait for its own stream"):
        stream.synchronize()


def test_any_text_of_a_tasks_exception_reaches_the_host(stream):
    def fail():
        raise ValueError(os.fsdecode(b"caf\xe9\0.bin"))

    stream.enqueue(fail)
    with raises("failed", r"ValueError: caf\\udce9\\0\.bin"):
        stream.synchronize()


def test_a_host_that_runs_far_ahead_of_a_python_task_does_not_deadlock(stream, held):
    x = stream.empty(1)
    ops.fill(stream, x, 0)
    one = stream.empty(1)
    ops.fill(stream, one, 1)
    with held(stream) as gate:
        threading.Timer(0.3, gate.set).start()
        for _ in range(40_000):
            ops.add(stream, x, x, one)
    assert stream.download(x) == 40_000


def test_an_arena_reverts(stream):
    arena = stream.device.arena("step")
    arena.empty(10)
    mark, used = arena.mark(), arena.used
    first = np.asarray(arena.empty((4, 4), "i32"))
    assert arena.reserved >= arena.used > used
    arena.revert(mark)
    assert arena.used == used and np.shares_memory(first, np.asarray(arena.empty(16, "i32")))
    arena.reset()
    with raises("invalid_argument", "stale"):
        arena.revert(mark)


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_a_graph_replays_ops_and_tasks(open_device, name):
    stream, calls = open_device(name).stream(), []
    x = stream.empty((2, 3))
    stream.upload(x, MATRIX)

    def step():
        ops.add(stream, x, x, x)
        stream.enqueue(lambda: calls.append(1))

    graph = stream.record_graph(step)
    with pytest.raises(ZeroDivisionError):
        stream.record_graph(lambda: 1 / 0)
    with raises("invalid_argument", "graph"):
        stream.record_graph(stream.synchronize)
    for _ in range(3):
        graph.replay()
    np.testing.assert_array_equal(stream.download(x), 8 * MATRIX)
    assert calls == [1, 1, 1]


def test_a_graph_in_a_cycle_is_collected_but_not_before_its_replay_has_ended(stream, held):
    calls = []

    class Model:
        def __init__(self):
            self.weights = stream.empty(1 << 20)
            inner = stream.record_graph(lambda: stream.enqueue(self.log))
            self.graph = stream.record_graph(inner.replay)

        def log(self):
            calls.append(self.weights.count)

    with held(stream):
        Model().graph.replay()
        gc.collect()
    stream.synchronize()
    stream.enqueue(int)  # The stream's thread lets go of a task after it has reported its end.
    stream.synchronize()
    gc.collect()
    assert calls == [1 << 20] and stream.device.memory_stats().live == 0


def test_a_range_reaches_the_trace_as_text(script, tmp_path):
    code = """
        stream = bp.open("cpu").stream()
        with bp.TraceRange(stream, 'a "step"'):
            bp.ops.fill(stream, stream.empty(4), 1)
    """
    script(code, BACKPLANE_TRACE="trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    assert {'a "step"', "fill"} <= {event.get("name") for event in events}
