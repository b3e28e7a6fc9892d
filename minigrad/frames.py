"""Finding the user's line on the call stack, for an error to name."""

import contextlib
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

import numpy as np

OUR_FOLDER = os.path.dirname(__file__) + os.sep
NUMPY_FOLDER = os.path.dirname(np.__file__) + os.sep
_SCIPY_FOLDER = os.path.join(os.path.dirname(NUMPY_FOLDER[:-1]), "scipy", "")
_LIBRARIES = (OUR_FOLDER, NUMPY_FOLDER, _SCIPY_FOLDER, contextlib.__file__)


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
    """The innermost call that is not ours, NumPy's or SciPy's, if there is one."""
    for frame in frames():
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return frame
    return None


def users_line() -> str:
    """Where the user's code is now, to end a message with."""
    return _shown(frame, frame.f_lineno) if (frame := users_frame()) else ""


def line_of(error: BaseException) -> str:
    """The user's line at which this error arose, to end a message with."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return _shown(frame, line)
    return ""


def _shown(frame: FrameType, line: int) -> str:
    file = frame.f_code.co_filename
    return f"\n  {file}, line {line}: {linecache.getline(file, line).strip()}"
