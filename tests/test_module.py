"""`Module`: finding parameters, modes, state and printing."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg
from minigrad import State, Value, nn
from minigrad.mode import current


class Holder(nn.Module):
    def __init__(self, **attributes):
        vars(self).update(attributes)


def names(model):
    return [name for name, _ in model.named_parameters()]


def test_layers_in_a_plain_list():
    model = Holder(parts=[nn.Dropout(0.75), nn.Layer(1, 1)])
    assert len(model.parameters()) == 2
    assert model.eval() is model
    assert model.parts[0]([1, 1, 1]).tolist() == [1, 1, 1]
    assert model.train().parts[0].training


def test_parameters_are_found_once_in_order_through_containers_and_cycles():
    shared, layer = Value(1.0), nn.Layer(1, 1, bias=False)
    model = Holder(a=shared, b={"x": (layer, [Value(2.0), shared]), 3: layer}, n=State(0), c=[1.5])
    layer.owner = model
    assert names(model) == ["a", "b.x.0.weight", "b.x.1.0"]
    assert list(model.state_dict()) == [*names(model), "n"]
    assert model.named_modules() == [("", model), ("b.x.0", layer)]
    assert repr(model) == "Holder(\n  b.x.0: Layer(1, 1, bias=False)\n)"


def test_a_frozen_parameter_is_still_listed_and_saved():
    layer = nn.Layer(1, 1)
    layer.weight.requires_grad = False
    assert names(layer) == list(layer.state_dict()) == ["weight", "bias"]


@pytest.mark.parametrize("recording", [True, False])
def test_a_result_kept_by_forward_is_not_a_parameter(recording):
    class Keeper(nn.Layer):
        def forward(self, x):
            self.last, self.alias = super().forward(x), self.bias
            return self.last

    model = Keeper(2, 2)
    model.bias.requires_grad = False
    (model if recording else mg.no_grad()(lambda x: model(x)))([1, 2])
    assert names(model) == list(model.state_dict()) == ["weight", "bias"]


@pytest.mark.parametrize("recording", [True, False])
def test_results_that_forward_collects_are_not_saved(recording):
    class Collector(nn.Layer):
        def forward(self, x):
            out = super().forward(x)
            self.seen += [out, out.detach(), Value(x, requires_grad=False)]
            self.by_name["out"] = 2 * out
            return out

    model = nn.Sequential(collector := Collector(2, 2))
    collector.seen, collector.by_name = [], {}
    (model if recording else mg.no_grad()(lambda x: model(x)))([1, 2])
    assert len(collector.seen) == 3 and list(collector.state_dict()) == ["weight", "bias"]
    assert list(model.state_dict()) == ["layers.0.weight", "layers.0.bias"]


def test_a_constant_that_one_of_its_layers_computed_beforehand_is_saved():
    model = Holder(encoder=nn.Layer(2, 2, bias=False))
    with mg.no_grad():
        model.prototypes = model.encoder(np.eye(2))
    assert list(model.state_dict()) == ["encoder.weight", "prototypes"]


@pytest.mark.parametrize(
    ("held", "error", "message"),
    [
        (0.1 * Value([1.0]), ValueError, "w was computed.*never train"),
        ({Value(1.0)}, TypeError, "w is a set"),
        ({1: Value(1.0), "1": Value(2.0)}, ValueError, "both named w.1"),
    ],
)
def test_parameters_that_would_be_lost_are_an_error(held, error, message):
    with pytest.raises(error, match=message):
        Holder(w=held).parameters()


def test_zero_grad():
    model = nn.MLP(2, [2, 1])
    model([1, 2]).backward()
    assert all(p.grad.any() for p in model.parameters())
    model.zero_grad()
    assert not any(p.grad.any() for p in model.parameters())


def trained_once():
    model = nn.Sequential(nn.MLP(2, [3, 2], "relu", dropout=0.5), nn.BatchNorm(2), np.tanh)
    model(mg.random.normal((9, 2)))
    return model.eval()


def through_state_dict(model):
    twin, state = trained_once(), model.state_dict()
    twin.load_state_dict(state)
    for array in state.values():
        array[...] = np.nan
    return twin


@pytest.mark.parametrize(
    "clone", [through_state_dict, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_computes_the_same_and_shares_nothing(clone):
    model, x = trained_once(), mg.random.normal((4, 2))
    expected, twin = model(x).data, clone(model)
    for parameter in model.parameters():
        parameter.data[...] = 0
    assert np.isfinite(expected).all()
    assert_array_equal(twin(x).data, expected)


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ({}, ValueError, r"missing \['bias'\]"),
        ({"bias": [0, 0], "gain": 1}, ValueError, r"unexpected \['gain'\]"),
        ({"bias": 0}, ValueError, r"bias has shape \(2,\), but the state holds \(\)"),
        ({"bias": ["a", "b"]}, TypeError, "text"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(state, error, message):
    layer = nn.Layer(1, 2)
    before = layer.weight.tolist()
    with pytest.raises(error, match=message):
        layer.load_state_dict({"weight": [[5, 5]], **state})
    assert layer.weight.tolist() == before


def test_the_scope_names_the_running_modules_and_survives_an_error():
    seen = []
    inner = nn.Layer(1, 1, lambda x: seen.append(current().scope))
    outer = nn.Sequential(inner)
    outer([1])
    with pytest.raises(ValueError, match="shape"):
        outer([1, 2])
    assert seen == [(outer, inner)]
    assert current().scope == ()


def test_sequential_indexes_slices_and_prints():
    model = nn.Sequential(nn.MLP(2, [3, 1], dropout=0.5), mg.relu, nn.Flatten())
    assert list(model) == model.layers
    assert model[:1].parameters() == model[0].parameters()
    assert repr(model).splitlines() == [
        "Sequential(",
        "  0: MLP(",
        "    layers.0: Layer(2, 3, tanh)",
        "    layers.1: Layer(3, 1)",
        "    dropout: Dropout(0.5)",
        "  )",
        "  1: relu",
        "  2: Flatten()",
        ")",
    ]
