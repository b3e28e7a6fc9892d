"""Text by which two processes can tell whether they have the same data and settings."""

import hashlib
import re
from typing import Any


def digest(arrays: Any) -> str:
    """A hash of the dtypes, shapes and numbers of contiguous arrays. None is skipped."""
    found = hashlib.sha256()
    for array in arrays:
        if array is not None:
            found.update(f"{array.dtype}{array.shape}".encode())
            found.update(array)
    return found.hexdigest()


def without_addresses(text: str) -> str:
    """`text` less the address in a function's repr, which differs from one process to the next."""
    return re.sub(r" at 0x\w+", "", text)
