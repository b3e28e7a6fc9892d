"""`Module`: finding parameters, modes, state and printing."""

import copy
import logging
import pickle
from collections import UserDict, deque
from dataclasses import dataclass
from functools import cached_property, partial
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg
from minigrad import State, Value, nn, optim
from minigrad.core import current
from minigrad.nn.results import check_recomputed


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


X = np.array([[1.0, -2.0], [0.5, 3.0], [-1.0, 0.25]])
CLONES = [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]


class Plain:
    def __init__(self, part):
        self.part = part

    def get(self):
        return self.part


class Slotted:
    __slots__ = ("part", "unset")
    __init__ = Plain.__init__


@dataclass(frozen=True)
class Record:
    part: object


def in_object_array(part):
    array = np.empty((1, 1), object)
    array[0, 0] = part
    return array


# How to hold something, and how to get it back.
HOLDERS = {
    "namespace": (lambda p: SimpleNamespace(part=p), lambda h: h.part),
    "deque": (lambda p: deque([p]), lambda h: h[0]),
    "dataclass": (Record, lambda h: h.part),
    "slots": (Slotted, lambda h: h.part),
    "object": (Plain, lambda h: h.part),
    "closure": (lambda p: lambda: p, lambda h: h()),
    "default": (lambda p: lambda p=p: p, lambda h: h()),
    "partial": (lambda p: partial(Plain, p), lambda h: h().part),
    "keyword": (lambda p: partial(Plain, part=p), lambda h: h().part),
    "method": (lambda p: Plain(p).get, lambda h: h()),
    "object array": (in_object_array, lambda h: h[0, 0]),
    "class attribute": (lambda p: type("Shared", (nn.Module,), {"part": p})(), lambda h: h.part),
    "proxy": (lambda p: MappingProxyType({"part": p}), lambda h: h["part"]),
    "user dict": (lambda p: UserDict(part=p), lambda h: h["part"]),
    "tuples": (lambda p: (np.zeros(1) + mg.random.normal(), (1, p)), lambda h: h[1][1]),
}
every_holder = pytest.mark.parametrize(("hold", "get"), HOLDERS.values(), ids=HOLDERS)


@every_holder
def test_a_layer_is_found_in_any_holder(hold, get):
    layer = nn.Layer(2, 2)
    model, twin = Holder(held=hold(layer)), Holder(held=hold(nn.Layer(2, 2)))
    assert list(map(id, model.parameters())) == [id(layer.weight), id(layer.bias)]
    assert not get(model.eval().held).training
    twin.load_state_dict(model.state_dict())
    assert_array_equal(get(twin.held)(X).data, layer(X).data)


@every_holder
def test_an_array_is_saved_from_any_holder(hold, get, tmp_path):
    basis, other = mg.random.normal((2, 2, 2))
    before, twin = other.copy(), Holder(held=hold(other))
    mg.save(tmp_path / "model", Holder(held=hold(basis)))
    mg.load(tmp_path / "model", twin)
    assert_array_equal(get(twin.held), basis)
    assert_array_equal(other, before)


def test_a_global_that_a_held_function_calls_is_found():
    script = {"layer": nn.Layer(2, 2), "other": nn.Layer(2, 2), "data": X}
    model = nn.Sequential(eval("lambda x: layer(x + data).other", script))
    assert list(model.state_dict()) == ["layers.0.layer.weight", "layers.0.layer.bias"]


def test_a_parameter_is_named_for_its_attribute():
    layer = nn.Layer(1, 1, bias=False)
    assert names(Holder(call=lambda x: layer(x), layer=layer)) == ["layer.weight"]


def test_what_stands_above_a_module_is_not_part_of_it():
    model = Holder(gain=Value(2.0), log=logging.getLogger())
    model.body = nn.Layer(2, 2, lambda x: model.gain * x)
    model.optimizer = optim.Adam(model.parameters())
    model.trainer = SimpleNamespace(model=model, optimizer=model.optimizer, teacher=nn.Layer(2, 2))
    assert names(model.body) == ["weight", "bias"]
    assert list(model.state_dict()) == ["gain", "body.weight", "body.bias"]


def test_a_state_with_direct_members_alone_still_loads():
    model = Holder(gain=Value(2.0), basis=np.ones(2), held=Plain(nn.Layer(2, 2)))
    model.load_state_dict({"gain": 3.0})
    assert model.gain.item() == 3
    with pytest.raises(ValueError, match=r"missing \['held.part.bias'\]"):
        model.load_state_dict({"gain": 4.0, "held.part.weight": np.eye(2)})


def test_arrays_that_were_measured_or_kept_load_into_a_new_model():
    model = Holder(mean=X.mean(0), spread=X.std(), stats={"top": X.max(0)}, last=X, seen=[X])
    twin = Holder(mean=None, spread=1.0, stats={}, seen=[])
    twin.load_state_dict(model.state_dict())
    assert_array_equal([twin.mean, twin.stats["top"]], [X.mean(0), X.max(0)])
    assert twin.spread == X.std()


