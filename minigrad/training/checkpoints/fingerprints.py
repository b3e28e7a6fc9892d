"""Text by which two processes can tell whether they have the same data and settings."""

import hashlib
import re
import zlib
from typing import Any

import numpy as np

from ...tracing import trees
from ..data.arrays import chunks


def digest(data: Any) -> str:
    """A hash of the dtypes, shapes and numbers of a tree of checked rows."""
    found = hashlib.sha256()
    for array in trees.leaves(data):
        found.update(f"{array.dtype}{array.shape}".encode())
        for _, part in chunks(array):
            found.update(part.data)
    return found.hexdigest()


def fingerprint(item: Any) -> str:
    """A hash of an array, or of anything that its repr gives in full."""
    if type(item) is np.ndarray:
        return f"{item.dtype}{item.shape}{zlib.crc32(np.asarray(item, order='C').data)}"
    return hashlib.sha256(repr(item).encode()).hexdigest()


def alike(theirs: list[float], ours: list[float], again: list[float] | None = None) -> bool:
    """Whether two signatures agree, but for terms that came out otherwise when computed `again`."""
    if len(theirs) != len(ours):
        return False
    # Not exactly, since another machine rounds differently.
    close = np.isclose(ours, theirs, 1e-4, 1e-9, equal_nan=True)
    return bool(np.all(close | (again is not None and np.not_equal(ours, again))))


def without_addresses(text: str) -> str:
    """`text` less the address in a function's repr, which differs from one process to the next."""
    return re.sub(r" at 0x\w+", "", text)
