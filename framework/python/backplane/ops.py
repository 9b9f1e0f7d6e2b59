"""The ops. Each takes a stream or a `Query`, its outputs, its inputs, and then options by keyword.

With None for an output that it must write, an op makes a new tensor, and returns it.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, overload

from . import _standard_ops
from ._core import Device, Program, Stream, Tensor
from ._core import ops as _core
from ._core.ops import Query as Query
from ._core.ops import Routing as Routing
from ._reductions import Axes, folded_axes
from ._standard_ops import *  # noqa: F403

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_Operand = Tensor | float


class _Extreme(Protocol):
    @overload
    def __call__(self, stream: Stream | Query, out: Tensor, a: _Operand, b: _Operand) -> None: ...
    @overload
    def __call__(self, stream: Stream, out: None, a: _Operand, b: _Operand) -> Tensor: ...
    @overload
    def __call__(
        self,
        stream: Stream | Query,
        out: Tensor,
        x: Tensor,
        *,
        axes: Axes = (),
        axis: Axes | None = None,
        keepdims: bool = False,
    ) -> None: ...
    @overload
    def __call__(
        self,
        stream: Stream,
        out: None,
        x: Tensor,
        *,
        axes: Axes = (),
        axis: Axes | None = None,
        keepdims: bool = False,
    ) -> Tensor: ...


def _extreme(of_two: Callable[..., Any], along_axes: Callable[..., Any]) -> Any:
    """`max` and `min` each name two ops, which their number of inputs tells apart."""

    def op(
        stream: Stream | Query,
        out: Tensor | None,
        a: _Operand | None = None,
        b: _Operand | None = None,
        *,
        x: Tensor | None = None,
        axes: Axes = (),
        axis: Axes | None = None,
        keepdims: bool = False,
    ) -> Any:
        if b is None and (a is None or x is None):
            return along_axes(
                stream, out, a if x is None else x, axes=axes, axis=axis, keepdims=keepdims
            )
        if x is not None or axes != () or axis is not None or keepdims:
            raise TypeError(f"{op.__name__} takes two inputs, or else one with its axes")
        return of_two(stream, out, a, b)

    op.__name__ = op.__qualname__ = of_two.__name__
    op.__doc__ = f"{inspect.getdoc(of_two)}\n\nWith one input: {inspect.getdoc(along_axes)}"
    return op


max: _Extreme = _extreme(_standard_ops.max, _standard_ops.reduce_max)
min: _Extreme = _extreme(_standard_ops.min, _standard_ops.reduce_min)


@overload
def sort(
    stream: Stream,
    values: None,
    indices: None,
    x: Tensor,
    *,
    axis: int = -1,
    descending: bool = False,
) -> tuple[Tensor, Tensor]: ...
@overload
def sort(
    stream: Stream | Query,
    values: Tensor | None,
    indices: Tensor | None,
    x: Tensor,
    *,
    axis: int = -1,
    descending: bool = False,
) -> Any: ...
def sort(
    stream: Stream | Query,
    values: Tensor | None,
    indices: Tensor | None,
    x: Tensor,
    *,
    axis: int = -1,
    descending: bool = False,
) -> tuple[Tensor, Tensor] | None:
    """A stable sort along the axis. Shorter outputs get the first elements.

    None leaves one output out. If both are None, two new tensors are returned.
    """
    made = None
    if values is None and indices is None and isinstance(stream, Stream) and isinstance(x, Tensor):
        made = values, indices = stream.empty(x.shape, x.dtype), stream.empty(x.shape, "i64")
    _standard_ops.sort(stream, values, indices, x, axis=axis, descending=descending)
    return made


def map(
    stream: Stream | Query,
    outputs: Sequence[Tensor | None] | None,
    inputs: Sequence[_Operand],
    program: Program,
) -> Any:
    """Runs a program at each element. An input that is a number compiles nothing new.

    If `outputs` is None, or has None in it, the new tensor is returned, or a tuple of several. Each
    has the dtype of its result.
    """
    made = _core.run_map(stream, outputs, inputs, program)
    return tuple(made) if len(made) > 1 else made[0] if made else None


@overload
def reduce(
    stream: Stream | Query,
    out: Tensor,
    inputs: Sequence[_Operand],
    kind: str,
    *,
    program: Program | None = None,
    axes: Axes = (),
    axis: Axes | None = None,
    shape: Axes | None = None,
) -> None: ...
@overload
def reduce(
    stream: Stream,
    out: None,
    inputs: Sequence[_Operand],
    kind: str,
    *,
    program: Program | None = None,
    axes: Axes = (),
    axis: Axes | None = None,
    shape: Axes | None = None,
) -> Tensor: ...
def reduce(
    stream: Stream | Query,
    out: Tensor | None,
    inputs: Sequence[_Operand],
    kind: str,
    *,
    program: Program | None = None,
    axes: Axes = (),
    axis: Axes | None = None,
    shape: Axes | None = None,
) -> Tensor | None:
    """The sum, prod, min, max, argmin or argmax of a program's result over the axes, or all.

    out: if it is None, a new tensor is returned. A sum or a prod of integers then has 64 bits.
    program: without one, there is one input, which is folded.
    shape: what the program runs over, if that is not what the inputs broadcast to.
    """
    made = _core.run_reduce(stream, out, inputs, kind, program, folded_axes(axes, axis), shape)
    return made[0] if made else None


def call(
    stream: Stream | Query,
    name: str,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    *,
    scalars: Sequence[float] = (),
    attributes: Mapping[str, Axes] | None = None,
) -> None:
    """Runs a vendor's op, such as "acme.fft"."""
    _core.run_named(stream, name, outputs, inputs, scalars, attributes)


def route_of(
    device: Device,
    name: str,
    outputs: Sequence[Tensor | tuple[Axes, "DTypeLike"] | None],
    inputs: Sequence[Tensor | tuple[Axes, "DTypeLike"] | None],
    *,
    scalars: Sequence[float] = (),
    attributes: Mapping[str, Axes] | None = None,
) -> Routing:
    """Asks how an op would run. An operand is a tensor, a pair of a shape and a dtype, or None."""
    return _core.ask_route(device, name, outputs, inputs, scalars, attributes)


__all__ = ["Query", "Routing", "call", "map", "max", "min", "reduce", "route_of", "sort"]
__all__ += _standard_ops.__all__
