"""What `jit` keeps for a call that it runs as plain Python."""

from collections.abc import Callable
from functools import partial

from .explain import Report
from .shortcut import never


class Uncompiled:
    """Takes an `Executable`'s place for as long as `fits()`."""

    ready = staticmethod(never)

    def __init__(self, reason: str, fits: Callable[[], bool] = lambda: True) -> None:
        self.report, self.fits = partial(Report, f"Not compiled: {reason}", []), fits
