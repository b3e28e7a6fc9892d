"""Whether a program's helper threads pay, which only a clock can tell.

The same step can be 1.7 times as fast on two cores that share a cache, and half as fast on two
that do not, or that another program is using. The system may move threads at any time, so now and
then we try the other way. Both give the same bits.
"""

from __future__ import annotations

from math import inf

CYCLES_A_TRIAL = 2e6
CYCLES_A_WAKING = 1e9  # a woken thread spins for a while, on a core that another program may need
SLOW = 1.25  # times the pace alone, which is about that of helpers that are still waking
LEAST_GAIN = 1.1  # helpers also slow what runs next, which finds its data in their caches


class Pacer:
    """Do the next `left` cycles of work `shared` among threads or alone, and `report` the time.

    A round has four stints: a long and a short one the usual way, then two short ones the other
    way, of which the first only wakes the threads or gathers the data in one cache.
    """

    def __init__(self, cycles_a_run: float) -> None:
        self._trial = max(2 * cycles_a_run, CYCLES_A_TRIAL)
        self._usually_shared, self._patience = True, 4.0  # the long stint, in trials
        self._backoff = 2.0  # grows each time that the threads lose
        self._paces: list[float] = []  # seconds a cycle, in this round's stints so far
        self._pace_alone = inf  # at the last trial
        self._was_slow = False
        self._start_stint()

    def report(self, cycles: float, seconds: float) -> None:
        self.left -= cycles
        self._cycles += cycles
        self._seconds += seconds
        # One slow report may be an interruption. Two mean that another program has started.
        is_slow = self.shared and not self._paces and seconds > SLOW * cycles * self._pace_alone
        has_slowed, self._was_slow = is_slow and self._was_slow, is_slow
        if self.left < 1 or has_slowed:
            self._paces.append(seconds / cycles if has_slowed else self._seconds / self._cycles)
            self._start_stint()

    def _start_stint(self) -> None:
        if len(self._paces) >= 4:
            paces, self._paces = self._paces, []
            # An interruption only ever adds time. But threads must pay for those of a long stint,
            # unless it was the very first, in which the memory was new.
            pays = self._usually_shared and self._pace_alone < inf
            self._choose(paces[0] if pays else min(paces[:2]), paces[3])
        stint = len(self._paces)
        self.shared = self._usually_shared == (stint < 2)
        self.left = self._trial * (self._patience, 1, 0.5, 1)[stint]
        self._cycles = self._seconds = 0.0

    def _choose(self, usual: float, other: float) -> None:
        """Threads that lost are soon tried again, since interruptions hit them most."""
        together, alone = (usual, other) if self._usually_shared else (other, usual)
        shared, self._pace_alone = LEAST_GAIN * together < alone, alone
        longest = min(max(200 * (other / usual - 1), 30), 1000)  # so that trials cost about 1%
        if not shared:
            longest = max(longest, CYCLES_A_WAKING / self._trial)
            self._patience = self._backoff = min(4 * self._backoff, longest)
        elif self._usually_shared:
            self._patience, self._backoff = longest, 2
        else:  # a short trial may have been lucky
            self._patience = 8
        self._usually_shared = shared
