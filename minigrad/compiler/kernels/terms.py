"""Have a large reduction compute its terms as it goes, so that they are never written out.

`exp(-(x[:, None] - y) ** 2).sum(1)` then reads two vectors and needs no matrix. A `Map` moves into
a reduction if nothing else reads it, or if to repeat it costs less than to store it. `fuse` drops
those that are left without a reader.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..llvm.elementary import FORMS
from ..llvm.machine import Target
from ..lowering.layouts import order_of, restored
from ..lowering.memory import Memory, View
from ..lowering.statements import Map, Reduce, Statement, Term, targets
from .fuse import reads

LARGE = 2**12  # terms
MOST_STEPS = 32  # of a term, whose code is written out several times
TO_MEMORY = 32  # cycles that it takes a vector to go to main memory and back
OUTSIDE = -1  # the position of whatever reads the results


def with_terms(
    statements: list[Statement], results: list[Memory], target: Target
) -> list[Statement]:
    if not any(map(_is_large, statements)):
        return statements
    flow = _Flow(statements, results, target)
    return [flow.with_term(at) if _is_large(s) else s for at, s in enumerate(statements)]


def _is_large(s: Statement) -> bool:
    return type(s) is Reduce and s.op != "flip" and s.operands[0].size >= LARGE


class _Flow:
    """Which statements, by their positions, write and read each memory."""

    def __init__(self, statements: list[Any], results: list[Memory], target: Target) -> None:
        self.statements, self.target = statements, target
        self.readers = defaultdict[Memory, set[int]](set, {m: {OUTSIDE} for m in results})
        self.writers = defaultdict[Memory, list[int]](list)
        self.maps: dict[int, Map] = {}  # that could move
        for at, statement in reversed(list(enumerate(statements))):
            if isinstance(statement, Map | Reduce) and not self.readers[statement.target.memory]:
                continue
            for view, _ in reads(statement):
                self.readers[view.memory].add(at)
            for view in targets(statement):
                self.writers[view.memory].append(at)
            if type(statement) is Map and statement.target.size >= LARGE and _is_plain(statement):
                self.maps[at] = statement
        self.repeatable: dict[int | None, set[int]] = {}  # each with the maps that lead to it
        for at in reversed(self.maps):
            if self._is_cheap(chain := {at}.union(*map(self._chain, self.maps[at].operands))):
                self.repeatable[at] = chain

    def with_term(self, position: int) -> Reduce:
        reduction, moved = self.statements[position], self._moved(position)
        operands: dict[View, int] = {}
        steps: dict[Any, int] = {}
        numbers: dict[View, int] = {}

        def number(view: View) -> int:
            if view not in numbers:
                made = self.maps[at] if (at := self._maker(view)) in moved else None
                if made and all(inputs := _as_seen(made, view)):
                    step = made.op, made.dtypes, tuple(map(number, inputs))
                    numbers[view] = steps.setdefault(step, ~len(steps))
                else:
                    numbers[view] = operands.setdefault(view, len(operands))
            return numbers[view]

        factors = tuple(map(number, reduction.operands))
        term = Term(tuple(steps), factors)
        return reduction._replace(operands=tuple(operands), term=term) if steps else reduction

    def _moved(self, position: int) -> set[int]:
        """The statements that the reduction at this position does itself."""
        own, repeated, waiting = {position}, set[int](), self._makers(position)
        while waiting and len(own) + len(repeated) < MOST_STEPS:
            waiting.remove(at := max(waiting))  # by now, all of its readers are decided
            readers = self.readers[self.maps[at].target.memory]
            if readers <= own:
                own.add(at)
                waiting |= self._makers(at)
            elif all(i != OUTSIDE and type(self.statements[i]) in (Map, Reduce) for i in readers):
                repeated |= self.repeatable.get(at, set())
        return own | repeated

    def _maker(self, view: View) -> int | None:
        """The map that makes all of this array, if the view shows each element once."""
        at, *others = self.writers[view.memory] or [OUTSIDE]
        is_made = at in self.maps and not others
        return at if is_made and view.transpose(order_of(view)).is_whole() else None

    def _makers(self, position: int) -> set[int]:
        found = map(self._maker, self.statements[position].operands)
        return {at for at in found if at is not None}

    def _chain(self, view: View) -> set[int]:
        return self.repeatable.get(self._maker(view), set())

    def _is_cheap(self, chain: set[int]) -> bool:
        """Whether these maps are quick, and read at most one large array, stored anyway."""
        maps, result = [self.maps[at] for at in chain], self.maps[max(chain)].target
        sources = {x.memory for made in maps for x in made.operands if not self._chain(x)}
        large = [memory for memory in sources if 4 * memory.size > result.size]
        storing = min(2 * result.size * result.dtype.itemsize / self.target.l2, TO_MEMORY)
        is_quick = len(maps) <= MOST_STEPS and sum(FORMS[m.op].cycles for m in maps) <= storing
        return is_quick and len(large) <= 1 and all(map(self._is_stored, large))

    def _is_stored(self, memory: Memory) -> bool:
        is_fused = all(at in self.maps for at in self.readers[memory])
        return not (self.writers[memory] and is_fused)


def _is_plain(made: Map) -> bool:
    is_direct = made.op != "masked" and all(x.index is None for x in made.operands)
    return is_direct and made.target.is_whole() and not made.accumulate


def _as_seen(made: Map, view: View) -> list[Any]:
    """A map's operands, arranged as `view` arranges its result. None for one that cannot be."""
    order = order_of(view)
    turned = [x.reshape(view.transpose(order).shape) for x in made.operands]
    return [x and restored(x, order) for x in turned]
