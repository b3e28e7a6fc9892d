"""Plots on matplotlib, which the `plot` extra installs. Each takes and returns an `Axes`."""

from .viz.plots.boundary import boundary
from .viz.plots.parameters import gradients, weights
from .viz.plots.training import history, loss_surface

__all__ = ["boundary", "gradients", "history", "loss_surface", "weights"]
