"""A model that was trained on a frame takes no frame whose columns lie elsewhere."""

import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fit_cases import X, network, same, train, y

import minigrad as mg
from minigrad import nn

frame = pd.DataFrame(X, columns=["a", "b", "c"])
targets = pd.DataFrame(np.eye(3)[y], columns=["p", "q", "r"])
LABELS = [
    frame.columns,
    [0, 1, 2],
    ["größe", 2.5, None],
    pd.MultiIndex.from_product([["m"], [*"abc"]]),
]


def reverse(table):
    return table.iloc[:, ::-1]


def saved(model, path):
    mg.save(path, model)
    mg.load(path, twin := network(1))
    return twin


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "later",
    [
        lambda model, path: model,
        lambda model, path: copy.deepcopy(model),
        lambda model, path: pickle.loads(pickle.dumps(model)),
        lambda model, path: nn.Sequential(model, np.positive),
        lambda model, path: mg.load(path, twin := network(1)) or twin,
        saved,
    ],
)
def test_predict_refuses_columns_in_another_order(labels, later, tmp_path):
    table = frame.set_axis(labels, axis=1)
    train(model := network(), table, checkpoint=tmp_path / "run", epochs=1)
    expected, model = model(X).data, later(model, tmp_path / "run")
    for rows in (table, X, pd.DataFrame(X), [row for _, row in table.iterrows()]):
        assert np.array_equal(mg.predict(model, rows), expected)
    mixed = [table.iloc[0], reverse(table).iloc[1]]
    for rows in (reverse(table), [reverse(table).iloc[0]], mixed):
        with pytest.raises(ValueError, match=r"columns.*order"):
            mg.predict(model, rows)


def test_predict_refuses_other_columns():
    train(model := network(), frame)
    with pytest.raises(ValueError, match=r"\['a', 'b', 'd'\], but training had \['a', 'b', 'c'\]"):
        mg.predict(model, frame.rename(columns={"c": "d"}))


@pytest.mark.parametrize(
    "settings",
    [
        {"X": reverse(frame)},
        {"X": frame.set_axis(["c", "d", "e"], axis=1)},
        {"y": reverse(targets)},
        {"validation": (reverse(frame), targets)},
        {"validation": (frame, reverse(targets))},
    ],
)
def test_further_training_refuses_columns_that_moved(settings, tmp_path):
    train(model := network(), frame, targets)
    twin = saved(model, tmp_path / "model")
    with pytest.raises(ValueError, match="same order"):
        train(twin, **{"X": X, "y": targets.to_numpy()} | settings)
    assert same(twin, model)


def test_the_names_are_those_that_the_weights_last_learned_from(tmp_path):
    other = frame.add_prefix("new ")
    train(model := network(), frame)
    train(model, X)
    with pytest.raises(ValueError, match="got 3"):
        train(model, other, y + 1)
    with pytest.raises(ValueError, match="same order"):
        mg.predict(model, other)
    train(model, other)
    assert np.array_equal(mg.predict(model, other), model(X).data)
    mg.save(tmp_path / "nameless", network())
    mg.load(tmp_path / "nameless", model)
    assert np.array_equal(mg.predict(model, frame), network()(X).data)


def test_a_plain_call_and_pretraining_know_the_columns_too():
    mg.pretrain(model := network(), frame, epochs=1)
    assert np.array_equal(model(frame).data, model(X).data)
    for call in (model, partial(train, model), partial(mg.pretrain, model)):
        with pytest.raises(ValueError, match="same order"):
            call(reverse(frame))


def test_a_boundary_is_not_drawn_with_its_axes_swapped():
    pytest.importorskip("matplotlib")
    train(model := nn.Layer(2, 3), frame[["a", "b"]])
    with pytest.raises(ValueError, match="same order"):
        mg.plot.boundary(model, frame[["b", "a"]], y)
