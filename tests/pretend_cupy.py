"""What tests use for CuPy where there is no GPU: NumPy's arithmetic, with CuPy's habits.

It refuses arrays from the CPU, and lets pass the mistakes that CuPy is known to let pass. It says
nothing else about CuPy's own numbers.
"""

import re
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from scipy.signal import fftconvolve

C = {"float": "f4", "double": "f8", "int": "i4", "long long": "i8"}
SCALARS = (bool, int, float, complex, np.generic)
# Those of NumPy's that CuPy 14.2 lacks, among the ones that minigrad supports.
MISSING = {np.spacing, np.maximum.reduce, np.minimum.reduce, np.logical_and.reduce}
MISSING |= {np.maximum.accumulate}
OTHERWISE = {
    np.floor_divide: lambda a, b: np.floor(a / b).astype(np.result_type(a, b)),
    np.power: lambda a, b: np.float_power(a, b).astype(np.result_type(a, b)),
    np.argsort: lambda a, axis=-1: np.argsort(a, axis, stable=True),
    np.convolve: lambda a, v, mode: fftconvolve(a, v, mode),
}
raising = []


def inside(x, strict=True):
    if isinstance(x, ndarray):
        return x._array
    if strict and isinstance(x, np.ndarray):
        raise TypeError(f"Unsupported type {type(x)}")
    return type(x)(inside(part, strict) for part in x) if type(x) in (list, tuple) else x


def outside(x):
    """CuPy has no scalars, only arrays with no axes."""
    if isinstance(x, np.ndarray | np.generic):
        return ndarray(x.shape, x.dtype, np.asarray(x))
    if isinstance(x, list | tuple):
        return getattr(type(x), "_make", type(x))(map(outside, x))
    return x


def forwarded(function, strict=True):
    def call(*args, **kwargs):
        if "out" in kwargs:
            kwargs["out"] = inside(kwargs["out"])
        with np.errstate(all="ignore"):
            return outside(function(*inside(args, strict), **kwargs))

    return call


class Device(tuple):
    __module__ = "cupy.cuda.device"


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"
    device = Device()

    def __init__(self, shape, dtype, memory):
        self._array = self.data = memory
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, memory.ndim, memory.size
        self.strides = memory.strides

    def __getattr__(self, name):
        if name.startswith("_") or name in ("flags", "ctypes"):
            raise AttributeError(name)
        found = getattr(self._array, name)
        return forwarded(found) if callable(found) else outside(found)

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        known = all(isinstance(x, (ndarray, np.ndarray, *SCALARS)) for x in args)
        if function in MISSING or not known:
            return NotImplemented
        return forwarded(OTHERWISE.get(function, function))(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        if not set(types) <= {ndarray, np.ndarray}:
            return NotImplemented
        if function in (np.stack, np.concatenate) and set(map(type, args[0])) != {ndarray}:
            raise TypeError("Only cupy arrays can be joined")
        try:
            return forwarded(OTHERWISE.get(function, function))(*args, **kwargs)
        except np.linalg.LinAlgError:
            if raising:
                raise
            return args[-1] * np.nan

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getitem__(self, index):
        part = outside(self._array[self._within(index)])
        part.base = self
        return part

    def __setitem__(self, index, values):
        index, values = self._within(index), inside(values)
        if len(index) == 1 and np.ndim(index[0]) == np.ndim(values) == self.ndim == 1:
            rows = np.arange(len(self))[index]
            index, values = rows[::-1], values[::-1]  # the first write wins
        self._array[index] = values

    def _within(self, index):
        """An array of indices is never out of range."""
        index = inside(index if type(index) is tuple else (index,), strict=False)
        try:
            self._array[index]
        except IndexError:
            return tuple(0 * i if isinstance(i, np.ndarray) else i for i in index)
        return index

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self._array)

    def __int__(self):
        return int(self._array)

    def __float__(self):
        return float(self._array)

    def __reduce__(self):
        return outside, (self._array.copy(),)

    def get(self):
        return self._array.copy()


def ElementwiseKernel(inputs, outputs, source, name):
    """Reads the lines of C as Python."""
    source = re.sub(r"= (.*) \? (\w+) : (\w+)", r"= where(\1, \2, \3)", source.replace("auto ", ""))
    source = re.sub(r"\((float|double|int|long long)\) (\w+)", r"\2.astype(C['\1'])", source)
    source = re.sub(r"\|\| (\w+ . \w+)", r"| (\1)", source)

    def run(*arrays):
        names = dict(zip(re.findall(r"[xc]\d+", inputs), arrays, strict=True))
        exec(source, vars(np) | {"C": C}, names)
        results = tuple(np.array(names[name]) for name in re.findall(r"y\d+", outputs))
        return results if results[1:] else results[0]

    return forwarded(run)


@contextmanager
def errstate(linalg):
    raising.append(linalg)
    try:
        yield
    finally:
        raising.pop()


array = asarray = forwarded(np.array, strict=False)
zeros, empty, arange = map(forwarded, (np.zeros, np.empty, np.arange))
add, maximum = (SimpleNamespace(at=forwarded(ufunc.at)) for ufunc in (np.add, np.maximum))
lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(as_strided=forwarded(np.lib.stride_tricks.as_strided))
)
cuda = SimpleNamespace(Device=Device, runtime=SimpleNamespace(memGetInfo=lambda: (2**30, 2**30)))
cupyx = SimpleNamespace(errstate=errstate)
