"""From a Python function to a `Program`: tracers, the trace, and guards on what it assumed."""

from ..frames import users_line
from . import trees
from .program import Equation, Loop, Program, Var, reached_in_loop, recomputed, variables
from .trace import OnGpu, Trace, Traced, peek
from .tracer import (
    NUMBERS,
    TraceError,
    Tracer,
    are_bare,
    example_of,
    innermost,
    is_number,
    number,
    refusal,
    running,
)

__all__ = [
    "NUMBERS",
    "Equation",
    "Loop",
    "OnGpu",
    "Program",
    "Trace",
    "TraceError",
    "Traced",
    "Tracer",
    "Var",
    "are_bare",
    "example_of",
    "innermost",
    "is_number",
    "number",
    "peek",
    "reached_in_loop",
    "recomputed",
    "refusal",
    "running",
    "trees",
    "users_line",
    "variables",
]
