"""From another library's `state_dict()` to ours."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core import Value
from .members import Member, is_numbers
from .snapshots import MARK

TRANSPOSED = (
    "{} seems to come from PyTorch, whose Linear keeps its weight as (out, in) where a Layer has "
    '(in, out). Pass layout="torch", or layout="minigrad" if you have transposed it yourself.'
)


def in_our_layout(state: Any, held: list[Member], layout: str | None) -> dict[str, Any]:
    """The state, with the names and axes that these members of a model have."""
    if not isinstance(state, Mapping):
        raise TypeError(f"Expected a dict such as state_dict() gives, not {type(state).__name__}.")
    if layout not in (None, "minigrad", "torch"):
        raise ValueError(f'layout must be "torch", "minigrad" or None, not {layout!r}.')
    numbers = [
        member for member in held if isinstance(member.item, Value) or is_numbers(member.item)
    ]
    if layout is None:
        _check_not_torchs(state, numbers)
    if layout != "torch":
        return {name: _plain(x) for name, x in state.items()}
    places = {name: member for member in numbers for name in (member.path, _torch_name(member))}
    placed = [state[name] for name in places if _is_tensor(state.get(name))]
    ours = {}
    for name, x in state.items():
        if (place := places.get(name)) is not None:
            x = np.transpose(_plain(x)) if _is_transposed(place) else _plain(x)
            ours[place.path + MARK * is_numbers(place.item)] = x
            continue
        is_tied = _is_tensor(x) and any(map(x.is_set_to, placed))  # PyTorch lists each of its names
        if not (is_tied or name.endswith("num_batches_tracked")):  # BatchNorm has no use for that
            ours[name] = _plain(x)
    return ours


def _plain(x: Any) -> Any:
    if not _is_tensor(x):
        return x
    is_narrow = x.is_floating_point() and x.element_size() < 4  # NumPy has no bfloat16
    return (x.float() if is_narrow else x).numpy(force=True)


def _check_not_torchs(state: Mapping[str, Any], numbers: list[Member]) -> None:
    """A square weight fits either way round, so go by where the numbers come from."""
    suspects = []
    for member in filter(_is_transposed, numbers):
        x, shape = state.get(member.path), member.item.shape
        if x is None:
            if _torch_name(member) in state:
                raise ValueError(TRANSPOSED.format(_torch_name(member)))
        elif shape == shape[::-1]:
            # `tensor.numpy()` has the tensor as its base.
            lent = _is_tensor(getattr(x, "base", None)) and x.flags.c_contiguous
            suspects += [member.path] * (shape != (1, 1) and (lent or _is_tensor(x)))
        elif np.shape(x) == shape[::-1]:
            raise ValueError(
                f"{member.path} has shape {shape}, but the state holds {shape[::-1]} for it. "
                'If the state is PyTorch\'s, pass layout="torch".'
            )
    if suspects:
        raise ValueError(TRANSPOSED.format(suspects[0]))


def _is_tensor(x: Any) -> bool:
    return type(x).__module__.partition(".")[0] == "torch"


def _is_transposed(member: Member) -> bool:
    return _is_named_by(member, "_transposed_in_torch")


def _torch_name(member: Member) -> str:
    keys = []
    while member.holder:
        if not _is_named_by(member, "_unnamed_in_torch"):
            keys.append(str(member.key))
        member = member.holder
    return ".".join(reversed(keys))


def _is_named_by(member: Member, note: str) -> bool:
    """Whether the class of this member's holder names it in this attribute."""
    return getattr(type(member.holder.item), note, ...) == member.key
