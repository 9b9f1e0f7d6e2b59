"""One interface to CPUs, GPUs and accelerators, through plugins."""

from . import math, ops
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
    Program,
    Stream,
    Tensor,
    TraceRange,
    Value,
    set_log_level,
)
from ._core import version as _version
from ._error import Error
from ._folders import install_prefix
from ._program import program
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
    "Program",
    "Registry",
    "Stream",
    "Tensor",
    "TraceRange",
    "Value",
    "explain",
    "install_prefix",
    "math",
    "open",
    "ops",
    "program",
    "set_log_level",
]
