"""What `fit` returns."""

from dataclasses import dataclass, field


@dataclass(repr=False)
class History:
    """One number an epoch for each of `curves`: "loss", "val_loss", a metric, its "val_" twin.

    `best_epoch`, counted from 1, is the one whose weights early stopping keeps. `compiled` says
    whether the steps ran as native code.
    """

    curves: dict[str, list[float]] = field(default_factory=lambda: {"loss": []})
    best_epoch: int | None = None
    compiled: bool = field(default=False, compare=False)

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

    def __repr__(self) -> str:
        return f"History(epochs={self.epochs}{', ' * bool(self.loss)}{self.summary()})"
