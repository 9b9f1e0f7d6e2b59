"""Sharing memory with NumPy and PyTorch on the host."""

import ctypes
import threading
import weakref

import backplane
import numpy as np
import pytest
import torch
from backplane import ops


def test_numpy_and_pytorch_see_a_tensors_own_memory(stream):
    x = stream.empty((4, 6))
    ops.fill(stream, x, 1)
    view = x.slice(1, 1, 6, 2).transpose()
    array, tensor = np.from_dlpack(view), torch.from_dlpack(view)
    assert array.ctypes.data == tensor.data_ptr() and tensor.stride() == view.strides == (2, 6)
    array[0, 0], tensor[2, 3] = 5, 7
    assert stream.download(x)[[0, 3], [1, 5]].tolist() == [5, 7]
    assert not np.shares_memory(np.from_dlpack(view, copy=True), array)
    np.testing.assert_array_equal(np.from_dlpack(view, copy=True), array)
    del x, view
    ops.fill(stream, stream.empty((4, 6)), 0)
    assert array[0, 0] == 5


@pytest.mark.parametrize("library", [np, torch])
def test_ops_work_on_another_librarys_memory(stream, library):
    whole = library.arange(24, dtype=library.float32).reshape(4, 6)
    part, wanted = whole[1:, ::2].T, (whole[1:, ::2].T * 2).tolist()
    x = stream.from_dlpack(part)
    ops.add(stream, x, x, x)
    stream.synchronize()
    assert (x.shape, x.strides, x.read_only) == ((3, 3), (2, 6), False)
    assert part.tolist() == wanted and whole[0, 2] == 2


def test_every_dtype_and_odd_shapes_go_both_ways(stream):
    names = ["float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"]
    for dtype in (getattr(torch, name) for name in names):
        for shape in ((), (0, 3), (1, 2, 1)):
            tensor = torch.ones(shape, dtype=dtype)
            torch.testing.assert_close(torch.from_dlpack(stream.from_dlpack(tensor)), tensor)


def test_an_array_lives_until_its_work_has_ended_and_no_longer(stream, held):
    array, out = np.full(3, 4, np.float32), stream.empty(3)
    alive = weakref.ref(array)
    with held(stream):
        ops.sqrt(stream, out, stream.from_dlpack(array))
        del array
        assert alive() is not None
    stream.synchronize()
    assert alive() is None and stream.download(out).tolist() == [2, 2, 2]


def test_an_export_waits_for_the_streams_that_use_the_tensor_and_no_other(stream, held):
    x, writer, unrelated = stream.empty(3), stream.device.stream(1), stream.device.stream(2)
    with held(unrelated), held(writer) as gate:
        ops.fill(writer, x, 9)
        threading.Timer(0.1, gate.set).start()
        assert torch.from_dlpack(x).tolist() == [9, 9, 9]
        assert not unrelated.is_idle()


def test_an_export_raises_the_failure_of_the_tensors_work(stream):
    other = stream.device.stream(1)
    out, rows = other.empty(1), other.from_dlpack(np.array([5]))
    ops.gather_rows(other, out, other.from_dlpack(np.ones(2, np.float32)), rows)
    with pytest.raises(backplane.Error, match="out of range|outside"):
        np.from_dlpack(out)


def test_read_only_memory_stays_so(stream):
    array = np.ones((2, 2), np.float32)
    array.flags.writeable = False
    source = stream.from_dlpack(array.copy())
    constant = stream.constant(source)
    assert not np.asarray(source).flags.writeable
    for x in (stream.from_dlpack(array), constant):
        assert not np.from_dlpack(x.transpose()).flags.writeable
        for write, arguments in [
            (ops.fill, (stream, x.reshape(4), 0)),
            (stream.upload, (x, array)),
        ]:
            with pytest.raises(backplane.Error, match="read-only"):
                write(*arguments)
        with pytest.raises(BufferError, match="read-only"):
            x.__dlpack__()
        assert stream.download(x).sum() == 4


def test_what_cannot_be_shared_is_refused(stream, open_device):
    toy = open_device("toy").stream()
    x = toy.empty(2)
    toy.upload(x, np.array([1, 2], np.float32))
    for call, words in [
        (lambda: stream.from_dlpack(np.ones(3)[::-1]), "negative stride"),
        (lambda: stream.from_dlpack(np.ones(3, np.complex64)), "dtype"),
        (lambda: toy.from_dlpack(np.ones(3)), "use stream.upload"),
        (lambda: x.__dlpack__(), "no pointers"),
        (lambda: np.from_dlpack(x, device="cpu", copy=False), "by a copy"),
    ]:
        with pytest.raises(BufferError, match=words):
            call()
    with pytest.raises(backplane.Error, match="multiple of 4"):
        stream.from_dlpack(np.zeros(9, np.uint8)[1:].view(np.float32))
    with pytest.raises(TypeError, match="__dlpack__"):
        stream.from_dlpack([1.0])
    with pytest.raises(TypeError, match="stream.download"):
        np.asarray(x)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2]


def field(capsule, kind, offset):
    """A field of the DLManagedTensorVersioned in a capsule."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return kind.from_address(pointer(capsule, b"dltensor_versioned") + offset)


@pytest.mark.parametrize(
    ("offset", "words"), [(0, "DLPack 2, and not 1"), (40, r"claims .*\(1, 0\).* has .*\(2, 0\)")]
)
def test_a_capsule_of_another_version_or_device_is_refused(stream, offset, words):
    class Producer:
        def __dlpack__(self, **arguments):
            capsule = np.ones(3).__dlpack__(**arguments)
            field(capsule, ctypes.c_int32, offset).value = 2
            return capsule

        def __dlpack_device__(self):
            return 1, 0

    with pytest.raises(BufferError, match=words):
        stream.from_dlpack(Producer())


def test_a_copy_is_always_made_when_asked_for_and_is_marked(stream, open_device):
    def is_copied(source, **arguments):
        capsule = source.__dlpack__(max_version=(1, 0), **arguments)
        return bool(field(capsule, ctypes.c_uint64, 24).value & 2)

    pinned = stream.device.allocate_host((2, 3))
    np.from_dlpack(pinned)[:] = 4
    for source in (pinned, stream.from_dlpack(np.full((2, 3), 4.0))):
        copy = np.from_dlpack(source, copy=True)
        assert (copy == 4).all() and not np.shares_memory(copy, np.from_dlpack(source))
        assert is_copied(source, copy=True) and not is_copied(source)
        for handle in (-1, 0, 1):
            with pytest.raises(ValueError, match="stream=None"):
                source.__dlpack__(stream=handle)
    assert is_copied(open_device("toy").stream().empty(2), dl_device=(1, 0))


def test_more_than_eight_axes_are_refused(stream):
    deep = np.ones((1,) * 9, np.float32)
    for call in (lambda: stream.from_dlpack(deep), lambda: stream.empty(deep.shape)):
        with pytest.raises(backplane.Error, match="8"):
            call()


def test_a_producer_from_before_dlpack_1_works(stream):
    class Old:
        array = np.arange(3.0)

        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    assert stream.download(stream.from_dlpack(Old())).tolist() == [0, 1, 2]


def test_the_validator_takes_an_export_as_ordered_and_as_a_write(open_device):
    device = open_device("cpu", "validate = true")
    x, out = device.stream(1).empty(3), device.stream().empty(3)
    np.asarray(x)[:] = 2
    ops.neg(device.stream(), out, x)
    assert np.asarray(out).tolist() == [-2, -2, -2]
