"""Refusing an assignment to a module that would do nothing, or would end a parameter's training."""

import dis
from functools import lru_cache
from inspect import isfunction, signature, unwrap
from itertools import pairwise
from typing import Any

import numpy as np

from ..core import Value, current
from .members import is_ours
from .results import CONSTRUCTORS, note_replacement

NO_EFFECT = "Setting {} on this {} would do nothing. {}"
NOT_A_PARAMETER = (
    "{0} is a parameter, and {1} in its place would never train. To change its numbers, assign to "
    "{0}.data. To freeze it, set {0}.requires_grad = False."
)

# Names that people try on any module,
SWITCHES = {
    **dict.fromkeys(
        ("requires_grad", "requires_grad_", "trainable", "frozen", "freeze"),
        "Call freeze() or unfreeze().",
    ),
    **dict.fromkeys(("train", "eval", "is_training"), "Call train() or eval()."),
}
# and those that they try on our layers, of which each has a few.
SETTINGS = {
    **dict.fromkeys(
        (
            *("activation", "output", "dropout", "p", "rate", "eps", "epsilon", "momentum"),
            *("kernel_size", "stride", "padding", "dilation", "padding_mode", "padding_idx"),
            *("sizes", "shape", "channels", "n_items", "width", "n_visible", "n_hidden"),
            *("units", "in_features", "out_features", "use_bias", "affine", "track_running_stats"),
        ),
        "Set it on a part that has it, as in model.layers[0], or build the model anew.",
    ),
    **dict.fromkeys(
        ("weight", "weights", "kernel", "bias", "biases", "grad"),
        "Assign to a parameter's data or grad; named_parameters() lists them.",
    ),
    **dict.fromkeys(("lr", "learning_rate", "weight_decay"), "Give it to the optimizer."),
    "dtype": "Call astype(dtype).",
    "device": "Call to(device).",
}
WATCHED = SWITCHES | SETTINGS


def check_has_effect(module: Any, name: str, new: Any) -> None:
    """Refuse one of the `WATCHED` names, unless the module's code has a use for it."""
    kind: type = type(module)
    if name in vars(module) or isinstance(new, Value):
        return
    if name in ("requires_grad", "trainable"):
        is_argument = name in signature(kind).parameters and not is_ours(kind)
        is_used = is_argument or hasattr(kind, name) or name in _own_attributes(kind, "LOAD")
    elif is_ours(kind):
        is_used = name in _own_attributes(kind, "STORE")
    else:
        is_declared = any(name in vars(base) for base in kind.__mro__ if not is_ours(base))
        is_used = name in SETTINGS or is_declared or name in _own_attributes(kind, "")
    if not is_used:
        raise AttributeError(NO_EFFECT.format(name, kind.__name__, WATCHED[name]))


def check_replacement(module: Any, name: str, old: Value, new: Any) -> None:
    """Attend to `new` taking the place of `old`, outside any forward."""
    kind: type = type(module)
    if new is old or old.op or not old.requires_grad:
        return
    if isinstance(new, Value) and new.op:
        note_replacement(old, new)
    elif name in _own_attributes(kind, "STORE", but=CONSTRUCTORS):
        return  # a state that the module's own methods carry along
    elif type(new) in (np.ndarray, list, float, int):
        raise TypeError(NOT_A_PARAMETER.format(name, "plain numbers"))
    elif type(new) is Value and not (new.requires_grad or current().recording):
        raise TypeError(NOT_A_PARAMETER.format(name, "a result made under no_grad"))


@lru_cache(maxsize=256)
def _own_attributes(kind: type, verb: str, but: tuple[str, ...] = ()) -> set[str]:
    """The attributes of `self` that a class's methods "LOAD", "STORE", or with "", either."""
    found = set()
    for base in kind.__mro__:
        methods = [unwrap(f) for name, f in vars(base).items() if isfunction(f) and name not in but]
        for method in filter(isfunction, methods):
            for before, step in pairwise(dis.get_instructions(method)):
                # Since Python 3.13, one instruction may load two variables.
                variables = before.argval if type(before.argval) is tuple else (before.argval,)
                on_self = variables[-1:] == method.__code__.co_varnames[:1]
                if on_self and step.opname.endswith(f"{verb}_ATTR"):
                    found.add(step.argval)
    return found
