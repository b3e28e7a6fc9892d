"""Several inputs and targets, batches, files, gaps and weights, each against a plainer spelling."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fit_cases import X, both_ways, needs_compiler, network, numbers, train, y
from numpy.testing import assert_allclose
from scipy import sparse

import minigrad as mg
from minigrad import losses, nn, optim

A, B = X[:, :2], X[:, 2:]
IN_ORDER = {"shuffle": False}
BATCHES = [(X[i : i + 8], y[i : i + 8]) for i in range(0, len(X), 8)]


class Joined(nn.Module):
    """`network()`, with its input and output in two parts."""

    def __init__(self, split=False):
        self.inner, self.split = network(), split

    def forward(self, a, b):
        out = self.inner(np.concatenate([a, b], axis=1))
        return {"head": out[:, :1], "tail": out[:, 1:]} if self.split else out


def on_batches(model, batches=BATCHES, **settings):
    return train(model, batches, None, **{"batch_size": "auto"} | settings)


def assert_same_run(model, history, **settings):
    expected = train(plain := network(), jit=False, **settings)
    assert_allclose(numbers(model), numbers(plain), atol=1e-12)
    assert history.curves.keys() == expected.curves.keys()
    assert_allclose([*history.curves.values()], [*expected.curves.values()])


@both_ways
@pytest.mark.parametrize("form", [(A, B), {"b": B.tolist(), "a": pd.DataFrame(A)}])
def test_several_inputs(form, jit):
    settings = {"metrics": ["accuracy"], "class_weight": "balanced"}
    history = train(model := Joined(), form, validation=(form, y), jit=jit, **settings)
    assert history.compiled == jit
    assert_same_run(model, history, validation=(X, y), **settings)
    assert_allclose(mg.predict(model, form, batch_size=5), model.inner(X).data)


@both_ways
def test_several_targets_and_outputs(jit):
    def loss(out, y):
        return (losses.mse(out["head"], y[0]) + losses.mse(out["tail"], y[1])) / 2

    def plain(out, y):
        return loss({"head": out[:, :1], "tail": out[:, 1:]}, (y[:, :1], y[:, 1:]))

    model, data = Joined(split=True), ((A, B), (X[:, :1], X[:, 1:]))
    history = train(model, *data, loss=loss, validation=data, jit=jit)
    assert_same_run(model, history, y=X, loss=plain, validation=(X, X))
    assert_allclose(mg.predict(model, (A, B), batch_size=5)["tail"], model.inner(X).data[:, 1:])


@pytest.mark.parametrize("n", [3, 22])
def test_a_tuple_of_rows_is_still_rows(n):
    history = train(model := network(), tuple(X[:n]), tuple(X[:n]), loss="mse")
    assert_same_run(model, history, X=X[:n], y=X[:n], loss="mse")


def test_a_batch_of_nothing_but_gaps_is_named_as_a_cause():
    targets = with_gap(X, slice(8, 16))
    with pytest.raises(FloatingPointError, match="nothing but gaps"):
        train(network(), y=targets, loss=lambda p, t: np.nanmean(abs(p - t)), **IN_ORDER)


def test_each_frame_keeps_its_columns():
    frame = pd.DataFrame(A, columns=["p", "q"])
    train(model := Joined(), (frame, B))
    with pytest.raises(ValueError, match=r"X\[0\] has the columns"):
        mg.predict(model, (frame[["q", "p"]], B))


@both_ways
def test_batches_train_as_the_same_rows_do(jit):
    settings = {"metrics": ["accuracy"], "class_weight": {1: 3.0}}
    history = on_batches(model := network(), validation=BATCHES, jit=jit, **settings)
    assert history.compiled == jit
    assert_same_run(model, history, validation=(X, y), **settings, **IN_ORDER)


@both_ways
def test_a_data_loader_trains_as_a_loop_over_it_does(jit):
    torch = pytest.importorskip("torch")
    samples = [((a, b), label) for a, b, label in zip(A, B, y)]
    loader = torch.utils.data.DataLoader(samples, batch_size=10, shuffle=True)
    torch.manual_seed(0)
    on_batches(model := Joined(), loader, jit=jit)

    torch.manual_seed(0)
    by_hand = Joined()
    opt = optim.SGD(by_hand.parameters(), 0.1, momentum=0.9)
    for _ in range(3):
        for (a, b), labels in loader:
            opt.zero_grad()
            losses.cross_entropy(by_hand(a.numpy(), b.numpy()), labels.numpy()).backward()
            opt.step()
    assert_allclose(numbers(model), numbers(by_hand))
    in_order = torch.utils.data.DataLoader(samples, batch_size=10)
    assert_allclose(mg.predict(model, in_order), model.inner(X).data)


@needs_compiler
def test_batches_of_many_shapes_are_not_each_compiled(monkeypatch):
    monkeypatch.setattr("minigrad.training.cost.Cost.repays_compiling", lambda *_: True)
    monkeypatch.setattr("minigrad.training.loop.MOST_SHAPES", 1)
    history = on_batches(model := network())
    assert "many shapes" in history.why_not_compiled
    assert_same_run(model, history, **IN_ORDER)


def test_a_run_on_batches_resumes_whatever_batch_comes_first(tmp_path):
    path = tmp_path / "run"
    on_batches(network(), epochs=1, checkpoint=path)
    with pytest.raises(ValueError, match="different loss"):
        on_batches(network(), loss="multiclass_hinge", checkpoint=path)
    on_batches(resumed := network(), BATCHES[::-1], epochs=2, checkpoint=path)

    model = network()
    opt = optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for batches in (BATCHES, BATCHES[::-1]):
        on_batches(model, batches, epochs=1, optimizer=opt)
    assert_allclose(numbers(resumed), numbers(model))


def mapped(path, array):
    np.save(path / "rows.npy", array)
    return np.load(path / "rows.npy", mmap_mode="r")


@both_ways
@pytest.mark.parametrize("dtype", ["uint8", "float16", ">f8", "float64", "sparse"])
def test_files_and_sparse_matrices_train_and_resume_as_arrays_do(dtype, jit, tmp_path):
    rows = sparse.coo_array(X) if dtype == "sparse" else mapped(tmp_path, X.astype(dtype))
    settings = {"validation": (rows, y), "checkpoint": tmp_path / "run", "jit": jit}
    train(network(), rows, epochs=1, **settings)
    history = train(model := network(), rows, **settings)
    assert history.compiled == jit
    assert_same_run(model, history, validation=(X, y))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_a_file_is_never_all_in_memory(dtype, tmp_path):
    rows, labels = mapped(tmp_path, np.ones((20_000, 400), dtype)), np.zeros(20_000, int)
    model = nn.Layer(400, 2, dtype="float32")
    tracemalloc.start()
    try:
        train(model, rows, labels, epochs=1, batch_size=400, lr=1e-3, jit=False)
        mg.predict(model, rows)
        assert tracemalloc.get_traced_memory()[1] < rows.size
    finally:
        tracemalloc.stop()


def with_gap(array, row=17):
    array = array.astype(float)
    array[row] = np.nan
    return array


@both_ways
def test_a_gap_is_for_the_loss_to_judge(jit):
    weight = np.arange(len(X)) != 17
    settings = {"sample_weight": weight, "class_weight": {1: 2.0}}
    history = train(model := network(), y=with_gap(y), jit=jit, **settings)
    assert_same_run(model, history, **settings)

    def skipping(out, y):
        return np.nanmean((out - y) ** 2)

    train(model := network(), y=with_gap(X), loss=skipping, lr=0.01, jit=jit)
    train(plain := network(), y=X, loss="mse", lr=0.01, sample_weight=weight)
    assert_allclose(numbers(model), numbers(plain))


def test_built_in_metrics_leave_out_gaps():
    weight, model = np.arange(len(X)) != 17, network()
    history = train(model, y=with_gap(y), sample_weight=weight, metrics=["accuracy"])
    right = mg.predict(model, X).argmax(axis=1) == y
    assert history.curves["accuracy"][-1] == right[weight].mean()


@both_ways
def test_class_weight_takes_one_hot_rows(jit):
    history = train(model := network(), y=np.eye(3)[y], class_weight="balanced", jit=jit)
    assert_same_run(model, history, class_weight="balanced")


@both_ways
@pytest.mark.parametrize("labels", [y, np.tile([0, 1], 11)], ids=["any", "like one-hot"])
def test_weights_by_step_count_as_those_by_row(labels, jit):
    weight, classes = np.arange(len(X)) % 3, {1: 4.0}
    steps = X.reshape(11, 2, 3), labels.reshape(11, 2)
    settings = {"class_weight": classes, "sample_weight": weight.reshape(11, 2), **IN_ORDER}
    history = train(model := network(), *steps, batch_size=4, jit=jit, **settings)
    each = weight * np.where(labels == 1, 4.0, 1)
    assert_same_run(model, history, y=labels, sample_weight=each, **IN_ORDER)


def test_a_rehearsal_advances_no_state_that_the_loss_reaches():
    held = {"calls": mg.State(0.0)}

    def loss(out, y):
        held["calls"].data += 1
        return losses.cross_entropy(out, y)

    train(network(), loss=loss)
    assert held["calls"].data == 9


REFUSED = [
    (Joined, {"X": (A, B[1:])}, r"X\[0\] has 22 rows but X\[1\] has 21"),
    (Joined, {"X": {"a": A, "b": with_gap(B)}}, r"X\['b'\] has NaN in row 17"),
    (Joined, {"X": (A, 2.0)}, r"X\[1\] must be an array"),
    (Joined, {"X": [X, X]}, "go in a tuple"),
    (Joined, {"X": (A, B), "y": (y, y)}, "one array of targets"),
    (network, {"X": (A, B)}, "an argument for each"),
    (network, {"X": sparse.csr_array(with_gap(X))}, "NaN in row 17, column 0"),
    (network, {"y": with_gap(y)}, "y has NaN in row 17"),
    (network, {"y": with_gap(y), "class_weight": "balanced"}, "y has NaN in row 17"),
    (network, {"y": with_gap(X), "loss": lambda p, t: abs(p - t).mean()}, "NaN in row 17"),
    (network, {"validation": (X, with_gap(y))}, "validation y has NaN in row 17"),
    (network, {"y": None}, "or batches"),
    (network, {"X": iter(BATCHES), "y": None}, "empty after one pass"),
    (network, {"X": [], "y": None}, "no batch"),
    (network, {"X": BATCHES, "y": None, "batch_size": 32}, "their own size"),
    (network, {"X": BATCHES, "y": None, "shuffle": True}, "their own size"),
    (network, {"X": BATCHES, "y": None, "class_weight": "balanced"}, "all of y"),
    (network, {"X": [*BATCHES, (with_gap(X), y)], "y": None}, "batch 3, X has NaN in row 17"),
]


@pytest.mark.parametrize(("make", "settings", "message"), REFUSED)
def test_a_refusal_names_its_cause_and_changes_nothing(make, settings, message):
    before = numbers(model := make())
    with pytest.raises((TypeError, ValueError), match=message):
        train(model, **{"batch_size": "auto"} | settings)
    assert np.array_equal(numbers(model), before)


class Masked(nn.Module):
    def __init__(self):
        self.inner = network()

    def forward(self, x, hidden):
        return self.inner(np.where(~hidden, x, 0))


@both_ways
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_mask_among_the_inputs_stays_boolean(on_disk, jit, tmp_path):
    given = X, mapped(tmp_path, np.asfortranarray(X > 2)) if on_disk else X > 2
    history = train(model := Masked(), given, validation=(given, y), jit=jit)
    shown = np.where(X > 2, 0, X)
    assert_same_run(model, history, X=shown, validation=(shown, y))
    assert_allclose(mg.predict(model, given), model.inner(shown).data)


def test_overlapping_windows_are_not_all_copied():
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(30_000.0), 2000)
    tracemalloc.start()
    try:
        found = mg.predict(nn.Sequential(lambda x: x[:, -1]), windows)
        assert tracemalloc.get_traced_memory()[1] < windows.nbytes / 10
    finally:
        tracemalloc.stop()
    assert np.array_equal(found, windows[:, -1])


PADDED = np.arange(len(X)) % 4 == 0
PADDINGS = {
    "weight 0": {"sample_weight": ~PADDED},
    "no class": {
        "y": np.where(PADDED, -100, y),
        "loss": lambda out, y: losses.cross_entropy(out, y, ignore_index=-100),
    },
    "an ignored class": {
        "y": np.where(PADDED, 3, y),
        "loss": partial(losses.cross_entropy, ignore_index=3),
    },
}


@pytest.mark.parametrize("name", PADDINGS)
def test_built_in_metrics_leave_out_what_the_loss_does(name):
    model = network(sizes=(5, 4))
    curves = train(model, metrics=["accuracy", "cross_entropy"], **PADDINGS[name]).curves
    scores, labels = mg.predict(model, X[~PADDED]), y[~PADDED]
    assert curves["accuracy"][-1] == np.mean(scores.argmax(axis=1) == labels)
    assert_allclose(curves["cross_entropy"][-1], losses.cross_entropy(scores, labels).item())


@pytest.mark.parametrize("batch_size", [1, 8])
def test_validation_takes_outputs_that_have_no_rows(batch_size):
    class WithCost(nn.Sequential):
        def forward(self, x):
            out = super().forward(x)
            return out, (out**2).mean(), self[0].layers[0].bias

    def loss(outputs, y):
        return losses.cross_entropy(outputs[0], y) + outputs[1] + losses.l2(outputs[2])

    model, settings = WithCost(network()), {"loss": loss, "lr": 0.01, "batch_size": batch_size}
    history = train(model, validation=(X, y), **settings)
    assert_allclose(history.curves["val_loss"][-1], loss(model(X), y).item())
    assert mg.predict(model, X, batch_size=None)[1] == model(X)[1].item()
    with pytest.raises(ValueError, match="batch_size=None"):
        mg.predict(model, X)
    with pytest.raises(TypeError, match="the model gives several"):
        train(model, metrics=["accuracy"], **settings)


def test_predict_names_batches_that_it_cannot_join():
    class Loader:
        def __iter__(self):
            return iter([np.ones((2, 4, 3)), np.ones((2, 5, 3))])

    with pytest.raises(ValueError, match="Predict on each"):
        mg.predict(network(), Loader())
