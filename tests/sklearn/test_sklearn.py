"""The estimators, against scikit-learn's checks and against its own perceptrons."""

import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses

pytest.importorskip("sklearn")

import pandas
from sklearn import neural_network
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils import estimator_checks

from minigrad.compiler import jitted
from minigrad.sklearn import MLPClassifier, MLPRegressor, base
from minigrad.sklearn.monitor import Monitor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y = load_iris(return_X_y=True)
X = scale(X)
WORDS = np.array(["10", "2", "b"])[y]
TARGETS = {
    "classes": (MLPClassifier, WORDS),
    "two classes": (MLPClassifier, y == 1),
    "several labels": (MLPClassifier, (X[:, :3] > 0).astype(int)),
    "one output": (MLPRegressor, X[:, 0] * X[:, 1]),
    "two outputs": (MLPRegressor, X[:, :2] ** 2),
}


@estimator_checks.parametrize_with_checks(
    [
        MLPClassifier(max_iter=100),
        MLPClassifier(20, loss="squared_hinge", learning_rate_init=0.01, max_iter=40),
        MLPRegressor(max_iter=100),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_column_names_are_checked(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind(max_iter=2))


def twins(kind, **settings):
    settings = {"hidden_layer_sizes": (7, 5), "random_state": 3, "shuffle": False} | settings
    return kind(**settings), getattr(neural_network, kind.__name__)(**settings)


def assert_same_weights(ours, theirs, tolerance=1e-9):
    pairs = zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True)
    for a, b in pairs:
        np.testing.assert_allclose(a, b, atol=tolerance)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "sgd", "alpha": 0.5, "learning_rate_init": 0.01},
        {"solver": "sgd", "activation": "logistic", "nesterovs_momentum": False},
        {"solver": "sgd", "activation": "tanh", "learning_rate": "invscaling"},
        {"solver": "sgd", "activation": "identity", "momentum": 0},
        # Adam's epsilon is added at another place in the formula.
        {"activation": "tanh", "epsilon": 1e-16, "beta_1": 0.8},
    ],
)
def test_unshuffled_training_gives_scikit_learns_weights(target, settings):
    kind, target = TARGETS[target]
    ours, theirs = (m.fit(X, target) for m in twins(kind, batch_size=64, max_iter=15, **settings))
    assert_same_weights(ours, theirs)
    assert (ours.n_iter_, ours.t_, ours.n_layers_) == (theirs.n_iter_, theirs.t_, theirs.n_layers_)
    if kind is MLPClassifier:
        np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_)
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    else:
        np.testing.assert_allclose(ours.predict(X), theirs.predict(X), strict=True)


@pytest.mark.parametrize("target", ["classes", "two classes", "one output"])
@pytest.mark.parametrize(
    "rule", [{"tol": 0.01}, {"tol": 0.01, "learning_rate": "adaptive"}, {"early_stopping": True}]
)
def test_training_stops_where_scikit_learns_does(target, rule):
    kind, target = TARGETS[target]
    target = y if target is WORDS else target
    settings = {"solver": "sgd", "learning_rate_init": 0.05, "n_iter_no_change": 3, **rule}
    ours, theirs = (m.fit(X, target) for m in twins(kind, max_iter=199, **settings))
    assert ours.n_iter_ == theirs.n_iter_ < 199
    assert ours.validation_scores_ == pytest.approx(theirs.validation_scores_)
    assert_same_weights(ours, theirs)


def test_partial_fit_and_warm_start_go_on_as_scikit_learns_do():
    ours, theirs = twins(MLPClassifier, solver="sgd", learning_rate_init=0.05)
    for rows in np.split(np.arange(150), 5):  # some hold one class only
        ours = pickle.loads(pickle.dumps(ours.partial_fit(X[rows], WORDS[rows], classes=WORDS)))
        theirs.partial_fit(X[rows], WORDS[rows], classes=np.unique(WORDS))
    assert_same_weights(ours, theirs)
    for model in (ours, theirs):
        model.set_params(warm_start=True, max_iter=4).fit(X, WORDS)
    assert_same_weights(ours, theirs)
    assert len(ours.loss_curve_) == 9


