"""The gradient of attention, and the cells of recurrent layers."""

import math
from typing import Any

import torch
from torch import Tensor

from ._library import kernel

# The scores that are held at once.
MOST_SCORES = 1 << 24


@kernel("_scaled_dot_product_fused_attention_overrideable_backward")
def attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    _wanted: list[bool],
    out: Tensor,
    *rest: Any,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor, None]:
    """It computes the scores again, for some queries at a time."""
    is_causal = rest[6]
    scale = 1 / math.sqrt(query.size(-1)) if scale is None else scale
    wide = torch.promote_types(query.dtype, torch.float32)
    batch, heads, queries, _ = query.shape
    groups, keys = key.shape[1:3]
    k, v = key.to(wide), value.to(wide)
    dq, dk, dv = torch.empty_like(query), torch.zeros_like(k), torch.zeros_like(v)
    step = max(MOST_SCORES // (batch * heads * keys), 1)
    for first in range(0, queries, step):
        some = slice(first, first + step)
        # The heads of a group become rows of one matrix.
        q, dy, y = (
            x[:, :, some].to(wide).reshape(batch, groups, -1, x.size(-1))
            for x in (query, gradient, out)
        )
        scores = (q @ k.mT).mul_(scale)
        by_head = scores.view(batch, heads, -1, keys)
        if mask is not None:
            by_head += mask.expand(batch, heads, queries, keys)[:, :, some]
        if is_causal:
            by_head += by_head.new_full(by_head.shape[2:], -math.inf).triu_(first + 1)
        weights = torch.ops.aten._safe_softmax(scores, -1)
        dv += weights.mT @ dy
        dscores = (dy @ v.mT).sub_((dy * y).sum(-1, keepdim=True)).mul_(weights).mul_(scale)
        dq[:, :, some] = (dscores @ k).view(batch, heads, -1, k.size(-1))
        dk += dscores.mT @ q
    return dq, dk.to(key.dtype), dv.to(value.dtype), None


def _gates(gates: Tensor, bias: Tensor | None, count: int) -> tuple[Tensor, ...]:
    return (gates if bias is None else gates + bias).chunk(count, 1)


@kernel("_thnn_fused_lstm_cell", differentiates=True)
def lstm_cell(
    inputs: Tensor,
    hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    pairs = zip(_gates(inputs, input_bias, 4), _gates(hidden, hidden_bias, 4), strict=True)
    admit, forget, new, emit = (a + b for a, b in pairs)
    cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


@kernel("_thnn_fused_gru_cell", differentiates=True)
def gru_cell(
    inputs: Tensor,
    hidden: Tensor,
    state: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    x, h = _gates(inputs, input_bias, 3), _gates(hidden, hidden_bias, 3)
    new = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh()
    return new + (x[1] + h[1]).sigmoid() * (state - new), state.new_empty(0)
