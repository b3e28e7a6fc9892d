"""Scans that take turns, such as an epoch's whole batches and its short last one."""

from __future__ import annotations

from collections.abc import Callable
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from ...core import current
from ...tracing.arguments import rebuild
from .executable import Executable


class Scan(NamedTuple):
    """An executable, and the stacks whose rows take the place of its first leaves."""

    executable: Executable
    leaves: list[Any]
    stacks: list[np.ndarray]


def can_take_turns(scans: list[Scan]) -> bool:
    pairs = permutations([scan.executable for scan in scans], 2)
    return not any(a is b or a.reads_what_is_cleared_by(b) for a, b in pairs)


class Turns:
    """Each scan is cut into `total` equal pieces, and a turn runs the next piece of each.

    Python may run between turns, but not these executables. `results` has each scan's, of which a
    row is written only when its call has succeeded.
    """

    def __init__(self, scans: list[Scan], total: int, fits: Callable[[Executable], bool]) -> None:
        self._scans, self._total, self._fits = scans, total, fits
        self._turn = [(scan.executable.runner, len(scan.stacks[0]) // total) for scan in scans]
        self.results = [executable.start_scan(*arguments) for executable, *arguments in scans]
        self._taken, self._mode, self._layout = 0, current(), _layout(scans)

    def take(self, count: int) -> list[Any] | None:
        """Each scan's results in `count` more turns, or None if a trace no longer fits."""
        scans, first = self._scans, self._taken
        assert first + count <= self._total, "native code would read past the stacks"
        if first and not self._still_fit():
            return None
        results = self.upcoming(count)
        for executable, leaves, _ in scans + scans[:-1]:  # a later one may move what they share
            executable.bind(leaves)
        self._taken += count
        for executable, leaves, _ in scans:
            executable.load(leaves)
        try:
            for runner, rows in self._turn * count:
                runner.advance(rows)
        except BaseException:
            self._taken = self._total  # there is no going on
            raise
        finally:
            for scan in scans:
                scan.executable.release(stacks_too=self._taken == self._total)
        for executable, leaves, _ in scans:
            executable.clear_gradients(leaves)
        return results

    def upcoming(self, count: int) -> list[Any]:
        """The part of each scan's results that the next `count` turns will fill."""
        return [
            _rows(result, slice(self._taken * rows, (self._taken + count) * rows))
            for result, (_, rows) in zip(self.results, self._turn)
        ]

    def _still_fit(self) -> bool:
        unchanged = current() is self._mode and _layout(self._scans) == self._layout
        return unchanged and all(self._fits(scan.executable) for scan in self._scans)


def _layout(scans: list[Scan]) -> list[Any]:
    """An array's shape and dtype can be changed in place. All scans share the same arrays."""
    return [(x.shape, x.dtype) for x in scans[0].leaves if type(x) is np.ndarray]


def _rows(result: Any, rows: slice) -> Any:
    return rebuild(result, lambda array: array if array is None else array[rows])
