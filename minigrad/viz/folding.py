"""How a graph is made to fit: fold scalar arithmetic, then modules, then leave parts out.

The answer gives each value an owner, and values with one owner share a box. An owner is a value,
a module's `Call`, or `LEFT_OUT`.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ..core import Value
from .ancestry import Ancestry, Call
from .style import folded

LEFT_OUT = object()
ARITHMETIC = ("add", "subtract", "multiply", "negative")


def fold(
    ancestry: Ancestry, depth: int | None, max_nodes: int, closed: Callable[[Call], bool]
) -> tuple[dict[Value, Any], list[str]]:
    """Each value's owner, leaves first and then in the order that they ran, and what was folded.

    With no `depth`, the calls that are `closed` are single boxes even where there is room.
    """
    values = [*ancestry.leaves, *ancestry.arguments]
    calls = [ancestry.calls.get(value, ()) for value in values]
    limits = [
        next((i for i, call in enumerate(c) if depth is None and closed(call)), len(c))
        for c in calls
    ]
    asked = max(limits) if depth is None else min(depth, max(limits))
    few = max(1, max_nodes // 8)

    def owners_at(level: int, formulas: dict[Value, Any]) -> dict[Value, Any]:
        return {
            v: c[i] if (i := min(level, limit)) < len(c) else formulas.get(v, v)
            for v, c, limit in zip(values, calls, limits)
        }

    if _fits(ancestry, owners := owners_at(asked, {}), max_nodes):
        return owners, []
    formulas = _formulas(ancestry, few)
    for level in range(asked, -1, -1):
        if _fits(ancestry, owners := owners_at(level, formulas), max_nodes):
            break
    else:
        owners = _last_boxes(ancestry, owners, few)
    return owners, [folded(level, max_nodes)] * (level < asked)


def _fits(ancestry: Ancestry, owners: dict[Value, Any], max_nodes: int) -> bool:
    """Whether there are few enough boxes, and arrows: those are what a layout takes long on."""
    if len(set(owners.values())) > max_nodes:
        return False
    pairs = {(owners[p], owners[op]) for op in ancestry.arguments for p in ancestry.parents(op)}
    return sum(source is not target for source, target in pairs) <= 2 * max_nodes


def _formulas(ancestry: Ancestry, few: int) -> dict[Value, Any]:
    """Owners that make one box of a scalar neuron: its weights, products, sums and activation."""
    calls = defaultdict(tuple, ancestry.calls).__getitem__
    owners: dict[Value, Any] = {}
    user: dict[Value, Any] = {}  # the only box that uses a value, or None if there are several
    for value in reversed(ancestry.arguments):
        owner = user.get(value)
        plain = value.op in ARITHMETIC and not (value.label or value.shape)
        plain = plain and value not in ancestry.results and value not in ancestry.labels
        if owner is None or not plain or calls(value) != calls(owner):
            owner = value
        owners[value] = owner
        for parent in ancestry.parents(value):
            if user.setdefault(parent, owner) is not owner:
                user[parent] = None

    scalars = [leaf for leaf in ancestry.leaves if leaf.requires_grad and not leaf.shape]
    scalars = [leaf for leaf in scalars if leaf not in ancestry.results]
    if len(scalars) > few:
        alone = {v: user[v] for v in scalars if user[v] is not None and calls(v) == calls(user[v])}
        if len(scalars) - len(alone) > few:  # as in a batch, where every sample uses every weight
            owners |= dict.fromkeys(scalars, LEFT_OUT)
        owners |= alone
    return owners


def _last_boxes(ancestry: Ancestry, owners: dict[Value, Any], few: int) -> dict[Value, Any]:
    """Keep the last boxes; then the leaves that they use, and those that have a name."""
    kept: set[Any] = set()
    used: list[Value] = []
    for operation in reversed(ancestry.arguments):
        if owners[operation] not in kept and len(kept) == few:
            break
        kept.add(owners[operation])
        used += [parent for parent in ancestry.parents(operation) if not parent.primitive]
    leaves = [v for v in dict.fromkeys(used + ancestry.named_leaves()) if owners[v] is v]
    kept.update(leaves[:few], [owners[result] for result in ancestry.results][:few])
    return {value: owner if owner in kept else LEFT_OUT for value, owner in owners.items()}