def test_an_array_takes_the_place_of_nothing_else():
    layer = nn.Layer(2, 2)
    layer.load_state_dict(layer.state_dict() | {"forward:array": X, "weight:array": X})
    assert names(layer) == ["weight", "bias"] and layer(X).shape == (3, 2)


class Built(nn.Module):
    def __init__(self, build):
        self.embed, self.head, self.w = nn.Embedding(3, 2), nn.Layer(2, 3), Value([1.0, 2.0])
        build(self)


DERIVATIONS = [
    lambda m: setattr(m.head, "weight", m.embed.weight.T),
    lambda m: setattr(m, "first", m.w[:1]),
    lambda m: setattr(m, "scale", np.exp(m.w)),
    lambda m: setattr(m, "scales", {"a": [2 * m.w]}),
    lambda m: setattr(m, "call", (lambda tied: lambda x: x @ tied)(m.embed.weight.T)),
    lambda m: setattr(m, "prototypes", m.head(np.eye(2))),
    lambda m: setattr(m, "part", Holder(tied=m.w.T * 1)),
]


@pytest.mark.parametrize("derive", DERIVATIONS)
@pytest.mark.parametrize("use", [nn.Module.parameters, nn.Module.state_dict, *CLONES])
def test_a_value_derived_once_is_refused(derive, use):
    with pytest.raises(ValueError, match=r"computed once.*in every forward"):
        use(Built(derive))


def test_a_tie_made_after_building_is_refused():
    model = Built(id)
    DERIVATIONS[0](model)
    with pytest.raises(ValueError, match=r"head\.weight was computed once"):
        model.parameters()
    with pytest.raises(TypeError, match="made under no_grad"), mg.no_grad():
        Built(DERIVATIONS[0])


def test_results_kept_outside_forward_are_not_refused():
    model = Built(lambda m: setattr(m, "anchor", m.w.detach()))
    model.hidden = model.head.forward(X * model.w)
    model.loss = model.hidden.sum()
    assert len(nn.Sequential(model).parameters()) == 5


def test_a_module_may_be_built_around_a_result_for_one_use():
    assert mg.grad(lambda w: Holder(w=w * w).w)(3.0) == 6


def test_a_result_that_two_steps_share_is_refused():
    w = Value([1.0, 2.0])
    scale = np.exp(w)
    check_recomputed([np.exp(w).sum()], [np.exp(w).sum()], [w])
    check_recomputed([scale.sum()], [scale.sum()], [Value(1.0)])
    with pytest.raises(ValueError, match="computed once"):
        check_recomputed([scale.sum()], [scale.sum()], [w])


