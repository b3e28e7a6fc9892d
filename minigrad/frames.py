"""Finding the user's line on the call stack, for an error to name."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import FrameType

import numpy as np

OUR_FOLDER = os.path.dirname(__file__) + os.sep
NUMPY_FOLDER = os.path.dirname(np.__file__) + os.sep
_LIBRARIES = (OUR_FOLDER, NUMPY_FOLDER, contextlib.__file__)


def frames() -> Iterator[FrameType]:
    """The calls that are running, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def called_by_numpy() -> bool:
    """Whether the innermost call that is not ours is NumPy's."""
    files = (frame.f_code.co_filename for frame in frames())
    return next((f for f in files if not f.startswith(OUR_FOLDER)), "").startswith(NUMPY_FOLDER)


def users_frame() -> FrameType | None:
    """The innermost call that is neither ours nor NumPy's, if there is one."""
    for frame in frames():
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return frame
    return None
