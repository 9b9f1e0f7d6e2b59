"""`torch.backplane`: what `torch.cuda` is to CUDA."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import accelerator

_own = torch.ops.torch_backplane
# Without this, checkpointing would not restore the random state.
_initialized = True
DeviceLike = torch.device | str | int | None


def _index(device: DeviceLike) -> int:
    if isinstance(device, int):
        return device
    given = torch.device("backplane" if device is None else device)
    if given.type != "backplane":
        raise ValueError(f"expected a backplane device, but got {given}")
    return current_device() if given.index is None else given.index


def fallbacks() -> dict[str, int]:
    """How often each op has run on PyTorch's CPU, for want of a kernel."""
    return dict(_own.fallbacks())


def reset_fallbacks() -> None:
    _own.reset_fallbacks()


def plugin_fallbacks(device: DeviceLike = None) -> int:
    """How many calls the device's plugin has left to Backplane's CPU plugin."""
    return int(_own.plugin_fallbacks(_index(device)))


# Devices. Each is opened at its first use.


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def init() -> None:
    get_device_name()


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return int(_own.device_count())


def current_device() -> int:
    return accelerator.current_device_index()


def set_device(device: DeviceLike) -> None:
    accelerator.set_device_index(_index(device))


class device(accelerator.device_index):
    """Makes a device the current one, for the length of a `with` block."""

    def __init__(self, device: DeviceLike) -> None:
        super().__init__(_index(device))


def get_device_name(device: DeviceLike = None) -> str:
    return str(_own.device_name(_index(device)))


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported() -> bool:
    return True


# Streams and events.


class Stream(torch.Stream):
    def __new__(cls, device: DeviceLike = None, priority: int = 0, **ids: int) -> "Stream":
        if ids:
            return super().__new__(cls, **ids)
        return super().__new__(cls, torch.device("backplane", _index(device)), priority=priority)


def Event(enable_timing: bool = False, blocking: bool = False) -> torch.Event:
    """It is no class, since PyTorch's streams take no subclass of `torch.Event`."""
    return torch.Event("backplane", enable_timing=enable_timing, blocking=blocking)


def current_stream(device: DeviceLike = None) -> torch.Stream:
    return accelerator.current_stream(_index(device))


def default_stream(device: DeviceLike = None) -> torch.Stream:
    now = current_stream(device)
    return Stream(stream_id=0, device_index=now.device_index, device_type=now.device_type)


def set_stream(stream: torch.Stream) -> None:
    accelerator.set_stream(stream)


@contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    """Makes a stream the current one, for the length of a `with` block."""
    with stream or current_stream():
        yield


def synchronize(device: DeviceLike = None) -> None:
    accelerator.synchronize(_index(device))


# Random numbers.


def _generator(device: DeviceLike) -> torch.Generator:
    generator: torch.Generator = _own.generator(_index(device))
    return generator


def manual_seed(seed: int) -> None:
    _generator(None).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for index in range(device_count()):
        _generator(index).manual_seed(int(seed))


def seed() -> None:
    _generator(None).seed()


def seed_all() -> None:
    manual_seed_all(_generator(0).seed())


def initial_seed() -> int:
    return _generator(None).initial_seed()


def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    return _generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    _generator(device).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


# Memory, in bytes.


def memory_stats(device: DeviceLike = None) -> dict[str, Any]:
    return accelerator.memory_stats(_index(device))


def memory_allocated(device: DeviceLike = None) -> int:
    return accelerator.memory_allocated(_index(device))


def max_memory_allocated(device: DeviceLike = None) -> int:
    return accelerator.max_memory_allocated(_index(device))


def memory_reserved(device: DeviceLike = None) -> int:
    return accelerator.memory_reserved(_index(device))


def max_memory_reserved(device: DeviceLike = None) -> int:
    """Since the device was opened: `reset_peak_memory_stats` leaves it as it is."""
    return accelerator.max_memory_reserved(_index(device))


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    accelerator.reset_peak_memory_stats(_index(device))


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """What is free, and the total."""
    free, total = _own.memory_info(_index(device))
    return free, total


def empty_cache() -> None:
    accelerator.empty_cache()
