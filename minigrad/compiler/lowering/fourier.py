"""Small Fourier transforms as a few matrix products, by Cooley and Tukey's factoring.

That takes more multiplications than NumPy's routine does, but far less time than a call of it.
A complex array is a pair: its real and its imaginary part.
"""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ...arrays import Array
from ...ops import fourier

TRANSFORMS = (fourier.fft, fourier.ifft, fourier.rfft, fourier.irfft)
MOST_ELEMENTS = 8192
RADIX, LARGEST_PRIME = 16, 61


def transformed(op: Any, z: Any, n: int, axis: int, norm: Any) -> Any:
    """The pair that `op` makes of `z`, or irfft's one array. None where NumPy does better."""
    radices, (re, im) = _factors(n), [np.moveaxis(x, axis, 0) for x in z]
    others = re.shape[1:]
    if max(radices) > LARGEST_PRIME or not 0 < n * prod(others) <= MOST_ELEMENTS:
        return None
    is_inverse = op in (fourier.ifft, fourier.irfft)
    scale = n ** -(0.5 if norm == "ortho" else float((norm == "forward") != is_inverse))
    re, im = re.reshape(len(re), -1), im.reshape(len(re), -1)
    is_real = (2 * np.arange(n // 2 + 1) % n == 0)[:, None]  # in the spectrum of a real signal
    if op is fourier.irfft:  # each other frequency stands for its mirror image too
        re, im = np.where(is_real, re, 2 * re), np.where(is_real, 0, 2 * im)
        re, im = (np.pad(x, [(0, n - len(x)), (0, 0)]) for x in (re, im))
    parts = [re] if op is fourier.rfft else [re, im]
    parts = _by_columns(parts, radices, 1 if is_inverse else -1, scale)
    if op is fourier.rfft:
        parts = [parts[0][: len(is_real)], np.where(is_real, 0, parts[1][: len(is_real)])]
    re, im = (np.moveaxis(x.reshape(len(x), *others), 0, axis) for x in parts)
    return re if op is fourier.irfft else (re, im)


def _factors(n: int) -> list[int]:
    """Whole numbers whose product is `n`, none above `RADIX` but for primes."""
    divisors = [d for d in range(2, LARGEST_PRIME + 1) if n % d == 0] or [n]
    first = max([d for d in divisors if d <= RADIX], default=divisors[0])
    return [n] if first == n else [first, *_factors(n // first)]


def _by_columns(parts: list[Array], radices: list[int], sign: int, scale: float) -> list[Array]:
    """The transform of each column. `parts` lacks the imaginary one if that is zero."""
    (n, width), dtype, radix = parts[0].shape, parts[0].dtype, radices[0]
    c, s = _roots(radix, radix, radix, sign)
    matrix = (scale * np.block([[c, -s], [s, c]])[:, : len(parts) * radix]).astype(dtype)
    both = matrix @ np.concatenate([x.reshape(radix, -1) for x in parts])
    if radix == n:
        return [both[:n], both[n:]]
    # Each result is turned by its twiddle factor, and the rest is a shorter transform.
    re, im = both.reshape(2, radix, n // radix, width).transpose(0, 2, 1, 3)
    c, s = (x[..., None].astype(dtype) for x in _roots(n // radix, radix, n, sign))
    turned = [x.reshape(n // radix, -1) for x in (re * c - im * s, re * s + im * c)]
    return [x.reshape(n, width) for x in _by_columns(turned, radices[1:], sign, 1)]


def _roots(rows: int, columns: int, n: int, sign: int) -> tuple[np.ndarray, np.ndarray]:
    """The two parts of exp(sign 2πi jk / n) at row j and column k, with exact zeros."""
    turns = np.outer(range(rows), range(columns)) % n
    angle, is_quarter = sign * 2 * np.pi * turns / n, 4 * turns % n == 0
    c, s = (np.where(is_quarter, np.rint(x), x) for x in (np.cos(angle), np.sin(angle)))
    return c, s
