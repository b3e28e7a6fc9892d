"""Losses against PyTorch, scikit-learn and values worked out on paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value, losses, nn

rng = np.random.default_rng(0)
SCORES, REALS = 2 * rng.normal(size=(2, 6, 4))
LABELS = np.array([0, 3, 1, 1, 2, 3])
SOFT = rng.dirichlet(np.ones(4), 6)
SIGNS = np.where(LABELS[:, None] == np.arange(4), 1.0, -1.0)

# Each loss with a target that suits SCORES.
CASES = [
    (losses.mse, REALS),
    (losses.half_sse, REALS),
    (losses.mae, REALS),
    (losses.huber, REALS),
    (losses.cross_entropy, LABELS),
    (losses.cross_entropy, SOFT),
    (losses.binary_cross_entropy, SOFT),
    (losses.hinge, LABELS),
    (losses.hinge, SIGNS),
    (losses.squared_hinge, LABELS),
    (losses.perceptron, LABELS),
    (losses.multiclass_hinge, LABELS),
]
every_loss = pytest.mark.parametrize(("loss", "target"), CASES)


def value_and_grad(loss, prediction, *args, **kwargs):
    prediction = Value(prediction)
    out = loss(prediction, *args, **kwargs)
    out.backward()
    return out.item(), prediction.grad


def assert_same(ours, theirs, rtol=1e-12):
    for a, b in zip(ours, theirs, strict=True):
        assert_allclose(a, b, rtol=rtol, atol=rtol / 100)


@every_loss
def test_value_and_gradient_match_pytorch(loss, target):
    torch = pytest.importorskip("torch")
    F, signs = torch.nn.functional, torch.tensor(SIGNS)
    reference = {
        losses.mse: F.mse_loss,
        losses.half_sse: lambda x, y: F.mse_loss(x, y, reduction="sum") / 2,
        losses.mae: F.l1_loss,
        losses.huber: F.huber_loss,
        losses.cross_entropy: F.cross_entropy,
        losses.binary_cross_entropy: F.binary_cross_entropy_with_logits,
        losses.hinge: lambda x, _: F.margin_ranking_loss(x, 0 * x, signs, margin=1) * 4,
        losses.squared_hinge: lambda x, _: (F.relu(1 - x * signs) ** 2).sum(1).mean(),
        losses.perceptron: lambda x, _: F.margin_ranking_loss(x, 0 * x, signs) * 4,
        losses.multiclass_hinge: lambda x, _: F.relu(
            1 + x[signs < 0].reshape(6, 3).amax(1) - x[signs > 0]
        ).mean(),
    }[loss]
    x = torch.tensor(SCORES, requires_grad=True)
    expected = reference(x, torch.tensor(target))
    expected.backward()
    assert_same(value_and_grad(loss, SCORES, target), (expected.item(), x.grad))


def test_weighted_multiclass_hinge_matches_scikit_learn():
    metrics = pytest.importorskip("sklearn.metrics")
    weight = np.arange(6) / 7
    expected = metrics.hinge_loss(LABELS, SCORES, sample_weight=weight)
    assert losses.multiclass_hinge(SCORES, LABELS, weight).item() == pytest.approx(expected)


@every_loss
def test_a_weight_counts_a_sample_that_many_times(loss, target):
    weight = [2, 0, 1, 3, 1, 0]
    rows = np.repeat(np.arange(6), weight)
    repeated = value_and_grad(lambda x: loss(x[rows], target[rows]), SCORES)
    assert_same(value_and_grad(loss, SCORES, target, weight=weight), repeated)
    assert_same(value_and_grad(loss, SCORES, target, weight=np.c_[weight]), repeated)
    assert_same(value_and_grad(loss, SCORES, target, weight=[0] * 6), (0, 0 * SCORES))


@every_loss
def test_leading_axes_are_all_samples(loss, target):
    nested, weight = target.reshape(2, 3, *target.shape[1:]), np.arange(6.0)
    for flat, folded in [
        (None, None),
        (weight, weight.reshape(2, 3)),
        ([1, 1, 1, 4, 4, 4], [1, 4]),
    ]:
        out = loss(SCORES.reshape(2, 3, 4), nested, weight=folded)
        assert out.item() == pytest.approx(loss(SCORES, target, weight=flat).item())


@every_loss
def test_float32_stays_and_plain_lists_give_a_value(loss, target):
    assert loss(Value(SCORES.astype("float32")), target, weight=np.ones(6)).dtype == np.float32
    out = loss(SCORES.tolist(), target.tolist())
    assert isinstance(out, Value)
    assert out.item() == loss(Value(SCORES), Value(target)).item()


@every_loss
def test_wrong_shapes_are_refused(loss, target):
    for wrong in (target[:5], target[:1], target[None]):
        with pytest.raises(ValueError, match="shape") as error:
            loss(SCORES, wrong)
        assert "(6, 4)" in str(error.value)
        assert str(wrong.shape) in str(error.value)
    with pytest.raises(ValueError, match=r"one number a sample.*\(6,\), not \(4,\)"):
        loss(SCORES, target, weight=np.ones(4))


@every_loss
def test_nan_predictions_are_not_hidden(loss, target):
    assert np.isnan(loss(np.full((6, 4), np.nan), target).item())


@every_loss
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_equals_eager(loss, target, dtype):
    x = Value(SCORES.astype(dtype))

    def both(target, weight):
        x.grad = 0
        out = loss(x, target) + loss(x, target, weight=weight)
        out.backward()
        return out

    compiled = mg.jit(both)
    for shift in range(3):
        arguments = np.roll(target, shift, axis=0), np.arange(6.0) + shift
        results = [(f(*arguments).item(), x.grad.copy()) for f in (compiled, both)]
        assert_same(*results, rtol=1e-4 if dtype == "float32" else 1e-10)


def test_a_column_pairs_with_a_vector():
    assert losses.mse([[1], [2], [4]], [1, 2, 3]).item() == pytest.approx(1 / 3)
    assert losses.mse([1, 2, 4], [[1], [2], [3]]).item() == pytest.approx(1 / 3)
    column = losses.cross_entropy(SCORES, LABELS[:, None])
    assert column.item() == losses.cross_entropy(SCORES, LABELS).item()
    with pytest.raises(ValueError, match="shape"):
        losses.mse([1, 2, 4], 0)


@pytest.mark.parametrize("labels", [[1, -1, -1], [1, 0, 0], [True, False, False], [[1], [0], [0]]])
def test_hinge_takes_either_coding(labels):
    assert_same(value_and_grad(losses.hinge, [0.5, -2, 0.25], labels), (7 / 12, [-1 / 3, 0, 1 / 3]))
    assert losses.hinge([[0.5], [-2], [0.25]], labels).item() == pytest.approx(7 / 12)


@pytest.mark.parametrize("labels", [[1, 2, 1], [1, 0, -1], [1, 0.5, 0]])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: mg.jit(f)], ids=["eager", "jit"])
def test_hinge_refuses_other_codings(labels, wrap):
    with pytest.raises(ValueError, match="-1 and 1, or 0 and 1"):
        wrap(losses.hinge)(np.ones(3), np.array(labels))


@pytest.mark.parametrize("loss", [losses.cross_entropy, losses.hinge, losses.multiclass_hinge])
@pytest.mark.parametrize("label", [-1, 3, 0.5])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: mg.jit(f)], ids=["eager", "jit"])
def test_a_bad_class_is_an_error(loss, label, wrap):
    with pytest.raises(ValueError, match=f"0 to 2; got {label}"):
        wrap(loss)(np.ones((2, 3)), np.array([1, label]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.cross_entropy([[1, 2, 3]], [[0, 1, 2]]), "sums to 3"),
        (lambda: losses.cross_entropy([[1, 2]], [[-1, 2]]), "from 0 to 1; got -1"),
        (lambda: losses.binary_cross_entropy([1, 2], [1, -1]), "from 0 to 1; got -1"),
        (lambda: losses.mse([1, 2], [1, 2], weight=[1, -1]), "not negative; got -1"),
        (lambda: losses.mse([1, 2], [1, 2], weight=[1, np.nan]), "finite"),
        (lambda: losses.mse([], []), "at least one sample"),
        (lambda: losses.huber([1], [2], delta=0), "above 0"),
        (lambda: losses.multiclass_hinge([[1], [2]], [0, 0]), "Use hinge"),
        (lambda: losses.kl_sparsity([[0.5, -0.5]]), "activations from 0 to 1"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_narrow_labels_reach_many_classes():
    loss = losses.cross_entropy(np.zeros((1, 300)), np.array([255], np.uint8))
    assert loss.item() == pytest.approx(np.log(300))


@pytest.mark.parametrize("target", [[1], [[0, 1, 0]]])
def test_cross_entropy_of_masked_and_huge_logits(target):
    out = value_and_grad(losses.cross_entropy, [[-np.inf, 1000, 1000]], target)
    assert_same(out, (np.log(2), [[0, -0.5, 0.5]]))


def test_binary_cross_entropy_far_from_zero():
    loss, grad = value_and_grad(losses.binary_cross_entropy, [40.0], [1])
    assert_allclose([loss, -grad[0]], np.exp(-40), rtol=1e-12)
    assert_same(value_and_grad(losses.binary_cross_entropy, [-800, 800], [1, 1]), (400, [-0.5, 0]))


def test_huber_bends_at_delta():
    out = value_and_grad(losses.huber, [1, 2, -5], [0, 0, 0], delta=2)
    assert_same(out, ((0.5 + 2 + 8) / 3, np.array([1, 2, -2]) / 3))


def test_perceptron_leaves_zero_weights():
    assert_same(value_and_grad(losses.perceptron, [0, 0], [1, 0]), (0, [-0.5, 0.5]))


def test_l1_and_l2_sum_over_all_their_values():
    a, b = Value([[1, -2], [0, 3]]), Value(-4)
    assert (losses.l1(a).item(), losses.l2(a, weight=[2, 0]).item()) == (6, 10)
    total = losses.l1([a, b]) + losses.l2(v for v in (a, b))
    total.backward()
    assert (total.item(), a.grad.tolist(), b.grad) == (40, [[3, -5], [0, 7]], -9)


def test_kl_sparsity_matches_scipy():
    special = pytest.importorskip("scipy.special")
    weight = np.arange(6.0)
    on = np.average(SOFT, axis=0, weights=weight)
    value = (special.rel_entr(0.1, on) + special.rel_entr(0.9, 1 - on)).sum()
    grad = np.outer(weight / weight.sum(), 0.9 / (1 - on) - 0.1 / on)
    assert_same(value_and_grad(losses.kl_sparsity, SOFT, 0.1, weight), (value, grad))
    compiled = mg.jit(lambda a: losses.kl_sparsity(a, 0.1, weight) + losses.l1(a) - losses.l2(a))
    assert compiled(SOFT).item() == pytest.approx(value + 6 - (SOFT**2).sum())


def test_kl_sparsity_is_finite_for_dead_and_saturated_units():
    loss, grad = value_and_grad(losses.kl_sparsity, np.float32([[0, 1], [0, 1]]))
    assert np.isfinite([loss, *grad.ravel()]).all()


@every_loss
@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf, 1e300, -100])
def test_a_sample_of_weight_zero_may_hold_anything(loss, target, junk):
    weight = np.array([2.0, 0, 1, 3, 1, 0])
    counted = weight > 0
    expected = value_and_grad(
        lambda x: loss(x[counted], target[counted], weight=weight[counted]), SCORES
    )
    scores, spoiled = SCORES.copy(), target.astype(float)
    scores[~counted] = spoiled[~counted] = junk
    assert_same(value_and_grad(loss, scores, spoiled, weight=weight), expected)
    if np.isnan(junk):
        compiled = mg.jit(mg.value_and_grad(lambda x, y, w: loss(x, y, weight=w)))
        assert_same(compiled(scores, spoiled, weight), expected, rtol=1e-10)


@pytest.mark.parametrize("penalty", [losses.l1, losses.l2, losses.kl_sparsity])
def test_a_penalty_leaves_out_a_sample_of_weight_zero(penalty):
    values = np.array([[0.25, 0.5], [np.nan, np.inf]])
    expected = value_and_grad(lambda x: penalty(x[:1]), values)
    assert_same(value_and_grad(penalty, values, weight=[1, 0]), expected)


def test_a_masked_class_in_a_sample_of_weight_zero():
    loss = losses.cross_entropy([[-np.inf, 1, 2], [-np.inf, 0, 1]], [1, 0], weight=[1, 0])
    assert loss.item() == pytest.approx(np.log(1 + np.e))


def test_a_learned_weight_of_zero_has_its_gradient():
    out = value_and_grad(lambda w: losses.half_sse([1, 2], [0, 0], weight=w), [1, 0])
    assert_same(out, (0.5, [0.5, 2]))


SQUASHES = [
    mg.sigmoid,
    mg.softmax,
    nn.MLP(4, [4, 4], output="sigmoid"),
    nn.Sequential(nn.Layer(4, 4, "softmax"), nn.Flatten(), nn.Dropout(0)),
    lambda z: mg.sigmoid(z).T.reshape(6, 4)[::-1].astype("float32"),
    lambda z: np.clip(mg.softmax(z), 1e-7, 1 - 1e-7),
    lambda z: np.concatenate([1 - (p := mg.sigmoid(z[:, :2])), p], axis=1),
    lambda z: 1 / (1 + np.exp(-z)),
    lambda z: np.exp(z) / (1 + np.exp(z)),
    lambda z: np.exp(z) / np.exp(z).sum(1)[:, None],
    lambda z: np.exp(mg.log_softmax(z)),
    lambda z: np.exp(z - mg.logsumexp(z, -1, keepdims=True)),
]


@pytest.mark.parametrize("squash", SQUASHES)
@pytest.mark.parametrize(("loss", "target"), CASES[4:])
def test_probabilities_are_refused_as_scores(loss, target, squash):
    x = Value(SCORES)
    for call in (objective := lambda: loss(squash(x), target)), mg.jit(objective):
        with pytest.raises(ValueError, match="already been through a s"):
            call()


def test_a_squashing_layer_is_refused_without_a_graph():
    with pytest.raises(ValueError, match="through a softmax"), mg.no_grad():
        losses.cross_entropy(nn.MLP(4, [4], output="softmax")(SCORES), LABELS)


@pytest.mark.parametrize(
    "last",
    [
        mg.log_softmax,
        np.tanh,
        lambda z: np.log(mg.softmax(z)),
        lambda z: 30 * mg.sigmoid(z),
        lambda z: z / (1 + np.exp(-z)),
        lambda z: z / np.exp(z[0, 0]),
        lambda z: np.concatenate([z[:, :2], mg.sigmoid(z[:, 2:])], axis=1),
    ],
)
def test_other_last_steps_give_scores(last):
    scores = last(Value(SCORES))
    assert losses.cross_entropy(scores, LABELS) == losses.cross_entropy(scores.data, LABELS)
