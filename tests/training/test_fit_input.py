"""What `fit` takes, and what it refuses."""

import copy
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from fit_cases import X, both_ways, network, numbers, same, train, y

import minigrad as mg
from minigrad import losses, nn, optim

frame = pd.DataFrame(X, columns=["a", "b", "c"], index=np.arange(len(X))[::-1])
DTYPES = ["uint8", "int16", "uint64", "float16", "float32", ">f8", ">i4", "longdouble", "object"]
FORMS = {
    **{dtype: (X.astype(dtype), y.astype(dtype)) for dtype in DTYPES},
    "lists": (X.tolist(), y.tolist()),
    "decimals": ([[Decimal(x) for x in row] for row in X], tuple(y)),
    "columns first": (np.asfortranarray(X), y[:, None]),
    "views": (X[::-1].repeat(2, axis=1)[::-1, ::2], y.repeat(2)[::2]),
    "read-only": (np.broadcast_to(X, X.shape), np.broadcast_to(y, y.shape)),
    "unmasked": (np.ma.array(X), np.ma.array(y)),
    "frames": (frame, pd.DataFrame({"label": y})),
    "mixed": (frame.astype({"a": "Int64", "b": "category"}), pd.Series(y, dtype="category")),
}


@both_ways
@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_the_data_gives_the_same_weights_and_is_left_alone(form, jit):
    inputs, labels = FORMS[form]
    before = copy.deepcopy(FORMS[form])
    train(expected := network(), batch_size=11, jit=False)
    train(model := network(), inputs, labels, batch_size=11, jit=jit)
    np.testing.assert_allclose(numbers(model), numbers(expected))
    assert np.array_equal(mg.predict(model, inputs), mg.predict(model, X))
    assert np.array_equal(inputs, before[0]) and np.array_equal(labels, before[1])


def test_a_series_of_vectors_is_a_table():
    assert train(network(), pd.Series(list(X))) == train(network())


def test_narrow_integers_do_not_wrap_around():
    def loss(scores, labels):
        return losses.mse(scores, 2 * labels - 1)

    models = [network(sizes=[1]), network(sizes=[1]), network(sizes=[1])]
    for model, dtype in zip(models, (float, np.uint8, bool)):
        train(model, y=(y > 0).astype(dtype), loss=loss, lr=0.01, shuffle=False)
    assert same(models[0], models[1]) and same(models[0], models[2])


def test_a_model_that_writes_to_its_input_cannot_reach_the_data():
    def halve(x):
        x /= 2
        return x

    data, model = X.copy(), nn.Sequential(halve, network())
    train(model, data, batch_size=None, validation=(data, y))
    mg.predict(model, data)
    assert np.array_equal(data, X)


def changed(array, index, item, dtype=float):
    array = array.astype(dtype)
    array[index] = item
    return array


