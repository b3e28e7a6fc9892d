"""Reductions, the options of the cross-entropy, and gaps in a target."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value, losses

rng = np.random.default_rng(0)
LOGITS, LABELS = rng.normal(size=(3, 5, 4)), rng.integers(4, size=(3, 5))
CASES = [
    *[(f, LOGITS**2) for f in (losses.mse, losses.half_sse, losses.mae, losses.huber)],
    (losses.binary_cross_entropy, 1.0 * (LOGITS > 1)),
    (losses.cross_entropy, np.eye(4)[LABELS]),
    (losses.hinge, np.eye(4)[LABELS]),
    *[(f, 1.0 * LABELS) for f in (losses.cross_entropy, losses.squared_hinge)],
    *[(f, 1.0 * LABELS) for f in (losses.perceptron, losses.multiclass_hinge)],
]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("kind", ["labels", "ignored", "probabilities"])
def test_cross_entropy_matches_pytorch(kind, reduction):
    torch = pytest.importorskip("torch")
    target = mg.softmax(LOGITS**2) if kind == "probabilities" else LABELS
    options = {"reduction": reduction}
    if kind == "ignored":
        target, options["ignore_index"] = np.where(LOGITS[..., 0] > 0.5, -100, LABELS), -100
    their_target = torch.tensor(target.swapaxes(1, -1))
    for weights, smoothing in product([None, np.array([1, 0, 2.5, 3])], [0.0, 0.2]):
        options["label_smoothing"] = smoothing
        z = torch.tensor(LOGITS, requires_grad=True)
        expected = torch.nn.functional.cross_entropy(
            z.swapaxes(1, 2),
            their_target,
            weights if weights is None else torch.tensor(weights),
            **options,
        )
        expected.sum().backward()

        def step(x, target, weights=weights):
            loss = losses.cross_entropy(x, target, class_weight=weights, **options)
            loss.sum().backward()
            return loss

        for run in [step, mg.jit(step)][: 1 + (weights is not None and smoothing > 0)]:
            x = Value(LOGITS)
            assert_allclose(run(x, target).data, expected.detach(), atol=1e-12)
            assert_allclose(x.grad, z.grad, atol=1e-12)


def test_a_sample_of_weight_two_counts_twice_with_every_option():
    options = {"class_weight": [1, 2, 3, 4], "label_smoothing": 0.1, "ignore_index": 1}
    weighted = losses.cross_entropy(LOGITS, LABELS, [2, 0, 1], **options)
    repeated = losses.cross_entropy(LOGITS[[0, 0, 2]], LABELS[[0, 0, 2]], **options)
    assert_allclose(weighted.item(), repeated.item())


@pytest.mark.parametrize(("loss", "target"), CASES)
def test_reductions_agree_with_one_weight_a_step(loss, target):
    weight = rng.uniform(size=(3, 5))
    each, total, mean = (
        loss(LOGITS, target, weight=weight, reduction=r).data for r in ("none", "sum", "mean")
    )
    alone = loss(LOGITS[1:2, 2], target[1:2, 2], reduction="sum").item()
    assert_allclose(each[1, 2].sum(), weight[1, 2] * alone)
    assert_allclose([total, mean * weight.sum() * each[0, 0].size], each.sum())
    with pytest.raises(ValueError, match="'mean' or 'sum' or 'none'"):
        loss(LOGITS, target, reduction="average")


@pytest.mark.parametrize(("loss", "target"), CASES)
def test_a_gap_is_named_unless_its_weight_is_zero(loss, target):
    gapped, weight = target.copy(), np.ones((3, 5))
    gapped[2, 1], weight[2, 1] = np.nan, 0
    for run in [loss, mg.jit(loss)][: 1 + (loss in (losses.mse, losses.cross_entropy))]:
        with pytest.raises(ValueError, match=r"gap .* in row 2\."):
            run(LOGITS, gapped)
        expected = loss(LOGITS, target, weight=weight).item()
        assert_allclose(run(LOGITS, gapped, weight=weight).item(), expected)
    losses.check_gaps(gapped, weight)
    with pytest.raises(ValueError, match=r"row 2\."):
        losses.check_gaps(gapped)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (LABELS, {"class_weight": {0: 1}}, "4 numbers, one a class"),
        (LABELS, {"class_weight": [1, 1, 1, -1]}, "class's weight"),
        (LABELS, {"label_smoothing": 2}, "label_smoothing must be"),
        (np.eye(4)[LABELS], {"ignore_index": 0}, "needs class numbers"),
    ],
)
def test_a_wrong_option_is_named(target, options, message):
    with pytest.raises(ValueError, match=message):
        losses.cross_entropy(LOGITS, target, **options)
