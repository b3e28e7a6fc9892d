"""What scikit-learn's perceptrons do between epochs: change the rate, and decide when to stop."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler.jitted import Jitted
from ..nn import MLP
from ..nn.evaluation import evaluating
from ..optim import Optimizer
from ..training import History, predict
from ..training.data.dataset import Dataset

MOST_NUMBERS = 2**18  # in the held-out rows and their activations, if they are to run at once


def _forward(model: MLP, X: np.ndarray) -> np.ndarray:
    with evaluating(model):
        return model(X).data


class Record(NamedTuple):
    """The best figure so far, and the epochs in a row that have not beaten it by `tol`."""

    best: float = -np.inf
    stalled: int = 0


class Monitor:
    """A callback for `fit`. It watches the score on `held_out`, or else the loss."""

    def __init__(self, estimator: Any, rows: int, held_out: Dataset | None) -> None:
        self.estimator, self.rows, self.held_out = estimator, rows, held_out
        self.schedule = estimator.learning_rate if estimator.solver == "sgd" else "constant"
        self.scores: list[float] = []
        self.best_state: dict[str, np.ndarray] = {}
        self.converged = False
        widths = sum(sum(layer.weight.shape) for layer in estimator.model_.layers)
        self._epochs, self._forward = 0, Jitted(_forward, strict=True)
        X = held_out.X if held_out else None
        self._compiled = isinstance(X, np.ndarray) and len(X) * widths <= MOST_NUMBERS

    @property
    def due_in(self) -> int:
        """The epochs until the first after which there may be something to do."""
        if self.held_out or self.schedule == "invscaling":
            return 1
        return self.estimator.n_iter_no_change + 1 - self.estimator._record.stalled

    def __call__(self, history: History) -> bool:
        self._compiled &= history.compiled
        for loss in history.loss[self._epochs :]:
            self._end_epoch(loss)
        self._epochs = history.epochs
        return self.converged

    def _predict(self, X: np.ndarray) -> np.ndarray:
        if self._compiled:
            try:
                return self._forward(self.estimator.model_, X)
            except Exception:  # if eager code has this error too, it will say so
                self._compiled = False
        return predict(self.estimator.model_, X)

    def _end_epoch(self, loss: float) -> None:
        mlp, model, optimizer = self.estimator, self.estimator.model_, self.estimator.optimizer_
        mlp.t_ += self.rows
        best, stalled = mlp._record
        figure = -loss
        if self.held_out:
            X, y, weight = self.held_out
            figure = mlp._score(self._predict(X), y, weight)
            self.scores.append(figure)
            if figure > best:
                self.best_state = model.state_dict()
        stalled = stalled + 1 if figure < best + mlp.tol else 0

        if self.schedule == "invscaling":
            _set_rate(optimizer, mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t)
        if stalled > mlp.n_iter_no_change:
            if self.schedule == "adaptive" and optimizer.lr > 1e-6:
                _set_rate(optimizer, optimizer.lr / 5)
                stalled = 0
            else:
                self.converged = True
        mlp._record = Record(max(best, figure), stalled)


def _set_rate(optimizer: Optimizer, rate: float) -> None:
    """Change the rate for new gradients only: in scikit-learn, momentum keeps its old pace."""
    state = optimizer.state_dict()
    for name in state:
        if name.startswith("velocity."):
            state[name] *= optimizer.lr / rate
    optimizer.load_state_dict(state)
    optimizer.lr = rate
