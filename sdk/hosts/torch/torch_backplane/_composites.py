"""Ops that are a few calls of others, and that PyTorch has no usable spelling of."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._library import kernel

Axes = list[int] | None
Generator = torch.Generator | None


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


# Statistics.


def _moments(x: Tensor, dim: Axes, correction: float | None, keepdim: bool) -> list[Tensor]:
    torch._check(
        x.is_floating_point() or x.is_complex(),
        lambda: "std and var only support floating point and complex dtypes",
    )
    wide = _wide(x)
    mean = wide.mean(dim or None, keepdim=True)
    squares = (wide - mean).abs().square_().sum(dim or None, keepdim=keepdim)
    count = x.numel() // max(mean.numel(), 1)
    freedom = max(count - (1 if correction is None else correction), 0)
    return [squares / freedom, mean.view_as(squares).to(x.dtype)]


@kernel("var_mean.correction")
def var_mean(
    x: Tensor, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    variance, mean = _moments(x, dim, correction, keepdim)
    return variance.to(x.dtype.to_real()), mean


@kernel("std_mean.correction")
def std_mean(
    x: Tensor, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    variance, mean = _moments(x, dim, correction, keepdim)
    return variance.sqrt().to(x.dtype.to_real()), mean


kernel("var.correction")(lambda *given, **options: var_mean(*given, **options)[0])
kernel("std.correction")(lambda *given, **options: std_mean(*given, **options)[0])
kernel("prod")(lambda x, dtype=None: x.reshape(-1).prod(0, dtype=dtype))
kernel("equal")(lambda a, b: a.shape == b.shape and bool((a == b).all()))


@kernel("nansum")
def nansum(
    x: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    return x.masked_fill(x.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@kernel("count_nonzero.dim_IntList")
def count_nonzero(x: Tensor, dim: Axes) -> Tensor:
    return (x != 0).sum(dim)


def _ranked(x: Tensor, dim: int, keepdim: bool, rank: Any) -> tuple[Tensor, Tensor]:
    """The element at `rank(sorted rows)` of each row, and its index."""
    torch._check_index(
        x.dim() == 0 or x.size(dim) > 0,
        lambda: f"Expected reduction dim {dim} to have non-zero size.",
    )
    values, indices = torch.atleast_1d(x).sort(dim=dim, stable=True)
    at = rank(values)
    values, indices = values.gather(dim, at), indices.gather(dim, at)
    return (values, indices) if keepdim and x.dim() else (values.squeeze(dim), indices.squeeze(dim))


@kernel("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    def rank(rows: Tensor) -> Tensor:
        torch._check(
            1 <= k <= rows.size(dim),
            lambda: f"kthvalue(): selected number k out of range for dimension {dim}",
        )
        return torch.full_like(rows.narrow(dim, 0, 1), k - 1, dtype=torch.long)

    return _ranked(x, dim, keepdim, rank)


def _median(x: Tensor, dim: int, keepdim: bool, skips_nan: bool) -> tuple[Tensor, Tensor]:
    def rank(rows: Tensor) -> Tensor:
        numbers = (~rows.isnan()).sum(dim, keepdim=True)
        middle = (numbers - 1).clamp(min=0) // 2
        return middle if skips_nan else torch.where(numbers < rows.size(dim), numbers, middle)

    return _ranked(x, dim, keepdim, rank)


def _median_of_all(x: Tensor, skips_nan: bool) -> Tensor:
    if x.numel() == 0:
        return torch.full((), math.nan).to(x.dtype).to(x.device)
    return _median(x.reshape(-1), 0, False, skips_nan)[0]


kernel("median.dim")(lambda x, dim, keepdim=False: _median(x, dim, keepdim, False))
kernel("nanmedian.dim")(lambda x, dim, keepdim=False: _median(x, dim, keepdim, True))
kernel("median")(lambda x: _median_of_all(x, False))
kernel("nanmedian")(lambda x: _median_of_all(x, True))


@kernel("_logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """Each step doubles the span that an element has summed."""
    out: Tensor = torch.atleast_1d(x).to(torch.promote_types(x.dtype, torch.float64), copy=True)
    length, span = out.size(dim), 1
    while span < length:
        later = out.narrow(dim, span, length - span)
        later.copy_(torch.logaddexp(later, out.narrow(dim, 0, length - span)))
        span *= 2
    return out.view_as(x).to(x.dtype)


@kernel("bincount")
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    is_valid = x.dim() == 1 and not x.is_floating_point() and minlength >= 0
    torch._check(
        is_valid and not (x < 0).any(),
        lambda: "bincount only supports 1-d non-negative integral inputs.",
    )
    if weights is None or x.numel() == 0:
        weights = torch.ones_like(x, dtype=torch.long)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    length = max(int(x.max()) + 1 if x.numel() else 0, minlength)
    return weights.new_zeros(length).index_add_(0, x.long(), weights)


@kernel("histc")
def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    if min == max and x.numel():
        min, max = float(x.min()), float(x.max())
    if min == max:
        min, max = min - 1, max + 1
    torch._check(
        bins > 0 and math.isfinite(max - min) and min < max,
        lambda: "histc needs some bins, and a finite range",
    )
    inside = _wide(x[(x >= min) & (x <= max)])
    return torch.bincount(
        ((inside - min) * bins / (max - min)).long().clamp_(max=bins - 1), minlength=bins
    ).to(x.dtype)


# Selecting and searching.


@kernel("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    torch._check(mask.dtype == torch.bool, lambda: "masked_select: expected BoolTensor for mask")
    x, mask = torch.broadcast_tensors(torch.atleast_1d(x), mask)
    return x[mask]


@kernel("masked_scatter_")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    torch._check(mask.dtype == torch.bool, lambda: "masked_scatter_ only supports boolean masks")
    rows = torch.atleast_1d(x)
    places = mask.expand_as(rows).nonzero(as_tuple=True)
    torch._check(
        len(places[0]) <= source.numel(),
        lambda: "Number of elements of source < number of ones in mask",
    )
    rows[places] = source.reshape(-1)[: len(places[0])]
    return x


@kernel("put_")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    torch._check_index(
        index.numel() == source.numel(),
        lambda: "put_(): Expected source and index to have the same number of elements",
    )
    row = x.reshape(-1).clone().index_put_((index.reshape(-1),), source.reshape(-1), accumulate)
    return x.copy_(row.view_as(x))


@kernel("roll")
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims and len(shifts) == 1:
        return roll(x.reshape(-1), shifts, [0]).view(x.shape)
    torch._check(len(shifts) == len(dims) > 0, lambda: "shifts and dimensions must align")
    for shift, dim in zip(shifts, dims, strict=True):
        moved = shift % max(x.size(dim), 1)
        x = torch.cat(x.split([x.size(dim) - moved, moved], dim)[::-1], dim)
    return x


@kernel("searchsorted.Tensor")
def searchsorted(
    rows: Tensor,
    x: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """A binary search for all of `x` at once."""
    torch._check(
        side in (None, "right") or (side == "left" and not right),
        lambda: f"searchsorted(): side can't be {side} here",
    )
    torch._check(
        rows.dim() == 1 or (rows.dim() > 1 and rows.shape[:-1] == x.shape[:-1]),
        lambda: "searchsorted(): the boundaries need one axis, or the input's leading ones",
    )
    rows = rows if sorter is None else rows.gather(-1, sorter)
    wanted = x.reshape(-1) if rows.dim() == 1 else x
    found, length = torch.zeros_like(wanted, dtype=torch.long), rows.size(-1)
    for bit in reversed(range(length.bit_length())):
        further = found + (1 << bit)
        last = rows.gather(-1, further.clamp(max=length) - 1)
        is_past = last > wanted if right or side == "right" else last >= wanted
        found = torch.where(is_past | (further > length), found, further)
    return found.reshape(x.shape).to(torch.int32 if out_int32 else torch.long)


kernel("searchsorted.Scalar")(
    lambda rows, x, **options: searchsorted(
        rows, torch.full((), x, dtype=torch.result_type(rows, x), device=rows.device), **options
    )
)
kernel("bucketize.Tensor", "bucketize.Scalar")(
    lambda x, rows, **options: torch.searchsorted(rows, x, **options)
)
kernel("repeat_interleave.Tensor")(
    lambda repeats, output_size=None: _repeated_indices(repeats, output_size)
)


def _repeated_indices(repeats: Tensor, output_size: int | None) -> Tensor:
    torch._check(
        repeats.dim() == 1 and not (repeats < 0).any(),
        lambda: "repeats must be a vector, and can not be negative",
    )
    total = int(repeats.sum())
    torch._check(
        output_size in (None, total), lambda: "allocated size does not match required size"
    )
    places = torch.arange(total, device=repeats.device)
    return torch.searchsorted(repeats.cumsum(0), places, right=True).to(repeats.dtype)


def _runs(row: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The values of a vector's runs of equal elements, each element's run, and their lengths."""
    starts = torch.ones_like(row, dtype=torch.bool)
    starts[1:] = row[1:] != row[:-1]
    numbers = starts.cumsum(0) - 1
    return row[starts], numbers, torch.bincount(numbers)


