"""`save`, `load` and checkpoints."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from fit_cases import X, both_ways, network, numbers, same, train, y

import minigrad as mg
from minigrad import losses, nn, optim

HERE = Path(__file__).parents[1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


class Square(nn.Module):
    def __init__(self, w):
        self.w = mg.Value(w)
        self.opt = optim.SGD(self.parameters(), lr=0.1, momentum=0.9)

    def descend(self):
        self.opt.zero_grad()
        (self.w * self.w).backward()
        self.opt.step()
        return self.w.data


def test_training_goes_on_from_a_saved_model_and_optimizer(path):
    first, second = Square(1.0), Square(7.0)
    assert [first.descend(), first.descend()] == pytest.approx([0.8, 0.46])
    mg.save(path, first, first.opt)
    mg.load(str(path), second, second.opt)
    path.write_bytes(bytes(path.stat().st_size))  # nothing may still be mapped from the file
    assert [second.descend(), second.descend()] == pytest.approx([0.062, -0.3086])


def test_a_file_of_format_1_still_loads():
    model = Square(7.0)
    mg.load(HERE / "fixtures" / "format_1.safetensors", model, model.opt)
    assert (model.w.data, model.opt.t) == (pytest.approx(0.46), 2)
    assert model.descend() == pytest.approx(0.062)


def test_other_tools_read_the_parameters_by_name_even_transposed_ones(path):
    model = network()
    model.layers[0].weight = mg.Value(np.arange(15.0).reshape(5, 3).T)
    mg.save(path, model)
    stored = safetensors.numpy.load_file(path)
    assert set(stored) == set(dict(model.named_parameters()))
    assert all(np.array_equal(stored[name], p.data) for name, p in model.named_parameters())


def rewritten(path, **metadata):
    arrays = safetensors.numpy.load(path.read_bytes())
    path.write_bytes(safetensors.numpy.save(arrays, metadata or None))


def saved_with(path, model, make=optim.SGD):
    mg.save(path, model, make(model.parameters(), 0.1))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("The file was unpickled.",)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(pickle.dumps(Trap())), "not a safetensors file"),
        (rewritten, "not one that minigrad wrote"),
        (lambda path: rewritten(path, format="minigrad", version="3"), "version 3, newer"),
        (lambda path: saved_with(path, network(1, [5, 4])), r"layers.1.weight has shape \(5, 3\)"),
        (lambda path: saved_with(path, network(1, [5, 3, 3])), "unexpected.*layers.2"),
        (lambda path: saved_with(path, network(1), optim.Adam), "missing.*velocity"),
        (lambda path: mg.save(path, network(1)), "holds no optimizer"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(path, spoil, message):
    saved_with(path, network(1))
    spoil(path)
    model = network()
    opt = optim.SGD(model.parameters(), 0.5)
    before = numbers(model, opt)
    with pytest.raises(ValueError, match=message):
        mg.load(path, model, opt)
    assert np.array_equal(numbers(model, opt), before)


def test_slots_are_not_given_to_other_parameters_of_the_same_shape(path):
    model = network(sizes=[3, 3], bias=False)
    saved_with(path, model)
    with pytest.raises(ValueError, match="in that order"):
        mg.load(path, model, optim.SGD(model.parameters()[::-1], 0.1))


def test_a_failed_save_leaves_the_old_file_and_no_litter(path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left")

    mg.save(path, network())
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        mg.save(path, network(1))
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits and links")
def test_saving_again_keeps_links_and_permissions(path):
    mg.save(path, network())
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    mg.save(link, network(1))
    mg.load(path, model := network(2))
    assert same(model, network(1)) and path.stat().st_mode & 0o777 == 0o600


def eventful_run(checkpoint, jit, *, seed=0, interrupt=lambda epoch: None):
    """Dropout, running statistics, a rate set by a callback, and a parameter outside the model."""
    mg.seed(seed)
    model = nn.Sequential(nn.Layer(3, 4), nn.BatchNorm(4), nn.Dropout(0.2), nn.Layer(4, 3))
    scale = mg.Value(1.0)
    opt = optim.Adam([*model.parameters(), scale], 0.3)

    def slow_down(history):
        interrupt(history.epochs)
        opt.lr *= 0.9

    history = train(
        model,
        loss=lambda scores, labels: losses.cross_entropy(scale * scores, labels),
        optimizer=opt,
        epochs=30,
        validation=(X[:6], y[5::-1]),
        early_stopping=4,
        callbacks=[slow_down],
        checkpoint=checkpoint,
        jit=jit,
    )
    return history, [*numbers(model, opt), scale.data, mg.random.uniform()]


@both_ways
def test_a_killed_run_ends_bit_for_bit_like_one_that_was_not(path, jit, capsys):
    code = (
        "import os; from saving import test_saving; "
        f"test_saving.eventful_run({str(path)!r}, {jit}, "
        "interrupt=lambda epoch: epoch == 4 and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=HERE).returncode == 9
    expected = eventful_run(None, jit)
    assert 4 <= expected[0].epochs < 30
    # Another seed, as an unseeded program would have. The second time, nothing is left to do.
    for epoch in (3, expected[0].epochs):
        assert eventful_run(path, jit, seed=1) == expected
        assert f"after epoch {epoch}" in capsys.readouterr().err


@both_ways
def test_epochs_count_from_the_first_and_a_checkpoint_loads_as_a_model(tmp_path, jit):
    path = tmp_path / "new folder" / "run"
    expected = train(whole := network(dropout=0.2), epochs=6, jit=jit)
    train(network(dropout=0.2), epochs=2, checkpoint=path, jit=jit)
    assert train(network(1, dropout=0.2), epochs=6, checkpoint=path, jit=jit) == expected
    mg.load(path, model := network(2), opt := optim.SGD(model.parameters(), 1))
    assert same(model, whole) and opt.t == 18


def steered(checkpoint, epochs, jit=False, **settings):
    """A callback changes all kinds of plain settings, some of them once only."""
    model = network(dropout=0.5, dtype="float32")
    model.layers[0].weight.requires_grad = False
    opt = optim.Adam(model.parameters(), optim.LinearDecay(0.1, 20))

    def steer(history):
        opt.weight_decay = np.sqrt(history.epochs) / 10
        model.dropout.p /= 2
        if history.epochs == 2:
            model.layers[0].weight.requires_grad, opt.betas, opt.lr = True, (0.5, 0.9), 0.01

    settings |= {"optimizer": opt, "callbacks": [steer], "checkpoint": checkpoint, "jit": jit}
    return train(model, epochs=epochs, **settings), numbers(model, opt).tolist()


@both_ways
def test_settings_that_a_callback_changed_are_resumed(path, jit):
    for epochs in (1, 3, 4):
        steered(path, epochs, jit)
    assert steered(path, 6, jit) == steered(None, 6, jit)


def test_a_refusal_takes_back_the_resumed_settings(path):
    model = network(dropout=0.5)
    train(model, checkpoint=path, callbacks=[lambda _: setattr(model.dropout, "p", 0.1)])
    with pytest.raises(ValueError, match="different loss"):
        train(fresh := network(dropout=0.5), checkpoint=path, loss="hinge")
    assert fresh.dropout.p == 0.5


def test_a_change_that_no_file_can_hold_is_refused(path):
    model = network()
    swap = [lambda _: setattr(model.layers[0], "activation", mg.relu)]
    train(model, checkpoint=path, callbacks=swap)
    with pytest.raises(ValueError, match=r"changed its layers on the way.*relu"):
        train(network(), checkpoint=path, epochs=5)
    assert train(model, checkpoint=path, epochs=5).epochs == 5


def test_a_parameter_outside_the_model_is_saved_with_its_optimizer(path):
    model, scale = network(), mg.Value(3.0)
    mg.save(path, model, opt := optim.SGD([scale, *model.parameters()], 0.1))
    scale.data = 1.0
    mg.load(path, model)
    assert scale.data == 1
    mg.load(path, model, opt)
    assert scale.data == 3


def test_fit_clears_away_the_drafts_of_its_own_killed_saves(path):
    code = (
        "import os, sys, fit_cases, minigrad; os.fsync = lambda _: os._exit(9); "
        "minigrad.save(sys.argv[1], fit_cases.network())"
    )
    for target in (path, path.with_name("other")):
        assert subprocess.run([sys.executable, "-c", code, target], cwd=HERE).returncode == 9
    assert len(list(path.parent.glob(".*.partial"))) == 2
    train(network(), checkpoint=path)
    assert len(list(path.parent.glob(".*.partial"))) == 1


def test_a_run_that_a_callback_ended_goes_on_only_if_it_agrees(path):
    for limit in (2, 2, 4):
        stop = [lambda history, limit=limit: history.epochs >= limit]
        assert train(network(), epochs=9, checkpoint=path, callbacks=stop).epochs == limit


def ridge(strength):
    return lambda model, x: strength * losses.l2(model.parameters())


@pytest.mark.parametrize(
    ("layers", "settings", "message"),
    [
        ({}, {"X": X[::-1]}, "different data"),
        ({}, {"sample_weight": 1 + y}, "different data"),
        ({}, {"validation": (X, y)}, "different validation data"),
        ({}, {"batch_size": 4}, "different batch_size: 8, where this call has 4"),
        ({}, {"shuffle": False}, "different shuffle"),
        ({}, {"lr": 0.2}, "different optimizer settings.*lr=0.1.*lr=0.2"),
        ({}, {"loss": "hinge"}, "different loss"),
        ({}, {"penalty": ridge(0.002)}, "different loss, penalty"),
        ({}, {"epochs": 2}, "already at epoch 3"),
        ({"activation": "relu"}, {}, "different layers"),
        ({"dropout": 0.1}, {}, "different layers"),
        ({"dtype": "float32"}, {}, "different shapes"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(path, layers, settings, message):
    train(network(), penalty=ridge(0.001), checkpoint=path)
    before, model = path.read_bytes(), network(1, **layers)
    with pytest.raises(ValueError, match=message):
        train(model, checkpoint=path, **{"penalty": ridge(0.001), "epochs": 5} | settings)
    assert path.read_bytes() == before and same(model, network(1, **layers))


def test_fit_overwrites_no_file_but_its_own_checkpoint(path):
    for write in (lambda: mg.save(path, network()), lambda: path.write_text("notes")):
        write()
        before = path.read_bytes()
        with pytest.raises(ValueError, match=r"not a (checkpoint|safetensors)"):
            train(network(), checkpoint=path)
        assert path.read_bytes() == before


def test_a_change_to_any_byte_is_refused(path):
    mg.save(path, model := Square([1.0, 2.0]), model.opt)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 3]) + whole[at + 1 :])
        try:
            mg.load(path, twin := Square([0.0, 0.0]), twin.opt)
        except ValueError:
            refused += 1
            assert not twin.w.data.any()
    assert refused == len(whole)


def test_a_damaged_checkpoint_is_refused_and_kept(path):
    train(network(), checkpoint=path)
    path.write_bytes(damaged := path.read_bytes()[:-200] + bytes(200))
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        train(network(), checkpoint=path, epochs=5)
    assert path.read_bytes() == damaged


def test_a_second_run_is_refused_and_the_first_goes_on(path, monkeypatch):
    def start_others(_):  # while the first run's draft is on disk
        monkeypatch.undo()
        with pytest.raises(RuntimeError, match="Another run is using"):
            train(second, checkpoint=path.parent / "." / path.name)
        code = "import sys, fit_cases as c; c.train(c.network(), checkpoint=sys.argv[1])"
        other = subprocess.run([sys.executable, "-c", code, path], cwd=HERE, capture_output=True)
        assert b"Another run is using" in other.stderr

    second = network(1)
    expected = train(network())
    monkeypatch.setattr(os, "fsync", start_others)
    assert train(network(), checkpoint=path) == expected
    assert same(second, network(1)) and list(path.parent.iterdir()) == [path]
    assert train(second, checkpoint=path, epochs=4).loss[:3] == expected.loss


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    home = tmp_path / "home"
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.chdir(tmp_path)
    train(model := network(), checkpoint="~/runs/a")
    mg.save(Path("~/b"), model)
    for name in ("runs/a", "b"):
        mg.load(f"~/{name}", twin := network(1))
        assert same(twin, model) and (home / name).is_file()
    assert list(tmp_path.iterdir()) == [home]


def test_a_checkpoint_stays_where_it_began(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    os.mkdir("plots")
    train(network(), checkpoint=path.name, callbacks=lambda _: os.chdir(path.parent / "plots"))
    assert path.is_file() and not os.listdir()


def test_what_may_not_be_read_or_written_is_a_permission_error(path):
    train(model := network(), checkpoint=path)
    before = path.read_bytes()
    path.chmod(0o200)
    if os.access(path, os.R_OK):
        pytest.skip("permissions do not bind this user")
    writers = [lambda: mg.save(path, model), lambda: train(model, checkpoint=path, epochs=5)]
    for locked, mode, calls in [
        (path, 0o200, [lambda: mg.load(path, model), writers[1]]),
        (path, 0o400, writers),
        (path.parent, 0o500, writers),
    ]:
        locked.chmod(mode)
        for call in calls:
            with pytest.raises(PermissionError) as caught:
                call()
            assert caught.value.filename == str(locked)
        locked.chmod(0o700)
    assert path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes")
def test_a_pipe_is_not_replaced_by_a_file(path):
    os.mkfifo(path)
    with pytest.raises(ValueError, match="device or a pipe"):
        mg.save(path, network())
    assert path.is_fifo()
