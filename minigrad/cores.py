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
_limit: Any = None  # while it is in force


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
    """The thread that holds the lock and the limit may not be in the child."""
    global _lock, _limit
    if _limit:
        _limit.restore_original_limits()
    _lock, _limit = Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_on_one_core(wanted: bool = True) -> Iterator[None]:
    """The setting is the whole process's, so of several threads only the first changes it."""
    global _limit
    if not (wanted and (lock := _lock).acquire(blocking=False)):
        yield
        return
    try:
        with _blas().limit(limits=1) as _limit:
            yield
    finally:
        _limit = None
        lock.release()
