"""Compiled Fourier transforms, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg

NAMES = ("fft", "ifft", "rfft", "irfft")


def signal(name, shape, dtype):
    parts = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    return parts[0] if name == "rfft" else parts[0] + 1j * parts[1]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("shape", "n", "axis", "norm", "dtype"),
    [
        ((2,), 1, 0, None, "float64"),
        ((3, 9), 7, -1, "forward", "float64"),
        ((2, 50, 3), 118, 1, "ortho", "float32"),
        ((600,), 600, 0, "backward", "float64"),
    ],
)
def test_a_small_transform_is_native(name, shape, n, axis, norm, dtype):
    x, f = signal(name, shape, dtype), mg.jit(lambda x: getattr(np.fft, name)(x, n, axis, norm))
    found, expected = f(x), f.__wrapped__(x)
    assert found.dtype == expected.dtype
    assert_allclose(found, expected, 0, 16 * np.finfo(dtype).eps * abs(expected).max())
    assert "Run by NumPy: nothing" in f.explain()


@pytest.mark.parametrize("n", [2 * 67, 2**14])
def test_numpy_runs_a_large_one_or_one_with_a_large_prime(n):
    x, f = signal("fft", (n,), "float64"), mg.jit(lambda x: np.fft.fft(x))
    assert (f(x) == np.fft.fft(x)).all()


def test_the_ends_of_a_real_spectrum_are_real():
    spectrum = mg.jit(lambda x: np.fft.rfft(x))(x := signal("rfft", (60,), "float64"))
    assert not spectrum.imag[[0, -1]].any()
    spectrum.imag[[0, -1]] = np.nan  # which the inverse does not read
    assert_allclose(mg.jit(lambda z: np.fft.irfft(z))(spectrum), x)
