"""What scikit-learn's perceptrons do between epochs: change the rate, and decide when to stop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..optim import SGD
from ..training import History


class Monitor:
    """A callback for `fit`. It watches the score that `validate` gives, or else the loss."""

    def __init__(
        self, estimator: Any, rows: int, seen: int, validate: Callable[[], float] | None
    ) -> None:
        self.estimator, self.rows, self.validate = estimator, rows, validate
        self.seen = seen  # rows, over all epochs
        self.scores: list[float] = []
        self.best_state: dict[str, np.ndarray] = {}
        self.converged = False
        self._best, self._stalled = -np.inf, 0

    def __call__(self, history: History) -> bool:
        settings, optimizer = self.estimator, self.estimator.optimizer_
        self.seen += self.rows
        figure = self.validate() if self.validate else -history.loss[-1]
        if self.validate:
            self.scores.append(figure)
            if figure > self._best:
                self.best_state = self.estimator.model_.state_dict()
        self._stalled = self._stalled + 1 if figure < self._best + settings.tol else 0
        self._best = max(self._best, figure)

        schedule = settings.learning_rate if settings.solver == "sgd" else "constant"
        if schedule == "invscaling":
            _set_rate(optimizer, settings.learning_rate_init / (self.seen + 1) ** settings.power_t)
        if self._stalled > settings.n_iter_no_change:
            if schedule == "adaptive" and optimizer.lr > 1e-6:
                _set_rate(optimizer, optimizer.lr / 5)
                self._stalled = 0
            else:
                self.converged = True
        return self.converged


def _set_rate(optimizer: SGD, rate: float) -> None:
    """Change the rate for new gradients only: in scikit-learn, momentum keeps its old pace."""
    state = optimizer.state_dict()
    for name in state:
        if name.startswith("velocity."):
            state[name] *= optimizer.lr / rate
    optimizer.load_state_dict(state)
    optimizer.lr = rate
