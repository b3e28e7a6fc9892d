"""What `fit` returns."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(repr=False)
class History:
    """One number an epoch for each of `curves`: "loss", "val_loss", a metric, its "val_" twin.

    `best_epoch`, counted from 1, is the one whose weights early stopping keeps. `why_not_compiled`
    says why the latest steps did not run as native code, and is None if they did.
    """

    curves: dict[str, list[float]] = field(default_factory=lambda: {"loss": []})
    best_epoch: int | None = None
    why_not_compiled: str | None = field(default="No step was taken.", compare=False)

    @property
    def compiled(self) -> bool:
        """Whether the latest steps ran as native code."""
        return self.why_not_compiled is None

    @property
    def loss(self) -> list[float]:
        """Each epoch's mean of the batches' losses, penalty included, each before its update."""
        return self.curves["loss"]

    @property
    def epochs(self) -> int:
        """The number of epochs finished, counted from the first that a checkpoint holds."""
        return len(self.loss)

    def summary(self) -> str:
        """The latest point of each curve, as text."""
        return ", ".join(f"{name}={curve[-1]:.4g}" for name, curve in self.curves.items() if curve)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "compiled" in state:  # pickled by 0.1.0
            self.why_not_compiled = None if vars(self).pop("compiled") else "No reason was kept."

    def __repr__(self) -> str:
        return f"History(epochs={self.epochs}{', ' * bool(self.loss)}{self.summary()})"
