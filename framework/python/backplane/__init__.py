"""One interface to CPUs, GPUs and accelerators, through plugins."""

from . import ops
from ._core import (
    Arena,
    BackendInfo,
    Config,
    Device,
    DeviceGroup,
    DeviceInfo,
    DeviceOption,
    Event,
    Explanation,
    Graph,
    HostBuffer,
    MemoryInfo,
    MemoryStats,
    Stream,
    Tensor,
    TraceRange,
    set_log_level,
)
from ._core import version as _version
from ._error import Error
from ._folders import install_prefix
from ._registry import Registry, explain, open

__version__ = _version()
__all__ = [
    "Arena",
    "BackendInfo",
    "Config",
    "Device",
    "DeviceGroup",
    "DeviceInfo",
    "DeviceOption",
    "Error",
    "Event",
    "Explanation",
    "Graph",
    "HostBuffer",
    "MemoryInfo",
    "MemoryStats",
    "Registry",
    "Stream",
    "Tensor",
    "TraceRange",
    "explain",
    "install_prefix",
    "open",
    "ops",
    "set_log_level",
]
