"""Traces a function into a program."""

import inspect
from collections.abc import Callable

from ._core import Program


def program(function: Callable[..., object]) -> Program:
    """Calls `function` once, with a `Value` for each positional parameter that has no default.

    It returns a value, or a tuple of them. Use `Program(function, count)` for one with `*args`.
    """
    parameters = inspect.signature(function).parameters.values()
    if any(each.kind == each.VAR_POSITIONAL for each in parameters):
        raise TypeError("a function with *args needs its count: use Program(function, count)")
    count = sum(
        each.kind < each.VAR_POSITIONAL and each.default is each.empty for each in parameters
    )
    return Program(function, count)
