"""`class_weight`, as a weight for each sample."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ...tracing import trees
from .arrays import checked_rows
from .dataset import Dataset, as_weights

NO_LABELS = (
    "class_weight needs one array of targets, of whole-number labels or one-hot rows. "
    "Use sample_weight."
)


def looks_one_hot(data: Dataset) -> bool:
    """Whether the targets that count sum to 1 along their last axis. Labels may too, by chance."""
    if trees.is_branch(data.y) or len(data.y.shape) < 2 or data.y.shape[-1] < 2:
        return False
    counted = data.y[:][_sample_weights(data.y[:].sum(axis=-1), data.weight) > 0]
    return bool(np.all(counted >= 0) and np.allclose(counted.sum(axis=-1), 1, atol=1e-3))


def weigh_classes(
    data: Dataset, class_weight: Any, one_hot: bool = False, *, is_all: bool = True
) -> Dataset:
    """`data` with each sample's weight multiplied by that of its class.

    A sample is a row or a step. Unless this `is_all` of the data, it may lack some classes.
    """
    if trees.is_branch(data.y):
        raise ValueError(NO_LABELS)
    y = data.y[:]
    weight = _sample_weights(y.sum(axis=-1) if one_hot else y, data.weight)
    known = np.nan_to_num(y, posinf=0, neginf=0)
    if one_hot:
        labels, totals = np.arange(y.shape[-1]), np.tensordot(weight, known, weight.ndim)
    elif np.any(known % 1):
        raise ValueError(NO_LABELS)
    else:
        labels = np.unique(y[np.isfinite(y)])
        which = np.searchsorted(labels, known).clip(max=max(len(labels) - 1, 0))
        totals = np.bincount(which.ravel(), weight.ravel())

    if isinstance(class_weight, Mapping):
        if not is_all and all(isinstance(label, Real) for label in class_weight):
            class_weight = dict.fromkeys(labels.tolist(), 1) | dict(class_weight)
        given = label_weights(labels.tolist(), class_weight, "labels in y")
        factors = checked_rows(given, "class_weight")
    elif not (isinstance(class_weight, str) and class_weight == "balanced"):
        raise TypeError(f'class_weight is "balanced" or {{label: weight}}, not {class_weight!r}.')
    elif is_all:
        shares = np.count_nonzero(totals) * totals
        factors = np.divide(totals.sum(), shares, out=np.zeros(len(totals)), where=totals > 0)
    else:
        raise ValueError('"balanced" needs all of y at once. With batches, pass {label: weight}.')

    found = known @ factors if one_hot else factors[which]
    # A gap has no class. It keeps its weight, so that the loss still judges it.
    found[~np.isfinite(y.sum(axis=-1) if one_hot else y)] = 1
    found = found * _spread(data.weight, found.shape)
    return data._replace(weight=as_weights(found, len(y), name="class_weight"))


def label_weights(labels: list[Any], class_weight: Mapping[Any, Any], name: str) -> list[Any]:
    """Each label's weight, 1 unless given. `name` is what an error calls the labels."""
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class. Only with a label left unnamed too does it look like a slip.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the {name} are {labels}.")
    return [class_weight.get(label, 1) for label in labels]


def _sample_weights(samples: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """One for each of `samples`, and 0 at a gap."""
    if weight is not None and weight.ndim > samples.ndim:
        return np.ones(samples.shape)  # a weight for each element: these are no one-hot rows
    return np.isfinite(samples) * _spread(weight, samples.shape)


def _spread(weight: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    if weight is None:
        return np.ones(shape)
    if weight.shape != shape[: weight.ndim]:
        raise ValueError(f"sample_weight has shape {weight.shape}, but the labels have {shape}.")
    return weight.reshape(weight.shape + (1,) * (len(shape) - weight.ndim))
