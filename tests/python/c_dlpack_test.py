"""The DLPack of <backplane/host.h>, beside NumPy's, through ctypes."""

import ctypes
import sys
from ctypes import byref, c_char_p, c_void_p, py_object, pythonapi

import backplane
import numpy as np
import pytest

library = ctypes.PyDLL(backplane.install_prefix() / "lib/libbackplane.so.1")
NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"
pointer_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
capsule_of = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", pythonapi)
)


class Exported:
    def __init__(self, stream, tensor):
        self.managed = c_void_p()
        assert library.bp_tensor_to_dlpack(stream, tensor, byref(self.managed), None) == 0

    def __dlpack__(self, **_):
        return capsule_of(self.managed, NAME, None)


@pytest.fixture
def opened():
    device, stream = c_void_p(), c_void_p()
    assert library.bp_open(b"cpu", None, byref(device), None) == 0
    assert library.bp_device_stream(device, 0, byref(stream), None) == 0
    yield device, stream
    library.bp_stream_release(stream)
    library.bp_device_release(device)


def imported(device, array):
    """The code, and the tensor."""
    capsule, tensor = array.__dlpack__(max_version=(1, 0)), c_void_p()
    managed = c_void_p(pointer_in(capsule, NAME))
    code = library.bp_tensor_from_dlpack(device, managed, byref(tensor), None)
    if code == 0:
        pythonapi.PyCapsule_SetName(py_object(capsule), USED)
    return code, tensor


@pytest.mark.parametrize("writeable", [True, False])
def test_an_array_goes_there_and_back_and_is_let_go(opened, writeable):
    device, stream = opened
    array = np.arange(12, dtype=np.int16).reshape(3, 4).T[1:]
    array.flags.writeable = writeable
    references = sys.getrefcount(array)
    code, tensor = imported(device, array)
    back = np.from_dlpack(Exported(stream, tensor))
    assert code == 0 and back.__array_interface__ == array.__array_interface__
    code = library.bp_upload(stream, tensor, bytes(18), ctypes.c_uint64(18), None)
    assert (code, array.any()) == ((0, False) if writeable else (2, True))
    library.bp_tensor_release(tensor)
    assert sys.getrefcount(array) == references + 1
    del back
    assert library.bp_device_trim(device, None) == 0
    assert sys.getrefcount(array) == references


def test_an_array_that_is_refused_stays_the_callers(opened):
    for array, code in ((np.ones(3)[::-1], 2), (np.ones(3, complex), 3)):
        references = sys.getrefcount(array)
        assert imported(opened[0], array)[0] == code
        assert sys.getrefcount(array) == references
