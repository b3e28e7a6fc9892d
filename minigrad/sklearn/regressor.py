"""`MLPRegressor`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array

from .. import losses
from ..core import Value
from ..nn.settings import choice
from ..training.step import Loss
from .base import FLOATS, BaseMLP


def _squared_error(prediction: Any, target: Any, weight: Any = None) -> Value:
    """Half the square, summed over a sample's outputs: what scikit-learn descends."""
    return 0.5 * prediction.shape[1] * losses.mse(prediction, target, weight)


LOSSES: dict[str, Loss] = {
    "squared_error": _squared_error,
    "absolute_error": losses.mae,
    "mse": losses.mse,
    "mae": losses.mae,
    "huber": losses.huber,
}


@dataclass(repr=False, eq=False, kw_only=True)
class MLPRegressor(MultiOutputMixin, RegressorMixin, BaseMLP):
    """A neural network for regression, with the parameters of scikit-learn's and two more.

    loss     "squared_error", "absolute_error", "huber", or a function of the predictions and the
             targets, both (N, outputs)
    dropout  the share of hidden units that each step leaves out

    `solver` is "adam" or "sgd". After fitting, `model_` is the `nn.MLP`.
    """

    loss: str | Loss = "squared_error"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on `X`, (N, features), and `y`, (N,) or (N, outputs)."""
        self._learn(X, y, sample_weight, partial=False)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train one more epoch on these rows."""
        self._learn(X, y, sample_weight, partial=True)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The predictions: (N,) for one output, else (N, outputs)."""
        outputs = self._outputs(X)
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def _targets(self, y: Any, weight: Any, fresh: bool, **options: Any) -> tuple[Any, Any, int]:
        y = check_array(y, dtype=FLOATS, ensure_2d=False, input_name="y").reshape(len(y), -1)
        if not fresh and y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} column(s), but earlier had {self.n_outputs_}.")
        return y, weight, y.shape[1]

    def _loss(self) -> Loss:
        return self.loss if callable(self.loss) else LOSSES[choice("loss", self.loss, LOSSES)]

    def _score(self, outputs: np.ndarray, y: np.ndarray, weight: Any) -> float:
        """`r2_score`, without the checks that would take longer than a small epoch."""
        weight = np.ones(len(y)) if weight is None else weight
        left, total = (weight @ (y - guess) ** 2 for guess in (outputs, weight @ y / weight.sum()))
        shares = np.divide(left, total, out=np.sign(left), where=total > 0)
        return float(1 - shares.sum() / len(shares))