@pytest.mark.parametrize(
    "kind, load", [(MLPClassifier, load_digits), (MLPRegressor, load_diabetes)]
)
def test_shuffled_and_compiled_it_scores_as_scikit_learns_does(kind, load):
    X, y = (array[:440] for array in load(return_X_y=True))
    y = scale(y) if kind is MLPRegressor else y
    settings = {"hidden_layer_sizes": 32, "batch_size": 55, "max_iter": 60, "shuffle": True}
    ours, theirs = (
        cross_val_score(make_pipeline(StandardScaler(), model), X, y, cv=4).mean()
        for model in twins(kind, **settings)
    )
    assert ours == pytest.approx(theirs, abs=0.02)


def test_random_state_alone_fixes_the_run_and_other_draws_are_undisturbed():
    def weights(seed, random_state, dropout=0.3):
        mg.seed(seed)
        model = MLPClassifier(8, dropout=dropout, batch_size=50, max_iter=3)
        model.set_params(random_state=random_state).fit(X, y)
        draw = mg.random.uniform()
        mg.seed(seed)
        assert draw == mg.random.uniform()
        assert np.array_equal(model.predict_proba(X), model.predict_proba(X))
        return model.coefs_[0].tolist()

    assert weights(0, 1) == weights(5, 1) != weights(0, 2)
    assert weights(0, 1) != weights(0, 1, dropout=0.0)


def test_class_weights_are_sample_weights():
    rows = np.arange(110)  # 50, 50 and 10
    model = MLPClassifier(8, max_iter=10, random_state=0)
    for class_weight, factors in [({"2": 4}, [1, 4, 1]), ("balanced", 110 / np.r_[150, 150, 30])]:
        weighted = clone(model).set_params(class_weight=class_weight).fit(X[rows], WORDS[rows])
        assert_same_weights(weighted, model.fit(X[rows], WORDS[rows], np.take(factors, y[rows])))
        assert not np.allclose(weighted.coefs_[0], model.fit(X[rows], WORDS[rows]).coefs_[0])


def branching_loss(scores, labels):
    return losses.hinge(scores, labels) if labels.sum() >= 0 else None


@pytest.mark.parametrize("target", [WORDS, y == 2])
@pytest.mark.parametrize("loss", ["squared_hinge", "multiclass_hinge", branching_loss])
def test_other_losses_classify_and_offer_no_probabilities(loss, target):
    model = MLPClassifier(8, loss=loss, learning_rate_init=0.02, random_state=0)
    model.set_params(max_iter=200 if callable(loss) else 80)  # long enough to try compiling
    frame = pandas.DataFrame(X, columns=list("abcd"))
    assert model.fit(frame, pandas.Series(target, dtype="category")).score(frame, target) > 0.95
    assert not hasattr(model, "predict_proba")


def test_a_regressors_own_loss_is_what_it_minimizes():
    def upper_decile(prediction, target):
        return np.maximum(0.9 * (target - prediction), 0.1 * (prediction - target)).mean()

    target = np.random.default_rng(0).uniform(size=150)
    model = MLPRegressor((), loss=upper_decile, learning_rate_init=0.02, random_state=0, tol=0)
    model.set_params(max_iter=150).fit(0 * X, target)
    assert model.predict(0 * X[:1]) == pytest.approx(np.quantile(target, 0.9), abs=0.03)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"solver": "lbfgs"}, "solver must be 'adam' or"),
        ({"loss": "mse"}, "loss must be 'log_loss' or"),
        ({"activation": "soft"}, "No activation is named"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes must be at least 1"),
        ({"hidden_layer_sizes": 5, "warm_start": True}, "set warm_start=False"),
        ({"dropout": 1}, "dropout must be in"),
        ({"batch_size": 0.5}, "batch_size must be a whole number"),
        ({"class_weight": {"z": 2}}, r"class_weight names \['z'\]"),
        ({"class_weight": {"b": -2}}, "class_weight is negative"),
        ({"class_weight": "equal"}, '"balanced" or'),
        ({"class_weight": "balanced", "loss": branching_loss}, "no argument `weight`"),
    ],
)
def test_a_bad_setting_is_named_and_the_fitted_model_stays(settings, message):
    model = MLPClassifier(4, max_iter=2).fit(X, WORDS)
    before = model.decision_function(X)
    with pytest.raises((TypeError, ValueError), match=message):
        model.set_params(**settings).fit(X, WORDS)
    assert np.array_equal(model.decision_function(X), before)


