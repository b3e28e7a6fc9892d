"""What keeps a trace from going stale: checks on the Python state that the function reads.

`bytecode` lists the paths that a function's code reads, such as `cfg.alpha`. `walk` follows them
through live objects, into every function that may be called, and notes `facts` about what it
finds, with `kinds` to tell objects apart. A trace is good while those facts hold.

No guard sees state outside Python's objects (a file, a clock, a C extension's memory), a name
that is looked up through `globals()` or `eval`, or a change to the code of a library.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import TraceError
from .facts import conjunction, undrawn
from .walk import Walk


class Guards:
    """The state that `function(*args, **kwargs)` can read, taken just before it is traced.

    `hold()` says whether all of it is still the same. `snapshots` lists the arrays that this
    compares in full, each as its path and its size in bytes. `values` are the `Value`s met.
    """

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        walk = Walk(function, args, kwargs)
        lasting = sorted(walk.facts.values(), key=lambda fact: fact.nbytes)  # cheap ones first
        self.hold: Callable[[], bool] = conjunction(lasting)
        self.snapshots = [(fact.path, fact.nbytes) for fact in lasting if fact.nbytes]
        self._lasting, self._refusals = lasting, walk.refusals
        # Others may draw from these between calls. Only the function itself must not.
        shared = [undrawn(np.random, "np.random"), undrawn(random, "random")]
        self._sources = (shared if walk.may_draw else []) + walk.sources
        self.values, self.uses_gpu = list(walk.values), walk.uses_gpu

    def check_unchanged(self) -> None:
        """Raise `TraceError` if running the function changed the state, and change it back."""
        suspects = self._sources if self.hold() else self._sources + self._lasting
        broken = [fact for fact in suspects if fact.complaint and not fact.holds()]
        complaints = [fact.complain() for fact in broken] + self._refusals
        for fact in broken:
            with suppress(Exception):  # not everything can be put back
                fact.undo()
        if complaints:
            raise TraceError(complaints[0])
