"""The problems of GradBench (github.com/gradbench/gradbench), in float64, on random data."""

from typing import Any

import numpy as np
from numpy.random import Generator

from .libraries import Library, Program
from .loops import runge_kutta_step


def gmm(lib: Library, rng: Generator, d: int = 10, k: int = 25, n: int = 1000) -> Program:
    """The gradient of a Gaussian mixture's log posterior, without its constant terms."""
    xp, below = lib.np, np.tri(d, k=-1)
    places = np.zeros((d, d), int)  # of each element of a triangle, in its packed form
    places.T[np.triu_indices(d, 1)] = range(d * (d - 1) // 2)

    def posterior(alpha: Any, mu: Any, log_diagonal: Any, lower: Any, x: Any) -> Any:
        roots = lower[:, places] * below + xp.exp(log_diagonal)[:, None] * np.eye(d)
        whitened = roots @ (x.T - mu[:, :, None])
        terms = (alpha + log_diagonal.sum(1))[:, None] - 0.5 * xp.sum(whitened**2, 1)
        prior = -0.5 * xp.sum(roots**2)
        return lib.logsumexp(terms, axis=0).sum() - n * lib.logsumexp(alpha) + prior

    shapes = [k, (k, d), (k, d), (k, d * (d - 1) // 2), (n, d)]
    return lib.grad(posterior, (0, 1, 2, 3)), [rng.normal(0, 0.5, shape) for shape in shapes]


def kmeans(lib: Library, rng: Generator, n: int = 10_000, k: int = 100, d: int = 16) -> Program:
    """Newton's direction for the centroids. The Hessian is diagonal, so one product gives it."""
    xp = lib.np

    def cost(centroids: Any, points: Any) -> Any:
        squares = xp.sum(points**2, 1)[:, None] + xp.sum(centroids**2, 1)
        return xp.min(squares - 2 * (points @ centroids.T), 1).sum()

    def direction(centroids: Any, points: Any) -> Any:
        ones = xp.ones_like(centroids)
        slope, curvature = lib.jvp(lambda c: lib.grad(cost)(c, points), (centroids,), (ones,))
        return slope / curvature

    points = rng.random((n, d))
    return direction, [points[:k] + 0.01, points]


def llsq(lib: Library, rng: Generator, n: int = 4096, m: int = 128) -> Program:
    """The gradient of a polynomial's squared distance from the sign function."""
    xp = lib.np

    def error(x: Any, t: Any) -> Any:
        powers = xp.cumprod(xp.broadcast_to(t[:, None], (n, m - 1)), 1)
        return 0.5 * xp.sum((xp.sign(t) - x[0] - powers @ x[1:]) ** 2)

    return lib.grad(error), [rng.normal(size=m), np.linspace(-1, 1, n)]


def lse(lib: Library, rng: Generator, n: int = 320_000) -> Program:
    """The gradient of log-sum-exp, written out."""
    xp = lib.np

    def logsumexp(x: Any) -> Any:
        largest = x.max()
        return largest + xp.log(xp.exp(x - largest).sum())

    return lib.grad(logsumexp), [rng.random(n)]


def ba(lib: Library, rng: Generator, n: int = 30_000) -> Program:
    """Bundle adjustment: each reprojection error's Jacobian by its camera, point and weight."""
    xp = lib.np

    def rotate(rotation: Any, x: Any) -> Any:
        angle = xp.sqrt(xp.sum(rotation**2))
        axis, cos = rotation / angle, xp.cos(angle)
        return x * cos + xp.cross(axis, x) * xp.sin(angle) + axis * (axis @ x) * (1 - cos)

    def error(camera: Any, point: Any, weight: Any, feature: Any) -> Any:
        seen = rotate(camera[:3], point - camera[3:6])
        projected = seen[:2] / seen[2]
        r2 = xp.sum(projected**2)
        distorted = projected * (1 + camera[9] * r2 + camera[10] * r2**2)
        return weight * (distorted * camera[6] + camera[7:9] - feature)

    cameras, points = rng.normal(0, 0.2, (n, 11)), rng.normal((0, 0, 5), 0.5, (n, 3))
    args = [cameras, points, rng.random(n), rng.normal(size=(n, 2))]
    return lib.vmap(lib.jacobian(error, (0, 1, 2))), args


def ode(lib: Library, rng: Generator, n: int = 1000, steps: int = 100) -> Program:
    """The gradient of y[-1] at t = 2, where y[0]' = x[0] and y[i]' = x[i] y[i - 1]."""
    xp = lib.np

    def last(x: Any) -> Any:
        def slope(y: Any) -> Any:
            return x * xp.concatenate([xp.ones(1), y[:-1]])

        def step(y: Any, _: None) -> Any:
            return runge_kutta_step(slope, y, 2 / steps), None

        return lib.scan(step, xp.ones(n), length=steps)[0][-1]

    # It starts from ones: from zeros, so few steps would leave a gradient of 0 and check nothing.
    return lib.grad(last), [rng.uniform(0.5, 1.5, n)]


def lstm(lib: Library, rng: Generator, layers: int = 2, n: int = 1024, bits: int = 7) -> Program:
    """The gradient of the loss of an LSTM with diagonal weights that predicts each character."""
    xp = lib.np

    def loss(main: Any, extra: Any, state: Any, text: Any) -> Any:
        def step(state: Any, x: Any) -> Any:
            following = []
            for (w, b), (hidden, cell) in zip(main, state):
                forget, enter = lib.sigmoid(x * w[0] + b[0]), lib.sigmoid(hidden * w[1] + b[1])
                leave, change = lib.sigmoid(x * w[2] + b[2]), xp.tanh(hidden * w[3] + b[3])
                cell = cell * forget + enter * change
                x = leave * xp.tanh(cell)
                following.append((x, cell))
            return following, x

        _, outputs = lib.scan(step, [(h, c) for h, c in state], text[:-1] * extra[0])
        scores = outputs * extra[1] + extra[2]
        normalized = scores - xp.log(xp.exp(scores).sum(1, keepdims=True) + 2)
        return -xp.mean(text[1:] * normalized)

    weights = [rng.random(shape) for shape in [(layers, 2, 4, bits), (3, bits), (layers, 2, bits)]]
    return lib.grad(loss, (0, 1)), [*weights, rng.integers(2, size=(n, bits)).astype(float)]
