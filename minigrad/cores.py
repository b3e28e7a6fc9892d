"""Keep NumPy's BLAS off the cores that compiled code is about to use.

After a product on several threads, OpenBLAS keeps them spinning for about 0.1 s, and a compiled
step runs at half speed meanwhile. So the few eager products that precede one use a single thread.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

SMALL_PRODUCT = 2**17  # multiplications, below which BLAS starts no threads anyway

_lock = Lock()
_limits: list[Any] = []  # the first one knows the setting to go back to


def _after_fork() -> None:
    """The threads that hold the lock or a limit are not in the child."""
    global _lock
    _lock = Lock()
    if _limits:
        _limits[0].restore_original_limits()
        _limits.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_on_one_core(wanted: bool = True) -> Iterator[None]:
    """The setting is the whole process's, so of several threads the last to leave restores it."""
    if not wanted:
        yield
        return
    with _lock:
        _limits.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            if len(_limits) == 1:
                _limits[0].restore_original_limits()
            del _limits[-1:]  # a fork may have emptied it
