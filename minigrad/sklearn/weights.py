"""`coefs_` and `intercepts_`: lists of arrays whose items are the network's own."""

from __future__ import annotations

from typing import Any, NoReturn

from ..core import Value
from ..nn.snapshots import restore


class Weights(list[Any]):
    """The numbers of some parameters. Assigning to an item assigns to its parameter."""

    def __init__(self, name: str, parameters: list[Value]) -> None:
        super().__init__(parameter.data for parameter in parameters)
        self._name, self._parameters = name, parameters

    def __setitem__(self, index: Any, arrays: Any) -> None:
        chosen = range(len(self))[index]
        positions, arrays = (chosen, [*arrays]) if type(index) is slice else ([chosen], [arrays])
        if len(arrays) != len(positions):
            self._refuse()
        targets = {f"{self._name}[{i}]": self._parameters[i] for i in positions}
        restore(targets, dict(zip(targets, arrays)))
        super().__setitem__(slice(None), [parameter.data for parameter in self._parameters])

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"{self._name} has one array for each of the {len(self)} layers, in their order. For "
            "other layers, set hidden_layer_sizes and fit. For a list of your own, use list(...)."
        )

    append = extend = insert = pop = remove = clear = reverse = sort = _refuse
    __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> Any:
        return list, (list(self),)  # a copy is tied to no network
