"""Small networks under `vmap`, in float32. Each program is one step of plain SGD."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from .libraries import Library, Program


def _weights(rng: Generator, widths: tuple[int, ...], *copies: int) -> list[np.ndarray]:
    shapes = [shape for m, n in pairwise(widths) for shape in [(m, n), (n,)]]
    return [rng.normal(0, shape[0] ** -0.5, copies + shape).astype("float32") for shape in shapes]


def _network(xp: Any, weights: list[Any], x: Any) -> Any:
    for w, b in zip(weights[:-2:2], weights[1:-2:2]):
        x = xp.tanh(x @ w + b)
    return x @ weights[-2] + weights[-1]


def clipped_gradients(
    lib: Library, rng: Generator, widths: tuple[int, ...] = (64, 64, 10), batch: int = 64
) -> Program:
    """As in differentially private SGD, each sample's gradient is clipped to a length of 1."""
    xp = lib.np

    def loss(weights: list[Any], x: Any, label: Any) -> Any:
        scores = _network(xp, weights, x)
        return lib.logsumexp(scores) - scores[label]

    def step(weights: list[Any], x: Any, labels: Any) -> list[Any]:
        grads = lib.vmap(lib.grad(loss), in_axes=(None, 0, 0))(weights, x, labels)
        lengths = xp.sqrt(sum(xp.sum(g.reshape(batch, -1) ** 2, 1) for g in grads))
        shares = 1 / (batch * xp.maximum(lengths, 1))
        return [w - 0.5 * xp.tensordot(shares, g, 1) for w, g in zip(weights, grads)]

    x = rng.normal(size=(batch, widths[0])).astype("float32")
    return step, [_weights(rng, widths), x, rng.integers(widths[-1], size=batch)]


def ensemble(
    lib: Library,
    rng: Generator,
    widths: tuple[int, ...] = (8, 16, 16, 1),
    batch: int = 64,
    members: int = 32,
) -> Program:
    """All members learn from the same batch."""

    def loss(weights: list[Any], x: Any, y: Any) -> Any:
        return lib.np.mean((_network(lib.np, weights, x) - y) ** 2)

    def step(weights: list[Any], x: Any, y: Any) -> list[Any]:
        return [w - 0.1 * g for w, g in zip(weights, lib.grad(loss)(weights, x, y))]

    x, y = (rng.normal(size=(batch, n)).astype("float32") for n in (widths[0], widths[-1]))
    return lib.vmap(step, in_axes=(0, None, None)), [_weights(rng, widths, members), x, y]
