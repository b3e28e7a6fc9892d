"""No autodiff: the backward pass is written out, and works in place where it can."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from ..timing import Run, repeated
from ..workloads import MOMENTUM, Workload


def optimizer(w: Workload, params: Sequence[np.ndarray]) -> Callable[[Sequence[np.ndarray]], None]:
    """A function that updates `params` in place, and may overwrite the gradients that it gets."""
    means, squares = ([np.zeros_like(p) for p in params] for _ in range(2))
    lr, clock = w.lr, count(1)

    def sgd(grads: Sequence[np.ndarray]) -> None:
        for p, m, g in zip(params, means, grads):
            m *= MOMENTUM
            m += g
            p -= lr * m

    def adam(grads: Sequence[np.ndarray]) -> None:
        t = next(clock)
        correction = (1 - 0.999**t) ** 0.5
        for p, m, v, g in zip(params, means, squares, grads):
            m += 0.1 * (g - m)
            g *= g
            v += 0.001 * (g - v)
            p -= lr * correction / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8 * correction)

    return adam if w.adam else sgd


def steps(w: Workload) -> Run:
    (x, y), flat = w.data(), np.concatenate([array.ravel() for array in w.weights()])
    gradient = np.empty_like(flat)

    def views(vector: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        parts = np.split(vector, np.cumsum([array.size for array in w.weights()[:-1]]))
        return [(a.reshape(-1, len(b)), b) for a, b in zip(parts[::2], parts[1::2])]

    # All weights lie in one vector, so that an update is a few calls however many layers there are.
    layers, grads, update = views(flat), views(gradient), optimizer(w, [flat])
    rng, rows, ones = np.random.default_rng(0), np.arange(w.batch), np.ones(w.batch, w.dtype)
    scale = np.dtype(w.dtype).type(1 / (1 - w.dropout))

    def step() -> float:
        h, inputs, slopes = x, [x], []
        for weight, bias in layers[:-1]:
            h = h @ weight
            h += bias
            if w.activation == "tanh":
                slope = 1 - np.square(np.tanh(h, out=h))
            else:
                slope = h > 0
                if w.dropout:
                    slope = (slope & (rng.random(h.shape, np.float32) >= w.dropout)) * scale
                h *= slope
            inputs.append(h)
            slopes.append(slope)
        delta = h @ layers[-1][0]
        delta += layers[-1][1]

        if w.classifies:
            delta = np.exp(delta - delta.max(axis=1, keepdims=True))
            delta /= delta.sum(axis=1, keepdims=True)
            loss = -np.log(delta[rows, y]).sum() / w.batch
            delta[rows, y] -= 1
            delta /= w.batch
        else:
            delta -= y
            loss = np.vdot(delta, delta) / delta.size
            delta *= 2 / delta.size

        for i in reversed(range(len(layers))):
            np.dot(inputs[i].T, delta, out=grads[i][0])
            np.dot(ones, delta, out=grads[i][1])
            if i:
                delta = np.dot(delta, layers[i][0].T)
                delta *= slopes[i - 1]
        update([gradient])
        return loss

    return repeated(step, float)