def test_partial_fit_refuses_a_label_that_was_not_announced():
    with pytest.raises(ValueError, match="the classes are"):
        MLPClassifier().partial_fit(X, y, classes=[0, 1])


def test_partial_fit_lowers_an_adaptive_rate_as_scikit_learns_does():
    settings = {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 2}
    ours, theirs = twins(MLPClassifier, learning_rate_init=0.05, **settings)
    for model in [ours, theirs] * 12:
        model.partial_fit(X, y, classes=[0, 1, 2])
    assert ours.optimizer_.lr < 0.05
    assert_same_weights(ours, theirs)


def test_class_weights_count_when_rows_come_one_at_a_time():
    model = MLPClassifier((), class_weight={1: 9}, learning_rate_init=0.03, random_state=0)
    for i in range(300):
        model.partial_fit([[0.0]], [i % 2], classes=[0, 1])
    assert model.predict_proba([[0.0]])[0, 1] == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    "change", [{"activation": "tanh"}, {"solver": "sgd"}, {"learning_rate_init": 0.1}]
)
def test_partial_fit_heeds_a_changed_setting(change):
    ours, warm = (MLPRegressor(4, random_state=0, max_iter=1).fit(X, y) for _ in range(2))
    ours.set_params(**change).partial_fit(X, y)
    assert_same_weights(ours, warm.set_params(warm_start=True, **change).fit(X, y))


def test_partial_fit_refuses_a_loss_that_needs_other_outputs():
    model = MLPClassifier(4, max_iter=1).fit(X, y == 1)
    with pytest.raises(ValueError, match=r"sizes \[4, 2\]"):
        model.set_params(loss="hinge").partial_fit(X, y == 1)


def test_a_partial_fit_that_diverges_leaves_the_model_as_it_was():
    hit, spared = (twins(MLPRegressor, solver="sgd", batch_size=10)[0].fit(X, y) for _ in range(2))
    with pytest.raises(FloatingPointError):
        hit.partial_fit(X * 1e100, y * 1e100)
    assert_same_weights(hit.partial_fit(X, y), spared.partial_fit(X, y), tolerance=0)


@pytest.mark.parametrize("rule", ["constant", "adaptive"])
def test_epochs_run_several_at_a_time_with_the_same_result(rule, monkeypatch):
    model = MLPClassifier(8, solver="sgd", learning_rate=rule, learning_rate_init=0.1, tol=0.003)
    model.set_params(random_state=0, dropout=0.1, batch_size=64, max_iter=400)
    calls, call = [], Monitor.__call__
    monkeypatch.setattr(Monitor, "__call__", lambda *args: calls.append(1) or call(*args))
    several = clone(model).fit(X, y)
    assert 2 * len(calls) < several.n_iter_ < 400
    monkeypatch.setattr(Monitor, "due_in", 1)
    assert model.fit(X, y).loss_curve_ == several.loss_curve_
    assert_same_weights(model, several, tolerance=0)


