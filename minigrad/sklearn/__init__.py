"""Multi-layer perceptrons as scikit-learn estimators, trained by `mg.fit`."""

from ..extras import require

require("sklearn", "sklearn")

from .classifier import MLPClassifier  # noqa: E402
from .regressor import MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
