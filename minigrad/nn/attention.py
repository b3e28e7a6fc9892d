"""Attention: each query takes a mean of the values, weighted by how well their keys match it."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array, as_array, asarray_like, in_dtype
from ..ops.activations import softmax
from .dense import Layer, linear
from .inputs import as_value
from .module import Module
from .noise import dropout
from .parameters import filled, uniform_weight
from .settings import amount, count, flag


class MultiheadAttention(Module):
    """Attention in `num_heads` parts of `embed_dim` features, with PyTorch's parameters.

    `in_proj_weight` stacks the projections of query, key and value, (3 * embed_dim, embed_dim).
    If keys or values have another width, `kdim` or `vdim`, there are `q_proj_weight`,
    `k_proj_weight` and `v_proj_weight` instead. `out_proj` is a `Layer`.
    """

    _checked: ClassVar = {
        "num_heads": count,
        "dropout": partial(amount, most=1),
        "batch_first": flag,
    }

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = True,
        dtype: Any = "float64",
    ) -> None:
        n = count("embed_dim", embed_dim)
        self.num_heads, self.dropout, self.batch_first = num_heads, dropout, batch_first
        if n % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={n}.")
        kdim = n if kdim is None else count("kdim", kdim)
        vdim = n if vdim is None else count("vdim", vdim)
        self.in_proj_weight = None
        if kdim == vdim == n:
            self.in_proj_weight = uniform_weight((3 * n, n), 2 / (4 * n), dtype)
        else:
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
                uniform_weight((n, width), 2 / (n + width), dtype) for width in (n, kdim, vdim)
            )
        self.in_proj_bias = filled(3 * n, 0, dtype, "bias") if flag("bias", bias) else None
        self.out_proj = Layer(n, n, bias=bias, dtype=dtype)

    @property
    def embed_dim(self) -> int:
        """The size of the last axis of the query and the output."""
        return self.out_proj.n_in

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array]:
        """(output, weights), for L queries (N, L, embed_dim), and S keys and values (N, S, ...).

        The output is shaped like the query. The weights are (N, L, S), or (N, heads, L, S) if not
        averaged, or None if not needed. A single sequence may come without its axis N.

        A mask is True where attention is barred, or holds floats to add to the scores.
        `key_padding_mask` is (N, S), and `attn_mask` is (L, S) or (N * heads, L, S). `is_causal`
        bars each query from later keys. A query that is barred from all keys has weights of zero.
        """
        q, k, v = self._heads(query, key, value)
        scores = (q * q.shape[-1] ** -0.5) @ k.swapaxes(-1, -2)
        *batch, heads, L, S = scores.shape
        if key_padding_mask is not None:
            shapes = {(*batch, S): (*batch, 1, 1, S)}
            scores = _masked(scores, key_padding_mask, "key_padding_mask", shapes)
        if attn_mask is not None:
            shapes = {(L, S): (L, S), (int(np.prod(batch)) * heads, L, S): scores.shape}
            scores = _masked(scores, attn_mask, "attn_mask", shapes)
        if flag("is_causal", is_causal):
            scores = np.where(asarray_like(np.tri(L, S, dtype=bool), scores), scores, -np.inf)
        weights = dropout(softmax(scores), self.dropout if self.training else 0)
        out = self.out_proj((weights @ v).swapaxes(-2, -3).reshape(*batch, L, self.embed_dim))
        out = out if self.batch_first else out.swapaxes(0, -2)
        if not flag("need_weights", need_weights):
            return out, None
        return out, weights.mean(-3) if average_attn_weights else weights

    def _heads(self, *inputs: Any) -> list[Array]:
        """Query, key and value, projected and split: each (N, heads, length, embed_dim / heads)."""
        weights: list[Array]
        if self.in_proj_weight is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        else:
            weights = np.split(self.in_proj_weight, 3)
        biases = [None] * 3 if self.in_proj_bias is None else np.split(self.in_proj_bias, 3)
        xs = [as_value(in_dtype(x, weights[0].dtype)) for x in inputs]
        given, widths = [x.shape for x in xs], [weight.shape[1] for weight in weights]
        q, k, v = xs = [x if self.batch_first or x.ndim != 3 else x.swapaxes(0, 1) for x in xs]
        fits = all(x.ndim in (2, 3) and x.shape[-1] == n for x, n in zip(xs, widths))
        if not fits or q.shape[:-2] != k.shape[:-2] or k.shape[:-1] != v.shape[:-1]:
            axes = ["N, L", "N, S", "N, S"] if self.batch_first else ["L, N", "S, N", "S, N"]
            wanted = ", ".join(map("({}, {})".format, axes, widths))
            raise ValueError(f"Query, key and value need shapes {wanted}, not {given}.")
        split = self.num_heads, self.embed_dim // self.num_heads
        return [
            linear(x, weight.T, bias).reshape(*x.shape[:-1], *split).swapaxes(-2, -3)
            for x, weight, bias in zip(xs, weights, biases)
        ]

    def describe(self) -> str:
        extras = f", dropout={self.dropout}" * bool(self.dropout)
        extras += ", batch_first=False" * (not self.batch_first)
        return f"{self.embed_dim}, {self.num_heads}{extras}"


def _masked(scores: Array, mask: Any, name: str, shapes: dict[Any, Any]) -> Array:
    """`shapes` maps each shape that the mask may have to one that lines up with the scores."""
    mask = asarray_like(as_array(mask), scores)
    if mask.shape not in shapes:
        raise ValueError(f"{name} needs shape {' or '.join(map(str, shapes))}, not {mask.shape}.")
    if mask.dtype.kind not in "bf":  # libraries disagree on what a 1 means
        raise TypeError(
            f"{name} holds booleans, True where attention is barred, or floats to add; not "
            f"{mask.dtype}. If 1 marks what to keep, pass mask == 0."
        )
    mask = mask.reshape(shapes[mask.shape])
    if mask.dtype.kind == "b":
        return np.where(mask, -np.inf, scores)
    return scores + in_dtype(mask, scores.dtype)
