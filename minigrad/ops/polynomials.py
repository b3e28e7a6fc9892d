"""Polynomials, as vectors of coefficients with the highest power first."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from ..arrays import Array, as_array, asarray_like, implements, is_complex
from .arithmetic import inexact
from .checks import concrete
from .least_squares import lstsq


def _vector(p: Any) -> Array:
    return np.atleast_1d(as_array(p))


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Array:
    x = as_array(x)
    y = np.zeros_like(x)
    for coefficient in as_array(p):
        y = y * x + coefficient
    return y


def _aligned(a1: Any, a2: Any) -> list[Array]:
    both = _vector(a1), _vector(a2)
    return [np.pad(p, (max(map(len, both)) - len(p), 0)) for p in both]


implements(np.polyadd)(lambda a1, a2: np.add(*_aligned(a1, a2)))
implements(np.polysub)(lambda a1, a2: np.subtract(*_aligned(a1, a2)))
# NumPy drops leading zeros, but they have a gradient like any other coefficient.
implements(np.polymul)(lambda a1, a2: np.convolve(_vector(a1), _vector(a2)))


@implements(np.polydiv)
def _polydiv(u: Any, v: Any) -> tuple[Array, Array]:
    rest, v = inexact(_vector(u)), inexact(_vector(v))
    quotient = []
    while len(rest) >= len(v):
        quotient.append(rest[0] / v[0])
        rest = rest[1:] - np.pad(quotient[-1] * v[1:], (0, len(rest) - len(v)))
    zero = np.zeros_like(rest, shape=1)
    return np.stack(quotient) if quotient else zero, rest if len(rest) else zero


@implements(np.polyder)
def _polyder(p: Any, m: int = 1) -> Array:
    if m < 0:
        raise ValueError(f"The order m cannot be negative, but is {m}. Use np.polyint.")
    p = as_array(p)
    for _ in range(m):
        p = p[:-1] * asarray_like(np.arange(len(p) - 1, 0, -1), p)
    return p


@implements(np.polyint)
def _polyint(p: Any, m: int = 1, k: Any = None) -> Array:
    p, k = as_array(p), inexact(np.zeros(1) if k is None else _vector(k))
    if m < 0 or 1 != len(k) < m:
        raise ValueError(f"polyint takes m >= 0 and one constant or m, not m={m} and {len(k)}.")
    for i in range(m):
        divided = p / asarray_like(np.arange(len(p), 0, -1), p)
        p = np.append(divided, asarray_like(k[i % len(k)], p))
    return p


@implements(np.poly)
def _poly(seq_of_zeros: Any) -> Array:
    zeros = _vector(seq_of_zeros)
    if zeros.ndim > 1:
        coefficients = np.poly(np.linalg.eigvals(zeros))
        return coefficients if is_complex(zeros) else coefficients.real
    factors = np.stack([np.ones_like(zeros := inexact(zeros)), -zeros], -1)
    return reduce(np.convolve, factors) if len(zeros) else 1.0


@implements(np.roots)
def _roots(p: Any) -> Array:
    p = inexact(_vector(p))
    p = p[len(p) - len(np.trim_zeros(concrete(p), "f")) :]
    if len(p) < 2:
        return p[:0]
    shift = asarray_like(np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype), p)
    roots = np.linalg.eigvals(np.vstack([-p[1:] / p[0], shift]))
    if p.dtype.kind == "f" and not concrete(roots.imag != 0).any():
        roots = roots.real
    return roots[np.argsort(concrete(roots == 0), stable=True)]  # NumPy puts those at 0 last


@implements(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Array:
    x = as_array(x)
    if x.ndim != 1 or (N := len(x) if N is None else N) < 0:
        raise ValueError(f"vander takes a vector and N >= 0, not shape {x.shape} and N={N}.")
    x = x.astype(np.promote_types(x.dtype, int))
    powers = np.where(asarray_like(np.arange(N) > 0, x), x[:, None], 1).cumprod(1)
    return powers if increasing else powers[:, ::-1]


@implements(np.polyfit)
def _polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, count = inexact(x), inexact(y), operator.index(deg) + 1
    if count < 1 or not x.size:
        raise ValueError(f"polyfit needs points and deg >= 0, not {x.size} points and deg={deg}.")
    columns = (..., *[None] * (y.ndim - 1))  # y may hold several sets of values
    design = np.vander(x, count)
    if w is not None:
        design, y = design * as_array(w)[:, None], y * as_array(w)[columns]
    scale = np.linalg.norm(design, axis=0)  # columns of one length are better conditioned
    design = design / scale
    cutoff = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    scaled, squares, rank, singular = lstsq(design, y, cutoff)
    coefficients = scaled / scale[columns]
    if full or not cov:
        return (coefficients, squares, rank, singular, cutoff) if full else coefficients
    unscaled = (np.linalg.inv(design.T @ design) / np.outer(scale, scale))[columns]
    if cov == "unscaled":
        return coefficients, unscaled
    if len(x) <= count:
        raise ValueError(f"A covariance needs more than {count} points. Pass cov='unscaled'.")
    return coefficients, unscaled * (squares / (len(x) - count))
