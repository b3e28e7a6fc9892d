"""Files of format 1. Its writer saw only a model's direct members, and no layer in a namespace."""

import json

import numpy as np

from ..nn import Module
from ..nn.members import members
from ..optim import Optimizer
from .archive import OPTIMIZER, OUTSIDE, Arrays


def hidden_paths(model: Module, notes: dict[str, str]) -> set[str]:
    """The parts that the writer of the file with these notes did not see."""
    return {m.path for m in members(model) if not m.direct} if notes["version"] == "1" else set()


def upgraded(
    arrays: Arrays, notes: dict[str, str], model: Module, optimizer: Optimizer | None
) -> tuple[Arrays, dict[str, str]]:
    """The file as it would be written today. One that does not fit is left as it is."""
    if not (optimizer and (hidden := hidden_paths(model, notes))):
        return arrays, notes
    names = {parameter: name for name, parameter in model.named_parameters()}
    ours, theirs = [names.get(p) for p in optimizer.params], json.loads(notes["optimized"])
    # The optimizer was given the hidden parameters by hand, as outsiders, or it lacked them.
    places = [i for i, name in enumerate(ours) if len(ours) == len(theirs) or name not in hidden]
    if theirs != [None if ours[i] in hidden else ours[i] for i in places]:
        return arrays, notes

    new = {name: array for name, array in model.state_dict().items() if name in hidden}
    for i in set(range(len(ours))) - set(places):  # as if it had been frozen so far
        new[f"{OPTIMIZER}frozen_steps.{i}"] = arrays[f"{OPTIMIZER}t"]
        new |= {f"{OPTIMIZER}{s}.{i}": np.zeros(optimizer.params[i].shape) for s in optimizer.slots}
    for key, array in arrays.items():
        slot, _, position = key.rpartition(".")
        if key.startswith(OPTIMIZER) and position.isdigit():
            key = f"{slot}.{places[int(position)]}"
        elif key.startswith(OUTSIDE):
            i = places[int(key.removeprefix(OUTSIDE))]
            key = ours[i] or f"{OUTSIDE}{i}"
        new[key] = array
    return new, notes | {"optimized": json.dumps(ours)}
