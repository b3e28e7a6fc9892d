"""Run a formula on CuPy arrays as one kernel.

Starting a kernel takes 10 µs or more, which is longer than most of them run, and Adam's update
alone would start 13. So the formula is run on `Term`s, which write down each step as a line of C.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .devices import is_cupy, library

Formula = Callable[..., Any]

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
    np.bitwise_xor: "{} ^ {}",
    np.right_shift: "{} >> {}",
    np.absolute: "abs({})",
    np.sqrt: "sqrt({})",
    np.exp: "exp({})",
    np.log1p: "log1p({})",
    np.isnan: "isnan({})",
    np.where: "{} ? {} : {}",
    np.maximum: "isnan({0}) || {0} > {1} ? {0} : {1}",
    np.minimum: "isnan({0}) || {0} < {1} ? {0} : {1}",
}
C_TYPES = {"float32": "float", "float64": "double", "int32": "int", "int64": "long long"}


class Term(np.lib.mixins.NDArrayOperatorsMixin):
    """A variable of a kernel. `dtype` is also the type of any number that meets it."""

    __slots__ = ("dtype", "kernel", "name")

    def __init__(self, kernel: Kernel, name: str, dtype: np.dtype) -> None:
        self.kernel, self.name, self.dtype = kernel, name, dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None) -> Term:
        return self.kernel.step(FORMS[ufunc], args, self.dtype)  # `a += b` only rebinds `a`

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Term:
        return self.kernel.step(FORMS[function], args, self.dtype)

    def astype(self, dtype: Any) -> Term:
        dtype = np.dtype(dtype)
        return self.kernel.step(f"({C_TYPES[dtype.name]}) {{}}", [self], dtype)


class Kernel:
    """`formula`, for `count` arrays of this dtype. It returns an array, or a tuple of several.

    The numbers in it are inputs too, so that a new learning rate needs no new compilation.
    """

    def __init__(self, formula: Formula, count: int, dtype: np.dtype) -> None:
        self.lines: list[str] = []
        self._numbers: list[np.generic] = []
        results = formula(*[Term(self, f"x{i}", dtype) for i in range(count)])
        results = results if type(results) is tuple else (results,)
        self._run = _compiled(
            "\n".join(self.lines + [f"y{i} = {y.name};" for i, y in enumerate(results)]),
            (dtype,) * count,
            tuple([number.dtype for number in self._numbers]),
            tuple([y.dtype for y in results]),
        )

    def __call__(self, *arrays: Any) -> Any:
        return self._run(*arrays, *self._numbers)

    def step(self, form: str, args: Any, dtype: np.dtype) -> Term:
        names = [arg.name if type(arg) is Term else self._number(dtype.type(arg)) for arg in args]
        name = f"t{len(self.lines)}"
        self.lines.append(f"auto {name} = {form.format(*names)};")
        return Term(self, name, dtype)

    def _number(self, number: np.generic) -> str:
        self._numbers.append(number)
        return f"c{len(self._numbers) - 1}"


@lru_cache(maxsize=256)
def _compiled(source: str, *groups: tuple[np.dtype, ...]) -> Any:
    arrays, numbers, results = (
        [f"{dtype} {letter}{i}" for i, dtype in enumerate(dtypes)]
        for letter, dtypes in zip("xcy", groups)
    )
    inputs, outputs = ", ".join(arrays + numbers), ", ".join(results)
    return library("cuda").ElementwiseKernel(inputs, outputs, source, "minigrad_formula")


def fused(formula: Formula, *args: Any) -> Any:
    """`formula(*args)`, for a formula that never changes: as one kernel, if it can be one."""
    for arg in args:
        if not is_cupy(arg) or arg.dtype != args[0].dtype:
            return formula(*args)
    return _quickest(formula, len(args), args[0].dtype)(*args)


@lru_cache(maxsize=256)
def _quickest(formula: Formula, count: int, dtype: np.dtype) -> Formula:
    try:
        kernel = Kernel(formula, count, dtype)
    except (KeyError, AttributeError, TypeError):  # it uses something that a Term lacks
        return formula
    return kernel if len(kernel.lines) > 1 else formula
