"""Early stopping."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Self

from ..nn.settings import amount, count, flag
from .history import History
from .step import NAMED_LOSSES


@dataclass(frozen=True)
class EarlyStopping:
    """Stop once `patience` epochs in a row have not improved a curve by more than `min_delta`.

    `fit` then restores the best epoch's weights, as it also does when the epochs run out.
    `maximize` says which way is better; only a metric of your own needs it.
    """

    patience: int = 10
    monitor: str = "val_loss"
    min_delta: float = 0.0
    maximize: bool | None = None

    def __post_init__(self) -> None:
        count("patience", self.patience)
        amount("min_delta", self.min_delta)
        if self.maximize is not None:
            flag("maximize", self.maximize)

    def among(self, curves: Sequence[str]) -> Self:
        """This rule with its direction settled, if its curve is one of these."""
        if self.monitor not in curves:
            raise ValueError(
                f"Early stopping watches {self.monitor!r}, but the curves are {list(curves)}. "
                "Pass validation=(X, y), or name one of those: mg.EarlyStopping(monitor=...)."
            )
        if self.maximize is not None:
            return self
        measure = self.monitor.removeprefix("val_")
        if measure not in ("accuracy", "loss", *NAMED_LOSSES):
            raise ValueError(
                f"Is a higher {measure} better? Give EarlyStopping maximize=True/False."
            )
        return replace(self, maximize=measure == "accuracy")

    def improved(self, history: History) -> bool:
        """Whether the latest epoch is the new best."""
        curve, sign = history.curves[self.monitor], -1 if self.maximize else 1
        best = inf if history.best_epoch is None else sign * curve[history.best_epoch - 1]
        return sign * curve[-1] < best - self.min_delta

    def exhausted(self, history: History) -> bool:
        """Whether patience has run out."""
        return history.epochs - (history.best_epoch or 0) >= self.patience
