"""The standard ops. Each takes a stream or a `Query`, its outputs, its inputs, and options."""

from ._core.ops import *  # noqa: F403
