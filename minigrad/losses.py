"""Losses, `(prediction, target) -> scalar Value`, and penalties to add to them.

A target is never broadcast: it has the shape that the loss asks for, give or take a last axis of
size 1. Classes lie on the last axis. `weight` holds one number a sample, (N,) or any leading part
of the prediction's shape, and a sample of weight 2 counts as two samples. One of weight 0 is left
out, whatever it holds. `reduction` is "mean", "sum", or "none" for each sample's weighted loss.
"""

from collections.abc import Iterable
from math import isfinite, prod
from typing import Any

import numpy as np

from .arrays import (
    Array,
    ArrayLike,
    as_array,
    asarray_like,
    device_of,
    in_dtype,
    is_complex,
    library,
)
from .core import Value, current
from .nn.inputs import as_value, positions, probabilities
from .nn.settings import amount, choice, count
from .nn.squashing import unsquashed
from .ops.activations import log_softmax, relu, softplus
from .ops.arithmetic import inexact
from .ops.checks import check
from .ops.reductions import mean_square
from .ops.shapes import Shape

MISMATCH = "A prediction of shape {} needs a target of shape {}, not {}."
BAD_LABEL = "With {0} scores a sample, labels are the whole numbers from 0 to {1}; got {{}}."
BAD_SIGN = "With one score a label, labels are either -1 and 1, or 0 and 1; got {}."
BAD_PROBABILITY = "A target probability must be from 0 to 1; got {}."
BAD_TOTAL = "A target shaped like the logits holds probabilities, but a row of it sums to {}."
BAD_WEIGHT = "A {}'s weight must be finite and not negative; got {{}}."
GAP = (
    "The target has a gap (NaN or inf) in row {}. Give it weight 0, fill it in, or write a loss "
    "that skips it, as np.nanmean does."
)
BAD_ACTIVATION = "kl_sparsity needs activations from 0 to 1, such as a sigmoid's; got {}."


