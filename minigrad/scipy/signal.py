"""`scipy.signal`: convolution, in any number of dimensions."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from ..arrays import Array, as_array, conjugate, is_complex
from .borrowing import other_names, unless_plain

__getattr__ = other_names(signal)


def _direct(a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return np.convolve(a, b)
    a, b = (a, b) if a.size >= b.size else (b, a)
    padded = np.pad(a, [(n - 1, n - 1) for n in b.shape])
    return np.tensordot(sliding_window_view(padded, b.shape), np.flip(b), b.ndim)


def _by_fft(a: Array, b: Array) -> Array:
    shape, axes = [m + n - 1 for m, n in zip(a.shape, b.shape)], range(a.ndim)
    is_real = not (is_complex(a) or is_complex(b))
    there, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    return back(there(a, shape, axes) * there(b, shape, axes), shape, axes)


def _kept(m: int, n: int, mode: str) -> slice:
    """Of an axis of the full convolution of lengths `m` and `n`."""
    start = {"full": 0, "same": (n - 1) // 2, "valid": min(m, n) - 1}[mode]
    return slice(start, start + m if mode == "same" else m + n - 1 - start)


@unless_plain
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    """The convolution of two arrays with as many axes. With "same" it has the shape of `in1`."""
    a, b = as_array(in1), as_array(in2)
    if a.ndim != b.ndim:
        raise ValueError(f"in1 and in2 need as many axes, not shapes {a.shape} and {b.shape}.")
    if mode not in ("full", "same", "valid") or method not in ("auto", "direct", "fft"):
        raise ValueError("mode is 'full', 'same' or 'valid', and method 'auto', 'direct' or 'fft'.")
    if not a.ndim:
        return a * b
    if mode == "valid" and {-1, 1} <= set(np.sign(np.subtract(a.shape, b.shape))):
        raise ValueError(f"With 'valid', one of {a.shape} and {b.shape} must fit in the other.")
    if method == "auto":
        method = signal.choose_conv_method(np.empty(a.shape), np.empty(b.shape), mode)
    full = _by_fft(a, b) if method == "fft" else _direct(a, b)
    return full[tuple(_kept(m, n, mode) for m, n in zip(a.shape, b.shape))].copy()


@unless_plain
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    """The cross-correlation: the convolution with `in2` reversed and conjugated."""
    return convolve(in1, conjugate(np.flip(as_array(in2))), mode, method)
