"""Training in one call, prediction and pre-training.

`fitting` is the place to start: it runs a `step` in a `loop` over checked `data`, and between
epochs attends to `metrics`, `stopping` and the `checkpoint`.
"""

from .fitting import fit
from .history import History
from .prediction import predict
from .pretraining import pretrain
from .stopping import EarlyStopping

__all__ = ["EarlyStopping", "History", "fit", "predict", "pretrain"]
