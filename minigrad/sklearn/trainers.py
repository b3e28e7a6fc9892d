"""Networks that are kept with their traces, since a search fits the same design again and again.

A trace holds the very `Value`s that it was made with. So an estimator copies its numbers into a
kept network, trains that one, and copies them back.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

from .. import losses, nn, optim
from ..compiler.jitted import Jitted
from ..core import State
from ..nn.evaluation import evaluating
from ..training import predict
from ..training.loop import Traces

MOST_KEPT = 16  # by each thread
# In the data, the weights and the activations. Past this, a trace is a small part of a fit.
MOST_NUMBERS = 2**18


class Penalty:
    """scikit-learn's. Its strength is a `State`, so that another needs no new trace."""

    def __init__(self) -> None:
        self.strength = State(0.0)

    def __call__(self, model: nn.MLP, x: Any) -> Any:
        return self.strength.data / len(x) * losses.l2([layer.weight for layer in model.layers])


class Trainer(NamedTuple):
    """What `fit` must be given again if it is to reuse its traces."""

    model: nn.MLP
    optimizer: optim.Optimizer
    penalty: Penalty
    traces: Traces
    forward: Callable[[nn.MLP, Any], Any] = predict  # for validation; compiled in a kept trainer

    def load(self, other: Trainer) -> None:
        self.model.load_state_dict(other.model.state_dict())
        self.optimizer.load_state_dict(other.optimizer.state_dict())


class _Kept(threading.local):
    def __init__(self) -> None:
        self.trainers: list[tuple[Any, Trainer]] = []  # with their designs, the latest used last


_kept = _Kept()


def _forward(model: nn.MLP, X: Any) -> Any:
    with evaluating(model):
        return model(X).data


@contextmanager
def standing_in_for(own: Trainer, design: Any) -> Iterator[Trainer]:
    """A kept trainer with the numbers of `own`, which gets them back unless there is an error."""
    trainers = _kept.trainers
    at = next((i for i, (other, _) in enumerate(trainers) if other == design), None)
    if at is None:
        trainer = deepcopy(own)._replace(forward=Jitted(_forward, strict=True))
    else:
        trainer = trainers.pop(at)[1]
    trainer.load(own)
    yield trainer
    own.load(trainer)
    trainers.append((design, trainer))
    del trainers[:-MOST_KEPT]
