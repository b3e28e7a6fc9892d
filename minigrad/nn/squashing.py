"""Recognizing probabilities, by the graph that made them, where a loss takes raw scores."""

from typing import Any

from ..core import Value
from ..ops.activations import sigmoid, softmax
from .dense import Layer
from .inputs import as_value
from .results import ancestors

SQUASHED = (
    "This loss takes raw scores (logits), but these have already been through a {0}. Leave the {0} "
    "out of the model, and apply it to predictions where you need probabilities."
)

# These move, copy or trim numbers, so probabilities stay probabilities.
MOVES = {"reshape", "transpose", "getitem", "broadcast_to", "concatenate", "stack"}
MOVES |= {"astype", "positive", "to", "maximum", "minimum"}
SUSPECTS = MOVES | {"sigmoid", "softmax", "log_softmax", "exp", "divide", "reciprocal", None}


def unsquashed(scores: Any, *allowed: str) -> Value:
    """`scores` as a `Value`, unless they come from a squashing function other than `allowed`."""
    scores = as_value(scores)
    if scores.op in SUSPECTS:
        sources = _sources(scores)
        # In `stack([1 - p, p])`, p decides.
        names = {_squasher(s) for s in sources if not (s.op == "subtract" and _below(s) <= sources)}
        if len(names) == 1 and (name := names.pop()) and name not in allowed:
            raise ValueError(SQUASHED.format(name))
    return scores


def _squasher(value: Value) -> str | None:
    """The name of the squashing function that this value comes from, even if it was written out."""
    if value.op in ("sigmoid", "softmax", "log_softmax"):
        return value.op
    if value.op is None:  # no graph was recorded, but a result still knows its layer
        layer: Any = (getattr(value, "scope", None) or [None])[-1]
        squashes = type(layer) is Layer and layer.activation in (sigmoid, softmax)
        return layer.activation.__name__ if squashes else None
    if value.op not in ("exp", "divide", "reciprocal"):
        return None
    for part in _below(value):
        within = {source.op for source in _below(part)}
        if value.op == "exp":  # exp(log_softmax(z)), exp(z - logsumexp(z))
            if part.op == "log_softmax" or (part.op == "subtract" and "logsumexp" in within):
                return "softmax"
        elif within == {"exp"} and {source.op for source in _below(value)} <= {"exp", part.op}:
            if part.op == "add":  # 1 / (1 + exp(-z)), exp(z) / (1 + exp(z))
                return "sigmoid"
            if part.op == "sum" and len(_below(value)) == 2:  # exp(z) / sum(exp(z))
                return "softmax"
    return None


def _sources(value: Value) -> set[Value]:
    """The values whose numbers were moved into this one."""
    return _below(value) if value.op in MOVES else {value}


def _below(value: Value) -> set[Value]:
    """The sources of this value's trainable arguments."""
    return {v for v in ancestors([value], through=MOVES) if v.requires_grad and v.op not in MOVES}
