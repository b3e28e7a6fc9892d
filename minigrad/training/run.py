"""Everything that changes as `fit` runs, which is what a checkpoint must hold."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from .. import random
from ..saving.archive import FIT, OUTSIDE, Arrays, prefixed, section
from ..saving.states import set_state, state_of
from .history import History
from .step import Step


@dataclass
class Run:
    step: Step
    history: History
    seed: int = 0  # of the shuffles
    best: Arrays = field(default_factory=dict)  # the weights at `history.best_epoch`
    halted: bool = False  # by a callback

    def state(self) -> Arrays:
        """Copies of all the numbers. `mg.load` takes them for a saved model and optimizer."""
        own = {
            "random": np.array(random.counter()),
            "seed": np.array(self.seed),
            "halted": np.array(self.halted),
            "best_epoch": np.array(self.history.best_epoch or 0),
            **prefixed("best/", self.best),
            **prefixed("curves/", {k: np.array(c) for k, c in self.history.curves.items()}),
        }
        return state_of(self.step.model, self.step.optimizer) | prefixed(FIT, own)

    def set_state(self, arrays: Arrays) -> None:
        """The inverse of `state`."""
        own = section(arrays, FIT)
        set_state(self.step.model, self.step.optimizer, arrays)
        random.counter().data = own["random"]
        self.seed, self.halted = int(own["seed"]), bool(own["halted"])
        self.best, self.history.best_epoch = section(own, "best/"), int(own["best_epoch"]) or None
        if self.best:  # format 1 has only the latest of the parameters outside the model
            self.best = prefixed(OUTSIDE, section(arrays, OUTSIDE)) | self.best
        self.history.curves = {k: own[f"curves/{k}"].tolist() for k in self.history.curves}
