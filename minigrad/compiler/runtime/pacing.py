"""Whether a program's helper threads pay, which only a clock can tell.

The same step can be 1.7 times as fast on two cores that share a cache, and half as fast on two
that do not, or that another program is using. The system may move threads at any time, so now and
then we try the other way. Both give the same bits.
"""

from __future__ import annotations

from collections.abc import Generator

CYCLES_A_TRIAL = 2e6
LEAST_GAIN = 1.1  # helpers also slow what runs next, which finds its data in their caches


class Pacer:
    """Do the next `left` cycles of work `shared` among threads or alone, and `report` the time."""

    def __init__(self, cycles_a_run: float) -> None:
        self._stints = _stints(trial=max(2 * cycles_a_run, CYCLES_A_TRIAL))
        self.shared, self.left = next(self._stints)
        self._cycles = self._seconds = 0.0

    def report(self, cycles: float, seconds: float) -> None:
        self.left -= cycles
        self._cycles += cycles
        self._seconds += seconds
        if self.left < 1:
            self.shared, self.left = self._stints.send(self._seconds / self._cycles)
            self._cycles = self._seconds = 0.0


def _stints(trial: float) -> Generator[tuple[bool, float], float, None]:
    """An interruption only ever adds time, and mostly to threads, which wait for one another."""
    shared, patience = True, 4
    while True:
        usual = min((yield shared, patience * trial), (yield shared, trial))
        yield not shared, trial / 2  # to wake the threads, or to gather the data in one cache
        other = yield not shared, trial
        together, alone = (usual, other) if shared else (other, usual)
        was_shared, shared = shared, LEAST_GAIN * together < alone
        longest = 200 if other > 1.3 * usual else 30
        patience = 8 if shared != was_shared else longest if shared else min(4 * patience, longest)
