"""`MLPClassifier`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target, unique_labels
from sklearn.utils.validation import column_or_1d

from .. import losses
from ..core import Value
from ..nn.settings import choice
from ..ops.activations import log_softmax
from ..training.data.class_weights import label_weights, weigh_classes
from ..training.data.dataset import Dataset
from ..training.step import Loss
from .base import BaseMLP

LOSSES: dict[str, Loss] = {
    "log_loss": losses.cross_entropy,
    "cross_entropy": losses.cross_entropy,
    "hinge": losses.hinge,
    "squared_hinge": losses.squared_hinge,
    "multiclass_hinge": losses.multiclass_hinge,
    "perceptron": losses.perceptron,
}


def _logistic_loss(logits: Any, target: Any, weight: Any = None) -> Value:
    """Summed over a sample's labels, as the likelihood of them all is."""
    return logits.shape[1] * losses.binary_cross_entropy(logits, target, weight)


def _is_likelihood(estimator: MLPClassifier) -> bool:
    return estimator.loss in ("log_loss", "cross_entropy", losses.cross_entropy)


@dataclass(repr=False, eq=False, kw_only=True)
class MLPClassifier(ClassifierMixin, BaseMLP):
    """A neural network that classifies, with the parameters of scikit-learn's and three more.

    loss          "log_loss", "hinge", "squared_hinge", "multiclass_hinge", "perceptron", or a
                  function of the scores, (N, classes), and the positions in `classes_`, (N,)
    dropout       the share of hidden units that each step leaves out
    class_weight  `{label: weight}` or "balanced"; it multiplies `sample_weight`

    `solver` is "adam" or "sgd". After fitting, `model_` is the `nn.MLP`.
    """

    loss: str | Loss = "log_loss"
    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on `X`, (N, features), and labels `y`: (N,), or (N, labels) of 0 and 1."""
        self._learn(X, y, sample_weight, partial=False)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train one more epoch on these rows. The first call lists all `classes` to come."""
        if classes is None and not hasattr(self, "classes_"):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if self.class_weight == "balanced":
            raise ValueError(
                'partial_fit sees too few rows for class_weight="balanced". Pass a dict, from '
                "sklearn.utils.class_weight.compute_class_weight."
            )
        self._learn(X, y, sample_weight, partial=True, classes=classes)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores, (N, classes). For two classes, (N,): above 0 means `classes_[1]`."""
        scores = self._outputs(X)
        if self._multilabel or len(self.classes_) > 2:
            return scores
        return scores[:, 0] if self.n_outputs_ == 1 else scores[:, 1] - scores[:, 0]

    def predict(self, X: Any) -> np.ndarray:
        """The labels, shaped like `y`."""
        found = self._decide(self._outputs(X))
        return found if self._multilabel else self.classes_[found]

    @available_if(_is_likelihood)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, without its underflow."""
        scores = self._outputs(X)
        if self._multilabel:
            return -np.logaddexp(0, -scores)
        return log_softmax(np.pad(scores, ((0, 0), (int(self.n_outputs_ == 1), 0))))

    @available_if(_is_likelihood)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, (N, classes). Only the log loss gives these."""
        return np.exp(self.predict_log_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.loss != "multiclass_hinge"
        return tags

    def _targets(self, y: Any, weight: Any, fresh: bool, **options: Any) -> tuple[Any, Any, int]:
        y = y.toarray() if hasattr(y, "toarray") else y
        check_classification_targets(y)
        multilabel = y.ndim == 2 and type_of_target(y) == "multilabel-indicator"
        if multilabel and (self.class_weight is not None or not np.isin(y, (0, 1)).all()):
            raise ValueError("Several labels a row must each be 0 or 1, and take no class_weight.")
        y = y.astype(int) if multilabel else column_or_1d(y, warn=True)
        present = np.array([*(range(y.shape[1]) if multilabel else np.unique(y))])
        listed = options.get("classes")
        classes = present if listed is None else unique_labels(listed)
        if fresh:
            if len(classes) < 2:
                raise ValueError(f"y has only one class, {classes[0]}. A classifier needs two.")
            self.classes_, self._multilabel = classes, multilabel
        elif listed is not None and not np.array_equal(classes, self.classes_):
            raise ValueError(f"classes is {classes}, but earlier calls had {self.classes_}.")
        if multilabel != self._multilabel or not {*present} <= {*self.classes_}:
            raise ValueError(f"y has the labels {present}, but the classes are {self.classes_}.")

        if not multilabel:
            y = np.searchsorted(self.classes_, y)
        if self.class_weight is not None:
            weight = weigh_classes(Dataset(y, y, weight), self._class_weights()).weight
        one_logit = len(self.classes_) == 2 and self.loss == "log_loss" and not multilabel
        return y, weight, 1 if one_logit else len(self.classes_)

    def _class_weights(self) -> Any:
        """`class_weight`, by position in `classes_` instead of by label."""
        if not isinstance(self.class_weight, Mapping):
            return self.class_weight
        return dict(enumerate(label_weights(self.classes_.tolist(), self.class_weight, "classes")))

    def _loss(self) -> Loss:
        if _is_likelihood(self) and (self._multilabel or self.n_outputs_ == 1):
            return _logistic_loss
        return self.loss if callable(self.loss) else LOSSES[choice("loss", self.loss, LOSSES)]

    def _decide(self, scores: np.ndarray) -> np.ndarray:
        if self._multilabel:
            return (scores > 0).astype(int)
        return (scores[:, 0] > 0).astype(int) if self.n_outputs_ == 1 else scores.argmax(axis=1)

    def _score(self, outputs: np.ndarray, y: np.ndarray, weight: Any) -> float:
        right = (self._decide(outputs) == y).reshape(len(y), -1).all(axis=1)
        return float(np.average(right, weights=weight))

    def _strata(self, y: np.ndarray) -> Any:
        return y if len(self.classes_) == 2 and not self._multilabel else None
