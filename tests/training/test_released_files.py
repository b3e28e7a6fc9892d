"""What minigrad 0.1.0 wrote still opens, and gives the numbers that 0.1.0 got from it."""

import json
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose
from released_programs import (
    DESIGNS,
    FOLDER,
    RUNS,
    build,
    go_on,
    hidden_by_hand,
    hiding,
    outputs,
    use_estimators,
)

import minigrad as mg

EXPECTED = json.loads((FOLDER / "expected.json").read_text())
every_design = pytest.mark.parametrize("name", DESIGNS)


def agree(found, expected, name=""):
    assert_allclose(found, expected, rtol=1e-4 if name == "float32" else 1e-8)


def fresh(name):
    return build(name, seed=0 if name == "random" else 1)


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@every_design
@pytest.mark.parametrize("ending", ["", "_and_optimizer"])
def test_a_saved_model_predicts_as_it_did(name, ending):
    model, _ = fresh(name)
    mg.load(FOLDER / f"{name}{ending}.safetensors", model)
    agree(outputs(model), EXPECTED[name]["outputs"], name)


@every_design
def test_a_saved_model_and_optimizer_train_on(name):
    model, optimizer = fresh(name)
    mg.load(FOLDER / f"{name}_and_optimizer.safetensors", model, optimizer)
    agree(go_on(model, optimizer), EXPECTED[name]["later"], name)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("stops", [[], [8, 9]])
def test_a_checkpoint_resumes_to_the_numbers_of_an_uninterrupted_run(name, stops, tmp_path, capsys):
    path = shutil.copy(FOLDER / f"{name}.checkpoint", tmp_path)
    for epochs in stops:
        RUNS[name](epochs, path)
    agree(RUNS[name](12, path), EXPECTED[name])
    assert "after epoch 8" in capsys.readouterr().err


def test_a_layer_that_was_hidden_starts_to_train_on_resuming(tmp_path):
    path = shutil.copy(FOLDER / "hidden_and_fixed.checkpoint", tmp_path)
    found, fixed = hidden_by_hand(12, path, by_hand=False), EXPECTED["hidden_and_fixed"]
    agree(found[:8], fixed[:8])
    assert found[11] < fixed[11]


@pytest.mark.parametrize("name", ["hidden_by_hand", "hidden_and_fixed"])
def test_the_optimizer_of_a_model_with_a_hidden_layer_loads(name):
    model, optimizer, _ = hiding(by_hand=name == "hidden_by_hand")
    mg.load(FOLDER / f"{name}.checkpoint", model, optimizer)
    agree(outputs(model), RUNS[name](8, None)[8:])
    assert optimizer.t > 0


@every_design
def test_a_pickled_model_and_optimizer_predict_and_train_on(name):
    model, optimizer = unpickled(name)
    agree(outputs(model), EXPECTED[name]["outputs"], name)
    agree(go_on(model, optimizer), EXPECTED[name]["later"], name)


def test_pickled_values_are_whole():
    weight, constant, state = unpickled("values")
    assert (type(weight), weight.label, weight.grad.tolist()) == (mg.Value, "weight", [2, 4])
    assert (type(state), state.label, constant.requires_grad) == (mg.State, "count", False)
    (weight * constant * state).sum().backward()
    assert weight.grad.tolist() == [14, 16]


def test_a_pickled_history_is_whole():
    history, rule = unpickled("history")
    assert history == mg.History({"loss": [3, 2], "val_loss": [1, 4]}, best_epoch=1)
    assert vars(mg.History()).keys() <= set(dir(history))
    assert "epochs=2" in repr(history) and rule == mg.EarlyStopping(3)


def test_pickled_functions_are_todays():
    *functions, jitted = unpickled("functions")
    assert functions == [mg.losses.mse, mg.sigmoid, mg.softmax]
    assert jitted(np.zeros(48)).shape == (1, 3, 4, 4)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_pickled_estimators_predict_and_learn_on():
    pytest.importorskip("sklearn")
    agree(use_estimators(*unpickled("estimators")), EXPECTED["estimators"])
