"""Parameter groups, as PyTorch spells them: `[{"params": ..., "lr": 0.1}, ...]`."""

from collections.abc import Iterable, Iterator, Mapping
from inspect import signature
from typing import Any


class Group(Mapping[str, Any]):
    """An optimizer's parameters and settings as a dict. Setting an item changes the optimizer."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def __getitem__(self, name: str) -> Any:
        if name not in list(self):
            raise KeyError(name)
        return getattr(self._optimizer, name)

    def __setitem__(self, name: str, setting: Any) -> None:
        # A constructor that is still running has yet to set the attributes that it will have.
        known = dict.fromkeys([*self, *signature(type(self._optimizer)).parameters, "name"])
        if name not in known:
            raise ValueError(f"A group has no setting {name!r}. It may have: {', '.join(known)}.")
        setattr(self._optimizer, name, setting)

    def __iter__(self) -> Iterator[str]:
        public = [name for name in vars(self._optimizer) if not name.startswith("_")]
        return iter("lr" if name == "schedule" else name for name in public)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))


def split(params: Any) -> list[tuple[Any, dict[str, Any] | None]]:
    """(parameters, settings) for each group. Without groups, one pair, whose settings are None."""
    if isinstance(params, Iterator):
        params = list(params)
    if not isinstance(params, list | tuple) or not any(isinstance(g, Mapping) for g in params):
        return [(params, None)]
    if not all(isinstance(group, Mapping) and "params" in group for group in params):
        raise TypeError('Each group is a dict with "params", as in {"params": ..., "lr": 0.1}.')
    groups = [dict(group) for group in params]
    return [(_reusable(group.pop("params")), group) for group in groups]


def _reusable(params: Iterable[Any]) -> Any:
    return list(params) if isinstance(params, Iterator) else params