def mse(prediction: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Value:
    """The mean squared difference, over all elements. Both have the same shape."""
    error = _error(prediction, target, weight)
    if weight is None and reduction == "mean" and 0 not in error.shape:
        return mean_square(error)
    return _reduced(error**2, error.shape, weight, reduction)


def half_sse(prediction: Any, target: Any, weight: Any = None, *, reduction: str = "sum") -> Value:
    """Half the sum of the squared differences. Both have the same shape."""
    return 0.5 * mse(prediction, target, weight, reduction=reduction)


def mae(prediction: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Value:
    """The mean absolute difference, over all elements. Both have the same shape."""
    error = _error(prediction, target, weight)
    return _reduced(abs(error), error.shape, weight, reduction)


def huber(
    prediction: Any, target: Any, delta: float = 1.0, weight: Any = None, *, reduction: str = "mean"
) -> Value:
    """The mean of half the squared difference, continued as a straight line beyond `delta`.

    Both have the same shape.
    """
    if not isinstance(delta, ArrayLike) and amount("delta", delta) == 0:
        raise ValueError("delta must be above 0. For the absolute error, use mae.")
    error = _error(prediction, target, weight)
    size, delta = abs(error), in_dtype(delta, error.dtype)
    terms = np.where(size <= delta, 0.5 * error**2, delta * (size - 0.5 * delta))
    return _reduced(terms, error.shape, weight, reduction)


def cross_entropy(
    logits: Any,
    target: Any,
    weight: Any = None,
    *,
    reduction: str = "mean",
    class_weight: Any = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
) -> Value:
    """The mean negative log-likelihood under `softmax(logits)`, for logits (..., classes).

    `target` holds class numbers, shaped (...), or probabilities, shaped like the logits.
    `class_weight` is one number a class. `label_smoothing` spreads that share of each target over
    all classes. Samples whose class number is `ignore_index` are left out.
    """
    logits, target = unsquashed(logits, "log_softmax"), as_array(target)
    samples, smoothing = logits.shape[:-1], amount("label_smoothing", label_smoothing, most=1)
    has_labels = target.shape != logits.shape or logits.shape[-1:] in ((), (1,))
    if ignore_index is not None:
        if not has_labels:
            raise ValueError("ignore_index needs class numbers. Give probabilities a weight of 0.")
        target, weight = _ignoring(ignore_index, _shaped(target, samples, logits), weight)
    target = (_labels if has_labels else _distribution)(logits, target, weight)
    log_p = log_softmax(_counted(logits, weight, samples))
    if has_labels and class_weight is None and not smoothing:
        return -_reduced(_at_labels(log_p, target), samples, weight, reduction)

    wanted, sizes = in_dtype(_one_hot(target, logits) if has_labels else target, logits.dtype), None
    shares = (1 - smoothing) * wanted + smoothing / logits.shape[-1] if smoothing else wanted
    if class_weight is not None:
        class_weight = _class_weights(class_weight, logits)
        shares = shares * class_weight
        # As in PyTorch, labels count as their class's weight, and probabilities as one sample.
        sizes = wanted * class_weight if has_labels else None
    terms = shares * np.where((shares == 0) & (log_p == -np.inf), 0, log_p)
    return -_reduced(terms, samples, weight, reduction, sizes)


def binary_cross_entropy(
    logits: Any, target: Any, weight: Any = None, *, reduction: str = "mean"
) -> Value:
    """The mean negative log-likelihood under `sigmoid(logits)`. Targets in [0, 1], same shape."""
    logits = _counted(unsquashed(logits), weight)
    target = probabilities(_known(_paired(logits, target), weight), BAD_PROBABILITY)
    # Two terms that never cancel, so a small loss keeps its digits.
    terms = target * softplus(-logits) + (1 - target) * softplus(logits)
    return _reduced(terms, logits.shape, weight, reduction)


def hinge(scores: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Value:
    """max(0, 1 - margin), summed over classes and averaged over samples.

    One score a sample, (N,) or (..., 1), takes labels -1 and 1, or 0 and 1. Several scores,
    (..., classes), are each one class against the rest, and take class numbers shaped (...) or one
    such two-valued label a score.
    """
    margins, samples = _margins(scores, target, weight)
    return _reduced(relu(1 - margins), samples, weight, reduction)


def squared_hinge(
    scores: Any, target: Any, weight: Any = None, *, reduction: str = "mean"
) -> Value:
    """max(0, 1 - margin)², the loss of an L2-SVM. Shapes and labels are those of `hinge`."""
    margins, samples = _margins(scores, target, weight)
    return _reduced(relu(1 - margins) ** 2, samples, weight, reduction)


def perceptron(scores: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Value:
    """max(0, -margin), with the shapes and labels of `hinge`. A margin of 0 is a mistake."""
    margins, samples = _margins(scores, target, weight)
    return _reduced(np.where(margins > 0, 0, -margins), samples, weight, reduction)


def multiclass_hinge(
    scores: Any, target: Any, weight: Any = None, *, reduction: str = "mean"
) -> Value:
    """The mean of max(0, 1 + the best wrong score - the right score).

    `scores` is (..., classes) and `target` holds class numbers, shaped (...).
    """
    scores = unsquashed(scores, "log_softmax")
    if scores.shape[-1:] == (1,):
        raise ValueError(f"Shape {scores.shape} has one score a sample. Use hinge for that.")
    right = _one_hot(_labels(scores, target, weight), scores)
    scores = _counted(scores, weight, scores.shape[:-1])
    rival = np.where(right, -np.inf, scores).max(axis=-1)
    terms = relu(1 + rival - np.where(right, scores, 0).sum(axis=-1))
    return _reduced(terms, rival.shape, weight, reduction)


def l1(values: Any, weight: Any = None) -> Value:
    """The sum of the absolute values of one `Value`, or of several: `l1(model.parameters())`."""
    return _penalty(abs, values, weight)


def l2(values: Any, weight: Any = None) -> Value:
    """The sum of the squares of one `Value`, or of several: `l2(model.parameters())`."""
    return _penalty(lambda value: _size(value) ** 2, values, weight)


def kl_sparsity(activations: Any, target: float = 0.05, weight: Any = None) -> Value:
    """How far each unit is from being on for a share `target` of the samples.

    For activations (..., units) in [0, 1], this is the Kullback-Leibler divergence of each unit's
    mean from `target`, summed over the units.
    """
    rho = amount("target", target, most=1)
    activations = as_value(activations)
    if not activations.shape:
        raise ValueError("kl_sparsity needs activations of shape (..., units), not a scalar.")
    samples = activations.shape[:-1]
    activations = probabilities(_counted(activations, weight, samples), BAD_ACTIVATION)
    on = _reduced(activations, samples, weight, "mean", axis=tuple(range(len(samples))))
    tiny = float(np.finfo(on.dtype).eps)  # keeps a dead or saturated unit's penalty finite
    sides = [(p, np.maximum(q, tiny)) for p, q in ((rho, on), (1 - rho, 1 - on)) if p]
    return as_value(sum((p * np.log(p / q)).sum() for p, q in sides))


def check_gaps(target: Any, weight: Any = None) -> None:
    """Name the first row of `target` that holds NaN or inf, unless its weight there is 0."""
    _known(as_array(target), weight)


def _penalty(terms_of: Any, values: Any, weight: Any) -> Value:
    several = isinstance(values, Iterable) and not hasattr(values, "shape")
    listed = [_counted(as_value(v, inexact), weight) for v in (values if several else [values])]
    return as_value(sum(_reduced(terms_of(v), v.shape, weight, "sum") for v in listed))


def _pairs(a: Shape, b: Shape) -> bool:
    return a == b or a == (*b, 1) or b == (*a, 1)


def _shaped(target: Array, shape: Shape, prediction: Value) -> Array:
    if target.shape == shape:
        return target
    if not _pairs(target.shape, shape):
        raise ValueError(MISMATCH.format(prediction.shape, shape, target.shape))
    return target.reshape(shape)


def _paired(prediction: Value, target: Any) -> Array:
    """`target` in the prediction's shape and dtype."""
    return _shaped(in_dtype(target, prediction.dtype), prediction.shape, prediction)


def _error(prediction: Any, target: Any, weight: Any) -> Value:
    prediction = as_value(prediction, inexact)
    target = _known(_paired(prediction, target), weight)
    return _size((prediction if weight is None else _counted(prediction, weight)) - target)


def _size(x: Value) -> Value:
    """A complex number counts by its distance from 0."""
    return abs(x) if is_complex(x) else x


def _labels(scores: Value, target: Any, weight: Any) -> Array:
    """`target`, if it is a class number for each sample."""
    if not scores.shape:
        raise ValueError("This loss needs scores of shape (..., classes), not a scalar.")
    labels, classes = _shaped(as_array(target), scores.shape[:-1], scores), scores.shape[-1]
    labels = positions(_known(labels, weight), classes, BAD_LABEL.format(classes, classes - 1))
    # A single number goes to the GPU by itself.
    return asarray_like(labels, scores) if labels.size == 1 else labels


def _one_hot(labels: Array, scores: Value) -> Array:
    """Booleans shaped like `scores`, true at each sample's class."""
    return labels[..., None] == library(device_of(labels)).arange(scores.shape[-1])


def _at_labels(scores: Array, labels: Array) -> Array:
    """Terms whose sum over the last axis is the score of each sample's class."""
    if scores.size > 4096 and not current().interpreter and scores.device == device_of(labels):
        return np.take_along_axis(scores, labels[..., None].astype(int), -1)
    return np.where(_one_hot(labels, scores), scores, 0)  # compiled, this costs no pass of its own


def _distribution(logits: Value, target: Array, weight: Any) -> Array:
    """`target`, if each sample's is probabilities that sum to 1."""
    target = _known(in_dtype(target, logits.dtype), weight, logits.shape[:-1], 1 / logits.shape[-1])
    total = target.sum(axis=-1, keepdims=True)
    target = target + 0 * check(total, abs(total - 1) < 0.01, message=BAD_TOTAL)
    return probabilities(target, BAD_PROBABILITY)


def _ignoring(index: int, labels: Array, weight: Any) -> tuple[Array, Array]:
    """Labels and weights in which the samples with this label have class 0 and weight 0."""
    kept = labels != count("ignore_index", index, least=-(2**63))
    weight = kept if weight is None else kept * _lined_up(as_array(weight), kept.ndim, kept.shape)
    return np.where(kept, labels, 0), weight


def _class_weights(weights: Any, logits: Value) -> Array:
    if (classes := logits.shape[-1:]) != np.shape(weights):
        raise ValueError(f"class_weight is a list or array of {classes[0]} numbers, one a class.")
    return _weights(asarray_like(in_dtype(weights, logits.dtype), logits), "class")


def _margins(scores: Any, target: Any, weight: Any) -> tuple[Value, Shape]:
    """Each score times its label as -1 or 1, and the shape of the samples."""
    scores, target = unsquashed(scores), as_array(target)
    if _pairs(scores.shape, target.shape) or scores.shape[-1:] in ((), (1,)):
        samples = scores.shape[:-1] if scores.ndim > 1 else scores.shape
        labels = _known(_paired(scores, target), weight, samples, 1)
        negative = np.where((labels == -1).any(), -1, 0)
        positive = check(labels, (labels == 1) | (labels == negative), message=BAD_SIGN) > 0
    else:
        positive, samples = _one_hot(_labels(scores, target, weight), scores), scores.shape[:-1]
    return _counted(scores, weight, samples) * (2 * positive.astype(scores.dtype) - 1), samples


def _counted(x: Array, weight: Any, samples: Shape | None = None, filler: float = 0) -> Array:
    """`x`, with a harmless number in the samples of weight 0, since 0 * inf is NaN."""
    if weight is None or (type(weight) is np.ndarray and np.count_nonzero(weight) == weight.size):
        return x
    weight = _lined_up(as_array(weight), x.ndim, x.shape if samples is None else samples)
    left_out = weight == 0
    if isinstance(weight, Value) and weight.requires_grad:  # its gradient is the sample's own loss
        left_out = left_out & ~np.isfinite(x)
    return np.where(left_out, filler, x)


def _known(target: Array, weight: Any, samples: Shape | None = None, filler: float = 0) -> Array:
    """`_counted`, for a target, which must have no gap in what is left."""
    if weight is not None:
        target = _counted(target, weight, samples, filler)
    if type(target) is np.ndarray and isfinite(abs(np.vdot(target, target))):  # the quickest pass
        return target
    # NaN in a target that the model computed is no gap: training has diverged.
    if target.dtype.kind in "fc" and not getattr(target, "requires_grad", False):
        rows = np.arange(prod(target.shape[:1])).reshape(-1, *[1] * (target.ndim - 1))
        check(asarray_like(rows, target), np.isfinite(target), message=GAP)
    return target


def _lined_up(weight: Array, ndim: int, samples: Shape) -> Array:
    """`weight` with axes of size 1 added, so that each sample's terms meet its number."""
    axes = range(1 if samples else 0, len(samples) + 1)
    shape = next((samples[:n] for n in axes if _pairs(weight.shape, samples[:n])), None)
    if shape is None:
        raise ValueError(
            f"weight is one number a sample, so it needs shape {samples[:1]}, not {weight.shape}."
        )
    return weight.reshape(shape + (1,) * (ndim - len(shape)))


def _reduced(
    terms: Array, samples: Shape, weight: Any, reduction: str, sizes: Array = None, axis: Any = None
) -> Value:
    """`terms`, whose shape starts with `samples`, weighted and then summed over `axis`.

    A mean divides by the weighted sum of `sizes`, which by default are 1 a sample.
    """
    choice("reduction", reduction, ("mean", "sum", "none"))
    if not (n := prod(samples)) and reduction == "mean":
        raise ValueError(f"A loss needs at least one sample, but got shape {terms.shape}.")
    if weight is not None:
        weight = _weights(_lined_up(in_dtype(weight, terms.dtype), terms.ndim, samples), "sample")
        terms = terms * weight
    if reduction != "mean":
        return terms.sum(tuple(range(len(samples), terms.ndim)) if reduction == "none" else axis)
    if sizes is not None:
        total = (sizes if weight is None else sizes * weight).sum()
    elif weight is not None:
        total = weight.sum() * (n // weight.size)
    else:
        return terms.sum(axis) / n
    return terms.sum(axis) / np.where(total > 0, total, 1)


def _weights(weights: Array, of: str) -> Array:
    return check(weights, (weights >= 0) & (weights < np.inf), message=BAD_WEIGHT.format(of))