@pytest.fixture
def traces(monkeypatch):
    """A list that grows with each trace, and none kept from another test."""
    pytest.importorskip("llvmlite")
    made, capture = [], jitted.capture
    monkeypatch.setattr(jitted, "_shared_by_strict", jitted.Shared())
    monkeypatch.setattr(jitted, "capture", lambda *args: made.append(1) or capture(*args))
    return made


SHORT = {"hidden_layer_sizes": 6, "batch_size": 16, "max_iter": 24, "random_state": 0}
VARIED = [
    *[{}, {"alpha": 2.0}, {"alpha": 0}, {"learning_rate_init": 0.03}, {"random_state": 1}],
    *[{"beta_1": 0.5}, {"beta_2": 0.9}, {"epsilon": 0.1}, {"dropout": 0.2}, {"shuffle": False}],
    *[{"activation": "tanh"}, {"loss": "hinge"}, {"class_weight": {0: 3}}, {"batch_size": 15}],
    *[{"solver": "sgd", "learning_rate": rule} for rule in ("invscaling", "constant")],
    *[{"solver": "sgd", "momentum": 0.5}, {"solver": "sgd", "nesterovs_momentum": False}],
    *[{"early_stopping": True, "dropout": 0.2, "random_state": seed} for seed in (0, 1)],
]


def test_fits_that_reuse_traces_give_what_eager_ones_do(traces, monkeypatch):
    models = [MLPClassifier(**SHORT | settings) for settings in VARIED]
    fitted = [clone(model).fit(X, y) for model in models]
    assert 0 < len(traces) < len(models)
    monkeypatch.setattr(base, "STEPS_WORTH_COMPILING", np.inf)
    for compiled, eager in zip(fitted, models):
        assert compiled.loss_curve_ == pytest.approx(eager.fit(X, y).loss_curve_)
        assert compiled.validation_scores_ == eager.validation_scores_
        assert_same_weights(compiled, eager)
        compiled, eager = (m.set_params(early_stopping=False) for m in (compiled, eager))
        assert_same_weights(compiled.partial_fit(X, y), eager.partial_fit(X, y))


def test_other_data_rates_and_penalties_need_no_trace_and_leave_nothing_behind(traces):
    first = MLPClassifier(**SHORT).fit(X, y)
    count, before = len(traces), pickle.loads(pickle.dumps(first))
    MLPClassifier(**SHORT, alpha=1, learning_rate_init=0.1).fit(X[::-1] ** 2, y)
    again = MLPClassifier(**SHORT).fit(X, y)
    assert len(traces) == count
    assert_same_weights(again, before, tolerance=0)
    again.coefs_[0][...] = 0
    assert_same_weights(first, before, tolerance=0)

    with pytest.raises(FloatingPointError):
        MLPClassifier(**SHORT, learning_rate_init=1e300).fit(X, y)
    assert_same_weights(MLPClassifier(**SHORT).fit(X, y), before, tolerance=0)


def test_many_fits_of_one_design_share_one_trace(traces):
    fitted = [MLPClassifier(**SHORT, alpha=alpha).fit(X, y) for alpha in range(1, 12)]
    assert fitted and len(traces) == 1


def test_a_kept_trace_of_another_dtype_is_not_used(traces):
    narrow = X.astype(np.float32)
    first = MLPClassifier(**SHORT).fit(narrow, y)
    MLPClassifier(**SHORT).fit(X, y)
    assert MLPClassifier(**SHORT).fit(narrow, y).loss_curve_ == first.loss_curve_


def test_a_kept_trace_holds_on_to_neither_the_data_nor_the_weights(traces):
    table = np.tile(X, (9, 20)).copy()
    estimator = MLPClassifier(**SHORT, early_stopping=True).fit(table[:150], y)
    dead = [weakref.ref(x) for x in (table, estimator.model_, *estimator.model_.parameters())]
    del table, estimator
    gc.collect()
    assert traces and not any(reference() is not None for reference in dead)