REFUSED = [
    ({"X": changed(X, (17, 2), np.nan)}, "X has NaN in row 17, column 2"),
    ({"X": changed(X, (4, 0), -np.inf)}, "X has -inf in row 4, column 0"),
    ({"X": changed(X, (4, 1), None, object).tolist()}, "gap .* row 4, column 1"),
    ({"X": changed(X, (4, 1), "?", object).tolist()}, "text in row 4, column 1: '\\?'"),
    ({"X": np.ma.array(X, mask=changed(0 * X, (6, 1), 1))}, "gap in row 6, column 1"),
    ({"X": frame.assign(b=changed(y, 3, np.nan))}, "NaN in row 3, column 'b'"),
    ({"X": frame.assign(b=pd.array([True, None] * 11))}, "gap .* row 1, column 'b'"),
    ({"X": frame.assign(c="red")}, "text in row 0, column 'c'.*get_dummies"),
    ({"X": frame.assign(c=pd.Timestamp(0))}, "datetime.* in column 'c'"),
    ({"X": X.astype(str)}, "text in row 0"),
    ({"X": X + 0j}, "complex"),
    ({"X": [[1, 2, 3], [4, 5]]}, "differ in length"),
    ({"X": mg.Value(X)}, "X is a Value.* its .data"),
    ({"X": iter(X)}, "must be an array"),
    ({"X": X[:, :2]}, r"takes shape \(3,\)"),
    ({"X": X[:0], "y": y[:0]}, "no rows"),
    ({"X": frame[:0], "y": []}, "no rows"),
    ({"y": y[1:]}, "X has 22 rows but y has 21"),
    ({"y": changed(y, 21, np.inf)}, "y has inf in row 21"),
    ({"y": pd.Series(["cat", "dog"] * 11)}, "y has text in row 0.*factorize"),
    ({"y": changed(y, 21, 3, int)}, "from 0 to 2; got 3"),
    ({"y": changed(y, 21, -1, int)}, "from 0 to 2; got -1"),
    ({"y": changed(y, 21, 0.5), "shuffle": False}, "from 0 to 2; got 0.5"),
    ({"validation": (X, changed(y, 21, 7))}, "from 0 to 2; got 7"),
    ({"validation": (changed(X, (1, 1), np.nan), y)}, "validation X has NaN in row 1"),
    ({"X": frame, "validation": (frame[["b", "a", "c"]], y)}, "same order"),
    ({"validation": 0.2}, r"\(X, y\)"),
    ({"sample_weight": y[1:]}, "sample_weight has 21"),
    ({"sample_weight": changed(y, 2, -1)}, "negative for row 2"),
    ({"sample_weight": 0 * y}, "zero for every row"),
    ({"sample_weight": y, "loss": lambda s, t: s.sum()}, "no argument `weight`"),
    ({"sample_weight": y, "batch_size": 1}, "would do nothing"),
    ({"class_weight": {"1": 2}}, r"labels in y are \[0, 1, 2\]"),
    ({"class_weight": "even"}, "balanced"),
    ({"class_weight": "balanced", "y": X + 0.5}, "whole-number labels"),
    ({"loss": "entropy"}, "cross_entropy"),
    ({"loss": lambda s, t: s.sum(axis=1)}, "one number"),
    ({"loss": lambda s, t: s.data.sum()}, "no trainable parameter"),
    ({"optimizer": optim.Adam}, "optimizer must be"),
    ({"optimizer": optim.Adam(network().parameters())}, "none of this model's parameters"),
    ({"epochs": 2.5}, "epochs must be a whole number"),
    ({"batch_size": 0}, "batch_size must be at least 1"),
    ({"jit": "yes"}, "jit must be"),
    ({"penalty": 0.1}, "function of"),
    ({"early_stopping": 3}, "Pass validation"),
    ({"early_stopping": mg.EarlyStopping(monitor="f"), "metrics": {"f": max}}, "maximize"),
    ({"callbacks": [mg.EarlyStopping()]}, "early_stopping="),
    ({"metrics": [lambda s, t: 0, lambda s, t: 1]}, "distinct names"),
    ({"metrics": [lambda s, t: s]}, "must return one number"),
]


@both_ways
@pytest.mark.parametrize(("settings", "message"), REFUSED, ids=[case[1] for case in REFUSED])
def test_a_refusal_names_its_cause_and_changes_nothing(settings, message, jit):
    model = network()
    opt = optim.SGD(model.parameters(), 0.1, momentum=0.9)
    before, drawn = numbers(model, opt), mg.random.counter().tolist()
    with pytest.raises((TypeError, ValueError), match=message):
        train(model, **{"optimizer": opt, "jit": jit} | settings)
    assert np.array_equal(numbers(model, opt), before) and mg.random.counter().tolist() == drawn


def test_a_label_out_of_range_is_found_before_the_first_update():
    class Untouchable(optim.Optimizer):
        def update(self, w, g, t):
            pytest.fail("A weight was updated.")

    model = network()
    opt = Untouchable(model.parameters(), 0.1)
    for size in (1, 8):
        with pytest.raises(ValueError, match="got 3"):
            train(model, y=changed(y, 21, 3), optimizer=opt, batch_size=size, shuffle=False)
