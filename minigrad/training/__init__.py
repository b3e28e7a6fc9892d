"""Training in one call, prediction and pre-training.

`fitting` is the place to start. It checks the `data`, tries the `step` in `dry_runs`, and hands
both to the `loop`. Between epochs it attends to `metrics`, `stopping` and `checkpoints`.
"""

from .fitting import fit
from .history import History
from .prediction import predict
from .pretraining import pretrain
from .stopping import EarlyStopping

__all__ = ["EarlyStopping", "History", "fit", "predict", "pretrain"]
