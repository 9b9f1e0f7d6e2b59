"""NumPy's `axis` and `keepdims`, for the ops that fold axes."""

from collections.abc import Sequence

from ._core import Stream, Tensor
from ._core.ops import Query, StandardOp

Axes = int | Sequence[int]


def folded_axes(axes: Axes, axis: Axes | None) -> Axes:
    """Empty means all."""
    if axis is None:
        return axes
    if not isinstance(axes, Sequence) or len(axes) > 0:
        raise TypeError("give axis or axes, not both")
    if isinstance(axis, Sequence) and len(axis) == 0:
        raise ValueError("axis is empty; to fold every axis, leave it out")
    return axis


def run_reduction(
    op: StandardOp,
    stream: Stream | Query,
    out: Tensor | None,
    x: Tensor,
    axes: Axes,
    axis: Axes | None,
    keepdims: bool,
) -> Tensor | None:
    axes = folded_axes(axes, axis)
    made = op.run(stream, out, x, axes)
    if made is None or not keepdims:
        return made
    named = {each % x.rank for each in (axes if isinstance(axes, Sequence) else [axes])}
    return made.reshape([1 if i in named or not named else n for i, n in enumerate(x.shape)])
