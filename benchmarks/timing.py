"""The method: check that the contestants agree, time them in turn, and report medians."""

import gc
import re
import subprocess
import sys
import time
from ast import literal_eval
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

# `run(n)` does the work n times, waits for it, and returns its last result: usually a loss.
Run = Callable[[int], Any]
Times = dict[str, float]

OURS = "minigrad"


@dataclass
class Bench:
    """The settings of one run of the benchmarks."""

    pattern: str
    rounds: int
    seed: int

    def chosen(self, rows: Iterable[Any]) -> Iterator[Any]:
        return (row for row in rows if re.search(self.pattern, str(row)))

    def race(
        self,
        runs: Mapping[str, Run],
        trial: int = 10,
        tolerance: float = 1e-3,
        span: float = 0.03,
        slow_to_start: bool = False,
    ) -> Times:
        """Seconds for one repetition, from timings of about `span` seconds each.

        First each contestant does `trial` repetitions, and all must arrive at the same result.
        With `slow_to_start`, what a run costs however short it is does not count.
        """
        check_agreement({name: run(trial) for name, run in runs.items()}, tolerance)
        gc.collect()
        gc.freeze()  # or each collection would also search every library that is loaded
        timings: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(self.rounds):
            for name, run in runs.items():
                gc.collect()
                _let_threads_sleep()
                timings[name].append(_steady_time(run, span, slow_to_start))
        return {name: median(seconds) for name, seconds in timings.items()}

    def race_steps(self, runs: Mapping[str, Run], dropout: bool, span: float = 0.03) -> Times:
        """Each library draws its own masks, so with dropout only mean losses can be compared."""
        if dropout:
            means = {name: np.mean([run(1) for _ in range(40)]) for name, run in runs.items()}
            check_agreement(means, tolerance=0.1)
        return self.race(runs, tolerance=np.inf if dropout else 1e-3, span=span)

    def race_once(
        self, jobs: Mapping[str, Callable[[], tuple[float, Any]]], tolerance: float = 1e-3
    ) -> Times:
        """For jobs that cannot be warmed up. Each times itself and returns (seconds, result)."""
        _let_threads_sleep()
        rounds = [{name: job() for name, job in jobs.items()} for _ in range(self.rounds)]
        check_agreement({name: result for name, (_, result) in rounds[0].items()}, tolerance)
        return {name: median(results[name][0] for results in rounds) for name in jobs}


def timed(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def repeated(work: Callable[[], Any], finish: Callable[[Any], Any]) -> Run:
    def run(n: int) -> Any:
        for _ in range(n):
            result = work()
        return finish(result)

    return run


def in_new_process(code: str) -> Any:
    """What this code prints, as a Python literal, in an interpreter with nothing loaded yet."""
    checkout = Path(__file__).parent.parent
    return literal_eval(
        subprocess.check_output([sys.executable, "-c", code], cwd=checkout, text=True)
    )


def call_in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    name = function.__name__
    return in_new_process(f"from {function.__module__} import {name}; print({name}(*{args!r}))")


def check_agreement(results: Mapping[str, Any], tolerance: float) -> None:
    (first, expected), *others = results.items()
    for name, found in others:
        error = np.max(np.abs(np.subtract(found, expected)))
        if np.shape(found) != np.shape(expected) or not error <= tolerance * np.max(
            np.abs(expected)
        ):
            raise AssertionError(f"{name} and {first} do different work: {found} and {expected}.")


def _steady_time(run: Run, span: float, slow_to_start: bool) -> float:
    """Ever longer runs, until one fills the span. Those before it wake threads and fill caches."""
    first = timed(run, 1)[0]
    if first > 0.5:  # too long for warming up to matter
        return first
    start = min(first, timed(run, 1)[0]) if slow_to_start else 0.0
    span = max(span, 3 * start)  # so that the start's own scatter matters little
    n = 1 if first > span else 2
    while (seconds := timed(run, n + slow_to_start)[0] - start) < 0.7 * span:
        n = max(n + 1, int(n * span / max(seconds, span / 10)))
    return seconds / n


def _let_threads_sleep() -> None:
    """Thread pools spin for a while after their work, and would take a core from the next."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def heading(title: str, columns: Sequence[str]) -> None:
    print(f"\n### {title}\n")
    line("", *columns)
    print("|---" + "|--:" * len(columns) + "|", flush=True)


def line(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title: str, peers: Sequence[str], rows: Iterable[tuple[Any, Times]]) -> None:
    """Print each row as soon as it is measured. A peer that cannot do the job has no time."""
    for i, (label, times) in enumerate(rows):
        if i == 0:
            heading(title, [OURS, *peers, "ratio"])
        ratio = min(times[name] for name in peers if name in times) / times[OURS]
        cells = [duration(times[name]) if name in times else "" for name in (OURS, *peers)]
        line(label, *cells, f"**{ratio:.3g}**" if ratio < 999 else f"**{ratio:.0f}**")


def duration(seconds: float) -> str:
    scale, unit = (
        (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 9.995e-4 else (1e6, "µs")
    )
    return f"{seconds * scale:.3g} {unit}"
