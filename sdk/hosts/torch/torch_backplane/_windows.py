"""Pooling over one to three axes, as reductions over strided views of the windows."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._library import kernel

Sizes = Sequence[int]


def _each(sizes: Sizes | int, axes: int) -> list[int]:
    listed = [sizes] if isinstance(sizes, int) else list(sizes)
    return listed * axes if len(listed) == 1 else listed


def _checked_shape(op: Any, x: Tensor, *arguments: Any) -> torch.Size:
    """The shape of an op's result, after PyTorch's own checks."""
    result = op(torch.empty_like(x, device="meta"), *arguments)
    return torch.Size((result[0] if isinstance(result, tuple) else result).shape)


def _windows(
    x: Tensor, shape: Sizes, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, fill: Any
) -> Tensor:
    """A view of a padded `x` that has `shape`, and then an axis for each of a window's."""
    axes = len(size)
    borders: list[int] = []
    for i in range(-1, -axes - 1, -1):
        reach = (shape[i] - 1) * stride[i] + (size[i] - 1) * dilation[i] + 1
        borders += [padding[i], max(reach - padding[i] - x.size(i), 0)]
    x = F.pad(x, borders, value=fill) if any(borders) else x
    steps = x.stride()[-axes:]
    strides = [
        step * by for factors in (stride, dilation) for step, by in zip(steps, factors, strict=True)
    ]
    return x.as_strided([*shape, *size], [*x.stride()[:-axes], *strides])


def _lowest(dtype: torch.dtype) -> float:
    return -math.inf if dtype.is_floating_point else torch.iinfo(dtype).min


def _along(values: Tensor, axis: int) -> Tensor:
    """A vector, as it broadcasts along an axis that is counted from the end."""
    return values.view(-1, *[1] * (-axis - 1))


def max_pool(
    axes: int,
    x: Tensor,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes | int = 0,
    dilation: Sizes | int = 1,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    size, stride, padding, dilation = (
        _each(s, axes) for s in (size, stride or size, padding, dilation)
    )
    op = getattr(torch.ops.aten, f"max_pool{axes}d_with_indices")
    shape = _checked_shape(op, x, size, stride, padding, dilation, ceil_mode)
    windows = _windows(x, shape, size, stride, padding, dilation, _lowest(x.dtype))
    values, taps = torch.ops.torch_backplane.first_max(windows, axes)
    # Where each tap of each window lies in the image. Padding stands for the first tap inside.
    places = torch.zeros((), dtype=torch.long, device=x.device)
    for i in range(-axes, 0):
        starts = torch.arange(shape[i], device=x.device)[:, None] * stride[i] - padding[i]
        at = starts + torch.arange(size[i], device=x.device) * dilation[i]
        at = torch.where(at < 0, starts % dilation[i], at)
        view = [1] * (2 * axes)
        view[i - axes], view[i] = shape[i], size[i]
        places = places * x.size(i) + at.view(view)
    places = places.flatten(-axes).expand(*shape, -1)
    return values, places.gather(-1, taps[..., None])[..., 0]


def spread(axes: int, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    """The gradient of a max pooling, whose last argument is the indices."""
    out = x.new_zeros(x.shape)
    out.flatten(-axes).scatter_add_(-1, rest[-1].flatten(-axes), gradient.flatten(-axes))
    return out


def average_pool(
    axes: int,
    x: Tensor,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes | int = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    size, stride, padding = (_each(s, axes) for s in (size, stride or size, padding))
    op = getattr(torch.ops.aten, f"avg_pool{axes}d")
    shape = _checked_shape(op, x, size, stride, padding, ceil_mode, counts_padding, divisor)
    wide = torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else x.dtype
    sums = _windows(x.to(wide), shape, size, stride, padding, [1] * axes, 0).sum(
        list(range(-axes, 0))
    )
    counts: Any = divisor or 1
    for i in range(-axes, 0) if divisor is None else ():
        margin = padding[i] if counts_padding else 0
        starts = torch.arange(shape[i], device=x.device) * stride[i] - padding[i]
        lengths = (starts + size[i]).clamp(max=x.size(i) + margin) - starts.clamp(min=-margin)
        counts = counts * _along(lengths, i)
    return sums.div(counts, rounding_mode=None if x.is_floating_point() else "trunc").to(x.dtype)


def _adaptive_taps(x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
    """Each window's places along an axis, [count, longest], and which of them are its own."""
    length = x.size(axis)
    numbers = torch.arange(count, device=x.device)[:, None]
    starts, ends = numbers * length // count, ((numbers + 1) * length + count - 1) // count
    places = starts + torch.arange(-(-length // max(count, 1)) + 1, device=x.device)
    return torch.minimum(places, ends - 1), places < ends


def adaptive_average_pool(axes: int, x: Tensor, size: Sizes) -> Tensor:
    _checked_shape(getattr(torch.ops.aten, f"_adaptive_avg_pool{axes}d"), x, size)
    out = x.to(torch.promote_types(x.dtype, torch.float32))
    for axis in range(-axes, 0):
        places, is_own = _adaptive_taps(x, axis, size[axis])
        taps = out.movedim(axis, -1)[..., places]
        out = (torch.where(is_own, taps, 0).sum(-1) / is_own.sum(-1)).movedim(-1, axis)
    return out.to(x.dtype).contiguous()


def adaptive_max_pool(axes: int, x: Tensor, size: Sizes) -> tuple[Tensor, Tensor]:
    _checked_shape(getattr(torch.ops.aten, f"adaptive_max_pool{axes}d"), x, size)
    values = x
    indices = torch.arange(math.prod(x.shape[-axes:]), device=x.device).view(x.shape[-axes:])
    indices = indices.expand_as(x)
    for axis in range(-1, -axes - 1, -1):
        places, _ = _adaptive_taps(x, axis, size[axis])
        values, taps = values.movedim(axis, -1)[..., places].max(-1)
        indices = indices.movedim(axis, -1)[..., places].gather(-1, taps[..., None])[..., 0]
        values, indices = values.movedim(-1, axis), indices.movedim(-1, axis)
    return values.contiguous(), indices.contiguous()


def unpool(axes: int, x: Tensor, indices: Tensor, size: Sizes, *rest: Any) -> Tensor:
    torch._check(
        x.dim() - axes in (1, 2), lambda: f"max_unpool{axes}d: the input has {x.dim()} axes"
    )
    torch._check(x.shape == indices.shape, lambda: "max_unpool: the indices need the input's shape")
    out = x.new_zeros(*x.shape[:-axes], *size)
    out.flatten(-axes).scatter_(-1, indices.flatten(-axes), x.flatten(-axes))
    return out


for count in (2, 3):
    kernel(f"max_pool{count}d_with_indices")(partial(max_pool, count))
    kernel(f"adaptive_max_pool{count}d")(partial(adaptive_max_pool, count))
    for name in (f"max_pool{count}d_with_indices", f"adaptive_max_pool{count}d"):
        kernel(f"{name}_backward")(partial(spread, count))
    kernel(f"max_unpool{count}d")(partial(unpool, count))
    kernel(f"avg_pool{count}d", differentiates=True)(partial(average_pool, count))
    kernel(f"_adaptive_avg_pool{count}d", differentiates=True)(
        partial(adaptive_average_pool, count)
    )
