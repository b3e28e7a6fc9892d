"""Run a formula on CuPy arrays as one kernel.

Starting a kernel takes about 10 µs, which is far longer than most of them run, and Adam's update
alone would start 13. So the formula is run on `Term`s, which write down each step as a line of C.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .devices import is_cupy, library

FORMS: dict[Any, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.negative: "-{}",
    np.equal: "{} == {}",
    np.less: "{} < {}",
    np.greater_equal: "{} >= {}",
    np.bitwise_and: "{} & {}",
    np.absolute: "abs({})",
    np.sqrt: "sqrt({})",
    np.exp: "exp({})",
    np.log1p: "log1p({})",
    np.isnan: "isnan({})",
    np.where: "{} ? {} : {}",
    np.maximum: "isnan({0}) || {0} > {1} ? {0} : {1}",
    np.minimum: "isnan({0}) || {0} < {1} ? {0} : {1}",
}


class Term(np.lib.mixins.NDArrayOperatorsMixin):
    """A variable of a kernel."""

    __slots__ = ("kernel", "name")

    def __init__(self, kernel: Kernel, name: str) -> None:
        self.kernel, self.name = kernel, name

    @property
    def dtype(self) -> np.dtype:
        return self.kernel.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None) -> Term:
        return self.kernel.step(ufunc, args)  # `a += b` only rebinds `a`

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Term:
        return self.kernel.step(function, args)


class Kernel:
    """Numbers become inputs too, so that a new learning rate needs no new kernel."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.inputs: list[Any] = []
        self.lines: list[str] = []

    def input(self, x: Any) -> Term:
        self.inputs.append(x if is_cupy(x) else self.dtype.type(x))
        return Term(self, f"x{len(self.inputs) - 1}")

    def step(self, function: Any, args: Any) -> Term:
        names = [(arg if type(arg) is Term else self.input(arg)).name for arg in args]
        result = Term(self, f"t{len(self.lines)}")
        self.lines.append(f"auto {result.name} = {FORMS[function].format(*names)};")
        return result

    def run(self, results: list[Term]) -> Any:
        lines = self.lines + [f"y{i} = {result.name};" for i, result in enumerate(results)]
        return _compiled("\n".join(lines), len(self.inputs), len(results))(*self.inputs)


@lru_cache(maxsize=256)
def _compiled(source: str, inputs: int, outputs: int) -> Any:
    x, y = (", ".join(f"T {v}{i}" for i in range(n)) for v, n in (("x", inputs), ("y", outputs)))
    return library("cuda").ElementwiseKernel(x, y, source, "minigrad_formula")


def fused(formula: Callable[..., Any], *args: Any) -> Any:
    """`formula(*args)`, where it uses only `FORMS`. It returns an array, or a tuple of several."""
    dtypes = {arg.dtype for arg in args if is_cupy(arg)}
    if len(dtypes) != 1 or (dtype := dtypes.pop()) not in (np.float32, np.float64):
        return formula(*args)
    kernel = Kernel(dtype)
    results = formula(*[kernel.input(arg) if is_cupy(arg) else arg for arg in args])
    return kernel.run(list(results) if type(results) is tuple else [results])