@kernel("_unique2")
def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    row, order = x.reshape(-1).sort()
    values, numbers, counts = _runs(row)
    inverse = torch.empty_like(numbers).scatter_(0, order, numbers).view(x.shape)
    return values, inverse if return_inverse else order[:0], counts if return_counts else order[:0]


kernel("_unique")(lambda *given: unique(*given)[:2])


@kernel("nonzero_static")
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    out, found = x.new_full((size, x.dim()), fill_value, dtype=torch.long), x.nonzero()[:size]
    out[: len(found)] = found
    return out


# Making tensors.

kernel("_efficientzerotensor")(torch.zeros)
kernel("rsub.Tensor")(lambda x, other, alpha=1: torch.sub(other, x, alpha=alpha))


@kernel("_assert_async.msg", "_assert_async")
def assert_true(x: Tensor, message: str = "Expected Tensor with single nonzero value") -> None:
    torch._check(bool(x), lambda: message)


@kernel("eye.m_out")
def eye(rows: int, columns: int, *, out: Tensor) -> Tensor:
    out.resize_(rows, columns).zero_().diagonal().fill_(1)
    return out


kernel("eye.out")(lambda rows, *, out: eye(rows, rows, out=out))


@kernel("linspace.out")
def linspace(start: float, end: float, steps: int, *, out: Tensor) -> Tensor:
    torch._check(steps >= 0, lambda: "number of steps must be non-negative")
    if not out.is_floating_point() and not out.is_complex():
        start, end = int(start), int(end)
    wide = torch.float32 if out.is_floating_point() and out.itemsize <= 4 else torch.float64
    at, step = torch.arange(steps, dtype=wide, device=out.device), (end - start) / max(steps - 1, 1)
    # Each half is measured from its own end.
    values = torch.where(at < max(steps // 2, 1), start + at * step, end - (steps - 1 - at) * step)
    return (out if out.numel() == steps else out.resize_(steps)).copy_(values.view(out.shape))


@kernel("logspace.out")
def logspace(start: float, end: float, steps: int, base: float = 10, *, out: Tensor) -> Tensor:
    wide = torch.float32 if out.is_floating_point() and out.itemsize <= 4 else torch.float64
    powers = base ** torch.linspace(start, end, steps, dtype=wide, device=out.device)
    return (out if out.numel() == steps else out.resize_(steps)).copy_(powers.view(out.shape))


# Random numbers.


@kernel("randperm.generator_out")
def randperm(count: int, *, generator: Generator, out: Tensor) -> Tensor:
    keys = torch.empty(count, dtype=torch.long, device=out.device).random_(generator=generator)
    return out.resize_(count).copy_(keys.argsort())


@kernel("multinomial")
def multinomial(
    chances: Tensor, count: int, replacement: bool = False, *, generator: Generator = None
) -> Tensor:
    torch._check(
        chances.dim() in (1, 2) and chances.is_floating_point(),
        lambda: "prob_dist must be 1 or 2 dim, and of a floating dtype",
    )
    torch._check(
        count > 0 and (replacement or count <= chances.size(-1)),
        lambda: f"cannot sample {count} samples from {chances.size(-1)}",
    )
    wide = _wide(chances)
    is_valid = ((wide >= 0) & (wide < math.inf)).all() & (wide.sum(-1) > 0).all()
    torch._check(
        bool(is_valid),
        lambda: "probability tensor contains either `inf`, `nan` or element < 0, or sums to 0",
    )
    if not replacement or count == 1:
        # The first to arrive in a race of exponential waits.
        return (wide / torch.empty_like(wide).exponential_(generator=generator)).topk(count).indices
    sums = wide.cumsum(-1)
    points = 1 - wide.new_empty(*wide.shape[:-1], count).uniform_(generator=generator)
    return torch.searchsorted(sums, points * sums[..., -1:])


def _normal(mean: Any, std: Any = 1.0, *, generator: Generator = None) -> Tensor:
    torch._check(
        bool(torch.as_tensor(std >= 0).all()), lambda: "normal expects all elements of std >= 0.0"
    )
    shape = torch.broadcast_shapes(*(x.shape for x in (mean, std) if isinstance(x, Tensor)))
    like = mean if isinstance(mean, Tensor) else std
    return like.new_empty(shape).normal_(generator=generator).mul_(std).add_(mean)


kernel("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")(_normal)


def _like(x: Tensor) -> Tensor:
    return torch.empty_like(x, dtype=torch.promote_types(x.dtype, torch.float32))


@kernel("bernoulli.out")
def bernoulli(chances: Tensor, *, generator: Generator = None, out: Tensor) -> Tensor:
    return out.resize_(chances.shape).bernoulli_(chances, generator=generator)


@kernel("log_normal_")
def log_normal(
    x: Tensor, mean: float = 1, std: float = 2, *, generator: Generator = None
) -> Tensor:
    torch._check(std > 0, lambda: f"log_normal_ expects std > 0.0, but found std={std}")
    return x.copy_(_like(x).normal_(mean, std, generator=generator).exp_())


@kernel("cauchy_")
def cauchy(
    x: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator = None
) -> Tensor:
    torch._check(sigma > 0, lambda: f"cauchy_ expects sigma > 0.0, but found sigma={sigma}")
    return x.copy_(
        _like(x).uniform_(-math.pi / 2, math.pi / 2, generator=generator).tan_() * sigma + median
    )


@kernel("geometric_")
def geometric(x: Tensor, p: float, *, generator: Generator = None) -> Tensor:
    torch._check(0 < p < 1, lambda: f"geometric_ expects p to be in (0, 1), but got p={p}")
    return x.copy_(_like(x).exponential_(-math.log1p(-p), generator=generator).ceil_())


# Products and distances.


@kernel("addbmm")
def addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    torch._check(
        a.dim() == b.dim() == 3 and len(a) == len(b),
        lambda: "addbmm needs two batches of as many matrices",
    )
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@kernel("_cdist_forward", differentiates=True)
def cdist(a: Tensor, b: Tensor, p: float, _mode: int | None) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)
    return norms
