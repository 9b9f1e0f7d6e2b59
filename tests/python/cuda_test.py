"""DLPack's stream handshake on CUDA: with PyTorch on a GPU, and else on the stand-in, which runs a
stream's work only when something waits for it."""

import ctypes

import backplane
import numpy as np
import pytest
import torch
from backplane import ops

on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")


class Offered:
    """A producer that notes the consumer's stream, and may pass on another."""

    def __init__(self, tensor, **overrides):
        self.tensor, self.overrides = tensor, overrides
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, **arguments):
        self.stream = arguments["stream"]
        return self.tensor.__dlpack__(**{**arguments, **self.overrides})


@pytest.mark.parametrize("native", [None, 0, 1, 2])
def test_a_consumers_stream_waits_for_the_producers(open_device, native):
    producer, device = open_device("cuda").stream(1), open_device("cuda")
    consumer = device.stream(2) if native is None else device.wrap_stream(native)
    x = producer.empty(1 << 12)
    ops.fill(producer, x, 3)
    offered = Offered(x)
    shared = consumer.from_dlpack(offered)
    assert offered.stream > 2 if native is None else offered.stream == max(native, 1)
    assert x.__dlpack_device__() == (2, 0) and (consumer.download(shared) == 3).all()


def test_without_the_handshake_the_stand_in_shows_the_race(open_device):
    producer, consumer = open_device("cuda").stream(), open_device("cuda").stream()
    if not producer.device.info.simulated:
        pytest.skip("on hardware the race has no sure end")
    x = producer.empty(8)
    ops.fill(producer, x, 123)
    assert not (consumer.download(consumer.from_dlpack(Offered(x, stream=-1))) == 123).any()


def test_the_arrays_gpu_is_current_while_it_exports(built):
    if torch.cuda.is_available():
        pytest.skip("it takes the stand-in's second GPU")
    runtime = ctypes.CDLL(next(built("tests/cuda_standin").glob("libcudart.so.*")))
    settings = f'backend.cuda.library_path = "{built("tests/cuda_standin")}"'
    gpu = backplane.open("cuda:1", config=backplane.Config.parse(settings)).stream()
    current = ctypes.c_int(-1)

    class Watcher(Offered):
        def __dlpack__(self, **arguments):
            assert runtime.cudaGetDevice(ctypes.byref(current)) == 0
            return super().__dlpack__(**arguments)

    gpu.from_dlpack(Watcher(gpu.empty(2)))
    assert current.value == 1


def test_nvidias_wheels_are_found_in_an_environment_that_is_not_activated(script, built, tmp_path):
    if torch.cuda.is_available():
        pytest.skip("the stand-in plays the wheels")
    (tmp_path / "site/nvidia/cuda_runtime").mkdir(parents=True)
    (tmp_path / "site/nvidia/cuda_runtime/lib").symlink_to(built("tests/cuda_standin"))
    code = f"""
        import sys
        sys.path.insert(0, {str(tmp_path / "site")!r})
        print(bp.open("cuda").info.name)"""
    assert script(code).stdout == "SIMULATED GPU 0\n"


def test_wrong_streams_and_devices_are_refused(open_device, stream):
    gpu = open_device("cuda").stream()
    x = gpu.empty(2)
    ops.fill(gpu, x, 1)
    for handle in (0, -2):
        with pytest.raises(ValueError, match="CUDA stream"):
            x.__dlpack__(stream=handle)
    with pytest.raises(BufferError, match=r"device \(2, 0\)"):
        stream.from_dlpack(x)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 1]


def keep_busy(stream):
    a, out = stream.empty((4096, 4096)), stream.empty((4096, 4096))
    ops.fill(stream, a, 0)
    for _ in range(20):
        ops.matmul(stream, out, a, a)


@on_a_gpu
@pytest.mark.parametrize("on_default_stream", [True, False])
def test_pytorch_and_backplane_take_turns_with_no_wait_on_the_host(open_device, on_default_stream):
    stream = open_device("cuda").stream()
    with torch.cuda.stream(
        torch.cuda.default_stream() if on_default_stream else torch.cuda.Stream()
    ):
        # The first round loads kernels, which waits for the device.
        for value in (1, 2, 3):
            x = stream.empty(1 << 20)
            keep_busy(stream)
            ops.fill(stream, x, value)
            tensor = torch.from_dlpack(x)
            was_busy = not stream.is_idle()
            torch.cuda._sleep(100_000_000)
            tensor.mul_(10)
            back = stream.from_dlpack(tensor)
            was_busy = was_busy and not torch.cuda.current_stream().query()
            ops.neg(stream, back, back)
            assert (stream.download(x) == -10 * value).all()
    assert was_busy


@on_a_gpu
def test_memory_that_pytorch_still_reads_is_not_reused(open_device):
    stream = open_device("cuda").stream()
    for value in (1, 2, 3):
        x = stream.empty(1 << 20)
        ops.fill(stream, x, value)
        tensor = torch.from_dlpack(x)
        torch.cuda._sleep(100_000_000)
        total = tensor.sum()
        del x, tensor
        ops.fill(stream, stream.empty(1 << 20), 0)
        assert total.item() == value << 20


@on_a_gpu
def test_pytorchs_pinned_memory_is_host_memory():
    stream, tensor = backplane.open("cpu").stream(), torch.ones(3).pin_memory()
    assert stream.download(stream.from_dlpack(tensor)).tolist() == [1, 1, 1]
