"""Count the cores that compiled code may use, and keep NumPy's BLAS off them.

After a product on several threads, OpenBLAS keeps them spinning for about 0.1 s, and a compiled
step runs at half speed meanwhile. So the few eager products that precede one use a single thread.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

SMALL_PRODUCT = 2**17  # multiplications, below which BLAS starts no threads anyway
MOST_THREADS = 8  # the networks that we are for gain nothing from more
# Where Linux's two versions of control groups keep a container's quota and its period.
CGROUP = Path("/sys/fs/cgroup")
QUOTA_FILES = ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]

_lock = Lock()
_limits: list[Any] = []  # the first one knows the setting to go back to


def thread_limit() -> int:
    """As many threads as we may use cores, or as OMP_NUM_THREADS asks for if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    limits = [cores or 1, int(asked) if asked.isdigit() else MOST_THREADS, MOST_THREADS]
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # the quota is "max" or -1 if there is none
            quota, period = (int(n) for name in names for n in (CGROUP / name).read_text().split())
            limits += [-(-quota // period)] if quota > 0 else []
    return max(1, min(limits))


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
