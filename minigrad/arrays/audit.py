"""Catching the ways in which a transformed function could part from its plain self in silence."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..frames import users_line
from .scipy_calls import explain_scipy, is_librarys

CAUGHT = "The function caught this error, and so took a path that it does not take on plain arrays."
NOT_PANDAS = (
    "Arithmetic of a Value with a pandas Series or DataFrame gives a Value, which {}. Take the "
    "numbers with `.to_numpy()` first{}."
)
_CONVERSIONS = ("__array__", "__float__", "__complex__", "__bool__", "__index__")
_BY_COLUMN = {np.sum, np.mean, np.prod, np.max, np.min, np.cumsum, np.cumprod, np.all, np.any}


class Audit:
    """The context of one call of a user's function."""

    __slots__ = ("_token", "errors", "labels", "tables")

    def __enter__(self) -> None:
        self.errors: list[BaseException] = []  # that plain arrays would not have caused
        self.labels: dict[int, Any] = {}  # the latest pandas index of each length
        self.tables: set[tuple[int, ...]] = set()  # the shapes of data frames
        self._token = AUDIT.set(self)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        AUDIT.reset(self._token)
        if error:
            explain_scipy(error, self.errors)
            return
        for caught in filter(_is_caught_by_user, self.errors):
            caught.add_note(CAUGHT)
            raise caught

    def meet(self, table: Any) -> None:
        """Note an operand from pandas, which would pair its rows with others by their labels."""
        for index in table.axes:
            before, self.labels[len(index)] = self.labels.get(len(index), index), index
            if not index.equals(before) and index.isin(before).any():
                _refuse("pairs rows by position, and their labels differ here")
        if table.ndim == 2:
            self.tables.add(table.shape)

    def check_method(self, function: Any, x: Any, args: Any, kwargs: Any) -> None:
        """`x` may stand for a Series or a frame, whose methods have other defaults."""
        if is_librarys(sys._getframe(2)):
            return
        is_spread = function in (np.std, np.var)
        if is_spread and "ddof" not in kwargs:
            _refuse("has ddof=0 where pandas has 1", ", or pass ddof=")
        has_axis = args or "axis" in kwargs
        if (is_spread or function in _BY_COLUMN) and x.shape in self.tables and not has_axis:
            _refuse("goes over all axes where pandas goes down", ", or pass axis=")

    def check_index(self, x: Any, i: Any) -> None:
        """`x` may stand for a Series, which would take a whole number for a label."""
        index = self.labels.get(len(x)) if x.ndim == 1 and isinstance(i, int | np.integer) else None
        if index is None or index.dtype.kind not in "iu" or is_librarys(sys._getframe(2)):
            return
        if i in index and not (0 <= i < len(index) and index[i] == i):
            _refuse(f"takes [{i}] for a position where pandas takes it for a label")


AUDIT: ContextVar[Audit | None] = ContextVar("audit", default=None)
auditing = AUDIT.get


class _Noting:
    """A context whose `TypeError` stands even if the user's function catches it."""

    def __enter__(self) -> None: ...

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, TypeError) and (audit := auditing()):
            audit.errors.append(error)


noting = _Noting()


def _is_caught_by_user(error: Any) -> bool:
    """A traceback begins where its error was caught, or where C code made another one of it."""
    frame = error.__traceback__.tb_frame
    return not is_librarys(frame.f_back if frame.f_code.co_name in _CONVERSIONS else frame)


def _refuse(difference: str, remedy: str = "") -> None:
    with noting:
        raise TypeError(NOT_PANDAS.format(difference, remedy) + users_line())