def test_threads_that_fit_one_design_do_not_meet():
    def fitted(alpha):
        return MLPClassifier(**SHORT, alpha=alpha, dropout=0.1).fit(X, y)

    alphas = np.geomspace(0.01, 10, 12)
    with ThreadPoolExecutor(3) as pool:
        for alpha, model in zip(alphas, pool.map(fitted, alphas)):
            assert_same_weights(model, fitted(alpha), tolerance=0)


@pytest.mark.parametrize("weight", [None, np.arange(1.0, 151)])
def test_the_validation_score_of_a_regressor_is_r2(weight):
    target = np.c_[X[:, :2], np.ones((150, 2))]  # constant columns, one of them predicted exactly
    outputs = target + np.c_[X[:, 1:], np.zeros(150)]
    want = r2_score(target, outputs, sample_weight=weight)
    assert MLPRegressor()._score(outputs, target, weight) == pytest.approx(want)


def test_threads_may_start_their_first_fits_at_once():
    code = """if True:
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        from minigrad.sklearn import MLPRegressor

        def loss(_):
            model = MLPRegressor(8, dropout=0.2, batch_size=16, max_iter=30, random_state=0)
            return model.fit(np.eye(150, 4), np.arange(150) % 3).loss_

        assert len(set(ThreadPoolExecutor(4).map(loss, range(8)))) == 1
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_running_out_of_epochs_warns_at_the_callers_line():
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        MLPRegressor(max_iter=2).fit(X, y)
    assert caught[0].filename == __file__


def test_without_scikit_learn_the_import_says_how_to_install_it():
    code = "import sys; sys.modules['sklearn'] = None; import minigrad.sklearn"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[sklearn]"' in result.stderr


def _small_regressor(**settings):
    X = np.random.default_rng(0).normal(size=(20, 2))
    return X, MLPRegressor(2, "identity", random_state=0, **settings).partial_fit(X, X[:, 0])


def test_assigning_weights_changes_the_predictions():
    X, mlp = _small_regressor()
    mlp.coefs_ = [np.eye(2), np.zeros((2, 1))]
    mlp.coefs_[-1] = [[1], [2]]
    mlp.coefs_[0] *= 2
    mlp.intercepts_[:] = [np.zeros(2), np.zeros(1)]
    mlp.intercepts_[1][0] = 5
    np.testing.assert_allclose(mlp.predict(X), X @ [2, 4] + 5)
    copy = pickle.loads(pickle.dumps(mlp.coefs_))
    copy[0] = None
    assert type(copy) is list and np.array_equal(mlp.coefs_[0], 2 * np.eye(2))


@pytest.mark.parametrize(
    "change",
    [
        lambda mlp: setattr(mlp, "coefs_", [np.eye(2), np.eye(2)]),
        lambda mlp: setattr(mlp, "coefs_", [np.eye(2)]),
        lambda mlp: setattr(mlp, "out_activation_", "logistic"),
        lambda mlp: setattr(MLPRegressor(), "coefs_", mlp.coefs_),
        lambda mlp: mlp.coefs_.pop(),
        lambda mlp: mlp.intercepts_.append(np.ones(1)),
    ],
)
def test_a_change_that_cannot_act_is_refused(change):
    X, mlp = _small_regressor()
    before = mlp.predict(X)
    with pytest.raises((ValueError, AttributeError), match=r"shape|layer|Call fit"):
        change(mlp)
    assert np.array_equal(mlp.predict(X), before)


@pytest.mark.filterwarnings("ignore:Training had not converged")
def test_a_frozen_layer_stays_frozen_in_a_warm_start():
    X, mlp = _small_regressor(warm_start=True)
    mlp.fit(X, X[:, 0])  # which leaves a kept network that is not frozen
    mlp.model_.layers[0].weight.requires_grad = False
    first, second = (array.copy() for array in mlp.fit(X, X[:, 0]).coefs_)
    mlp.fit(X, X[:, 1])
    assert np.array_equal(mlp.coefs_[0], first) and not np.allclose(mlp.coefs_[1], second)
