"""Registers kernels that are written in Python, in terms of other ops."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._prims_common.wrappers import _maybe_resize_out, _safe_copy_out

Function = TypeVar("Function", bound=Callable[..., Any])
_library = torch.library.Library("aten", "IMPL")


def overload_named(name: str) -> Any:
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base), overload or "default")


def _other_forms(op: Any) -> list[Any]:
    """The op's `out=` and in-place forms."""

    def inputs(form: Any) -> list[str]:
        return [str(argument.type) for argument in form._schema.arguments if not argument.is_out]

    base = op._schema.name.removeprefix("aten::")
    packets = [op.overloadpacket, getattr(torch.ops.aten, f"{base}_", None)]
    forms = (getattr(packet, name) for packet in packets if packet for name in packet.overloads())
    return [f for f in forms if f is not op and f._schema.is_mutable and inputs(f) == inputs(op)]


def _writing_form(form: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    names = [argument.name for argument in form._schema.arguments if argument.is_out]

    def write(*arguments: Any, **options: Any) -> Any:
        outs = [options.pop(name) for name in names] or arguments[:1]
        results = function(*arguments, **options)
        for out, result in zip(outs, results if len(outs) > 1 else [results], strict=True):
            if names:
                _maybe_resize_out(out, result.shape)
            torch._check(out.shape == result.shape, lambda: f"{form}: the shapes differ")
            _safe_copy_out(copy_from=result, copy_to=out)
        return tuple(outs) if len(outs) > 1 else outs[0]

    return write


def kernel(*names: str, differentiates: bool = False) -> Callable[[Function], Function]:
    """Makes a function the kernel of those ops, such as "roll" or "var.correction", in all forms.

    With `differentiates`, autograd follows the function's own ops, so it needs no gradient.
    """

    def register(function: Function) -> Function:
        for op in map(overload_named, names):
            _library.impl(op, function, "PrivateUse1")
            if differentiates:
                _library.impl(op, function, "AutogradPrivateUse1")
            for form in [] if op._schema.is_mutable else _other_forms(op):
                if torch._C._dispatch_has_kernel(form.name()):
                    _library.impl(form, _writing_form(form, function), "PrivateUse1")
        return function

    return register