@pytest.mark.parametrize(
    ("name", "setting", "remedy"),
    [
        ("requires_grad", False, "freeze"),
        ("trainable", False, "freeze"),
        ("eval", True, "eval"),
        ("activation", "relu", "a part that has it"),
        ("dtype", "float32", "astype"),
        ("device", "cuda", r"to\(device\)"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(name, setting, remedy):
    model = nn.MLP(2, [2, 1])
    with pytest.raises(AttributeError, match=f"would do nothing.*{remedy}"):
        setattr(model, name, setting)
    assert name not in vars(model)


def test_a_users_module_keeps_the_names_that_it_uses():
    class Own(nn.Module):
        def __init__(self):
            self.frozen, self.dtype, self.w = True, "float32", Value(1.0)
            self.w.requires_grad = False

    model = Own()
    model.frozen, model.lr = False, 0.1
    with pytest.raises(AttributeError, match="freeze"):
        model.requires_grad = False


def test_settings_act_when_assigned():
    model = nn.MLP(2, [50, 1])
    expected = model(X).data
    model.dropout = 0.5
    assert not np.allclose(model(X).data, expected)
    model.training = False
    assert_array_equal(model(X).data, expected)
    first = model.layers[0]
    first.activation = "relu"
    assert_array_equal(first(X).data, np.maximum(X @ first.weight.data, 0))
    for part, name, wrong in [(model.dropout, "p", 2), (nn.RBM(1, 1), "visible", "Binary")]:
        with pytest.raises(ValueError, match=f"{name} must be"):
            setattr(part, name, wrong)
    with pytest.raises(TypeError, match=r"weight\.data"):
        first.weight = np.ones((2, 50))


def test_freeze_and_unfreeze():
    model = nn.MLP(2, [2, 1])
    assert model.layers[0].freeze() is model.layers[0]
    model(X).sum().backward()
    assert [p.grad.any() for p in model.parameters()] == [False, False, True, True]
    assert all(p.requires_grad for p in model.unfreeze().parameters())


def test_a_state_that_is_not_strict_loads_the_names_in_common():
    layer = nn.Layer(1, 2)
    layer.load_state_dict({"bias": [1, 2], "gain": 3}, strict=False)
    assert layer.bias.tolist() == [1, 2]
    with pytest.raises(ValueError, match="another structure"):
        layer.load_state_dict({"gain": 3}, strict=False)


@pytest.mark.parametrize("convert", [lambda t: t, lambda t: t.numpy()], ids=["tensor", "numpy"])
def test_pytorchs_layout_is_refused_or_gives_its_outputs(convert):
    T = pytest.importorskip("torch").nn
    images = mg.random.normal((4, 1, 3, 3)).astype("float32")
    convolution = [T.Conv2d(1, 2, 2), T.BatchNorm2d(2), T.Flatten()]
    cases = [
        (nn.Layer(3, 3), T.Linear(3, 3)),
        (nn.Layer(3, 2), T.Linear(3, 2)),
        (
            nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm(2), nn.Flatten(), nn.Layer(8, 8)),
            T.Sequential(*convolution, T.Linear(8, 8)),
        ),
    ]
    for ours, theirs in cases:
        x = T.Parameter(theirs.state_dict().popitem()[1].new_tensor(images))
        theirs(x)  # moves the running statistics
        state = {name: convert(tensor) for name, tensor in theirs.state_dict().items()}
        with pytest.raises(ValueError, match='layout="torch"'):
            ours.load_state_dict(state)
        ours.load_state_dict(state, layout="torch")
        expected = theirs.eval()(x).detach()
        np.testing.assert_allclose(ours.eval()(images).data, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorchs_tied_weights_load_under_one_name(dtype):
    torch = pytest.importorskip("torch")
    theirs = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5, bias=False))
    ours = nn.Sequential(nn.Embedding(5, 3))
    with pytest.raises(ValueError, match=r"unexpected \['1.weight'\]"):
        ours.load_state_dict(theirs.state_dict(), layout="torch")
    theirs.to(getattr(torch, dtype))[1].weight = theirs[0].weight
    ours.load_state_dict(theirs.state_dict(), layout="torch")
    assert ours[0].weight.tolist() == theirs[0].weight.tolist()


def test_astype_converts_a_sparse_matrix():
    model = Holder(adjacency=pytest.importorskip("scipy.sparse").eye_array(2)).astype("float32")
    assert (model.adjacency @ Value(np.ones(2, "float32"))).dtype == np.float32


class Keeping(nn.Layer):
    def forward(self, x):
        self.last = super().forward(x)
        self.more = SimpleNamespace(doubled=[2 * self.last], plain=self.last.detach())
        return self.last


@pytest.mark.parametrize("clone", [*CLONES, copy.copy])
def test_a_model_that_kept_results_is_copied(clone):
    model = nn.Sequential(Keeping(2, 2))
    out = model(X)
    twin = clone(model)
    assert list(twin.state_dict()) == list(model.state_dict()) == names(model)
    assert_array_equal(twin[0].last.data, out.data)
    assert out.requires_grad
    twin(X).sum().backward()
    assert_array_equal(twin[0].bias.grad, [3, 3])
    assert model[0].bias.grad.any() == (clone is copy.copy)


def test_a_deep_copys_closures_use_its_own_parameters():
    model, layer = Holder(gain=Value(2.0)), nn.Layer(2, 2)
    model.call = lambda x: model.gain * layer(x)
    expected, twin = model.call(X).data, copy.deepcopy(model)
    for parameter in model.parameters():
        parameter.data = 0
    assert_array_equal(twin.call(X).data, expected)
    twin.gain.data = 4
    assert_array_equal(twin.call(X).data, 2 * expected)


def test_a_deep_copy_finds_closures_wherever_they_are():
    model = Holder(gain=Value(2.0))

    def scaled(x):
        return model.gain * x

    model.calls = scaled, {"again": scaled}, partial(scaled), lambda x: scaled(x)
    twin = copy.deepcopy(model)
    twin.gain.data = 5
    for each, gain in (model, 2), (twin, 5):
        first, named, *others = each.calls
        assert [call(1).data for call in (first, named["again"], *others)] == [gain] * 4


def test_fit_refuses_a_result_that_forward_computes_once():
    class Lazy(nn.Layer):
        @cached_property
        def tied(self):
            return self.weight.T

        def forward(self, x):
            return x @ self.tied

    model = Lazy(2, 2)
    with pytest.raises(ValueError, match="computed once"):
        mg.fit(model, X, X, loss="mse", optimizer=optim.SGD(model.parameters(), 0.1), epochs=1)


def test_a_constructor_may_keep_its_argument_trainable():
    class Scale(nn.Module):
        def __init__(self, trainable):
            self.trainable = trainable
            self.factor = Value(2.0, requires_grad=trainable)

    assert not Scale(False).factor.requires_grad


def test_a_series_of_statistics_is_part_of_the_state():
    pd = pytest.importorskip("pandas")
    first, second = nn.Module(), nn.Module()
    first.mean, second.mean = (pd.Series([x, 2.0], ["a", "b"]) for x in (1.0, 5.0))
    second.load_state_dict(first.state_dict())
    assert second.mean.to_dict() == {"a": 1, "b": 2}
