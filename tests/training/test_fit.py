import _thread
import itertools
import threading
import weakref
from collections import Counter
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import pytest
from fit_cases import X, both_ways, needs_compiler, network, numbers, same, train, y
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import losses, nn, optim
from minigrad.compiler import TraceError
from minigrad.core import write
from minigrad.training import loop


@both_ways
@pytest.mark.parametrize("size", [8, 11, None])
def test_matches_a_pytorch_loop(jit, size):
    torch = pytest.importorskip("torch")
    model, weight = network(), np.linspace(0.5, 2, len(X))
    params = [torch.tensor(p.data, requires_grad=True) for p in model.parameters()]
    theirs = torch.optim.SGD(params, 0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LambdaLR(theirs, lambda t: 1 - t / 20)
    means = np.zeros(3)
    for epoch in range(3):
        for rows in torch.arange(len(X)).split(size or len(X)):
            x, labels, w = (torch.tensor(a)[rows] for a in (X, y, weight))
            logits = torch.tanh(x @ params[0] + params[1]) @ params[2] + params[3]
            each = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
            loss = (each * w).sum() / w.sum() + 0.01 * (params[0] ** 2).sum()
            theirs.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(params, 0.5)
            theirs.step()
            schedule.step()
            means[epoch] += loss.item() * w.sum().item() / weight.sum()

    history = train(
        model,
        lr=optim.LinearDecay(0.1, 20),
        batch_size=size,
        shuffle=False,
        sample_weight=weight,
        penalty=lambda model, x: 0.01 * losses.l2(model.layers[0].weight),
        clip_norm=0.5,
        jit=jit,
    )
    assert history.compiled == jit
    assert_allclose(history.loss, means, rtol=1e-10)
    assert_allclose(numbers(model), np.concatenate([p.detach().ravel() for p in params]), 1e-9)


@both_ways
def test_an_epochs_loss_is_the_mean_over_rows_even_with_a_short_batch(jit):
    model = network()
    expected = losses.cross_entropy(model(X), y).item()
    assert train(model, lr=0, jit=jit).loss == pytest.approx([expected] * 3)


@both_ways
def test_each_row_is_seen_once_an_epoch_in_a_fresh_order(jit):
    class Log(nn.Module):
        def __init__(self):
            self.w, self.seen = mg.Value(1.0), mg.State(np.zeros(30))

        def forward(self, x):
            self.seen.data = np.concatenate([self.seen.data[len(x) :], x])
            return self.w * x

    mg.seed(0)
    model = Log()
    train(model, np.arange(10.0), np.arange(10.0), loss="mse", batch_size=4, jit=jit)
    orders = model.seen.data.reshape(3, 10)
    assert (np.sort(orders) == np.arange(10)).all()
    assert len({tuple(order) for order in orders}) == 3


def test_shuffles_are_uniform_and_depend_on_the_epoch_alone():
    orders = loop.shuffles(np.random.PCG64(7), 24_000, 4)
    counts = Counter(map(tuple, orders.tolist()))
    assert set(counts) == set(itertools.permutations(range(4)))
    assert 880 < min(counts.values()) <= max(counts.values()) < 1120
    assert np.array_equal(loop.shuffles(np.random.PCG64(7).advance(400), 5, 4), orders[100:105])


@both_ways
@pytest.mark.parametrize("size", [2, 3, 8, None])
def test_how_the_work_is_cut_into_pieces_changes_no_bit(jit, size, monkeypatch):
    whole = train(a := network(dropout=0.3), epochs=5, batch_size=size, jit=jit)
    monkeypatch.setattr(loop, "PIECE", 1)
    cut = train(b := network(dropout=0.3), epochs=5, batch_size=size, jit=jit)
    assert same(a, b) and whole.loss == cut.loss


@needs_compiler
@pytest.mark.parametrize("piece", [1, loop.PIECE])
def test_compiled_and_eager_agree_with_dropout_batch_norm_and_adam(piece, monkeypatch):
    monkeypatch.setattr(loop, "PIECE", piece)
    results = []
    for jit in (False, True):
        mg.seed(1)
        layers = nn.Layer(3, 6, bias=False), nn.BatchNorm(6), nn.Dropout(0.3), nn.Layer(6, 3)
        model = nn.Sequential(*layers)
        history = train(model, optimizer=optim.Adam(model.parameters(), 0.01), jit=jit)
        results.append([*history.loss, *numbers(model), mg.random.uniform()])
    assert_allclose(*results, rtol=1e-8, atol=1e-10)


@both_ways
@pytest.mark.parametrize("piece", [1, loop.PIECE])
@pytest.mark.parametrize("edges", [(0, 7, 14, 22), (0, 22)])
def test_a_last_row_that_cannot_train_alone_joins_the_batch(edges, piece, jit, monkeypatch):
    monkeypatch.setattr(loop, "PIECE", piece)
    model, twin = (nn.Sequential(nn.BatchNorm(3), network()) for _ in range(2))
    size = 7 if len(edges) > 2 else 21
    history = train(model, batch_size=size, shuffle=False, epochs=1, jit=jit)
    opt, total = optim.SGD(twin.parameters(), 0.1, momentum=0.9), 0
    for start, stop in pairwise(edges):
        opt.zero_grad()
        (loss := losses.cross_entropy(twin(X[start:stop]), y[start:stop])).backward()
        opt.step()
        total += loss.item() * (stop - start)
    assert_allclose([*history.loss, *numbers(model)], [total / 22, *numbers(twin)], atol=1e-12)


def test_a_last_row_that_can_train_alone_is_a_batch():
    model = network()
    train(model, optimizer=(opt := optim.SGD(model.parameters(), 0.1)), batch_size=7, epochs=1)
    assert opt.t == 4


@needs_compiler
def test_auto_compiles_long_jobs_only():
    assert not train(network(), epochs=3).compiled
    assert train(network(), epochs=5000).compiled


@needs_compiler
def test_a_step_that_cannot_be_traced_runs_eagerly_unless_jit_is_demanded(monkeypatch):
    def branching(scores, labels):
        loss = losses.cross_entropy(scores, labels)
        return loss if loss > 1 else 2 * loss

    with pytest.raises(TraceError):
        train(network(), loss=branching, jit=True)
    train(eager := network(), loss=branching, jit=False)
    monkeypatch.setattr(loop.Cost, "repays_compiling", lambda *_, **__: True)
    assert not train(auto := network(), loss=branching).compiled
    assert same(auto, eager)


@needs_compiler
def test_a_second_fit_compiles_nothing(monkeypatch):
    from minigrad.compiler.llvm import codegen

    train(network(), jit=True)
    monkeypatch.delattr(codegen, "module")
    assert train(network(1), X + 1, lr=0.05, epochs=7, jit=True).compiled


@needs_compiler
@pytest.mark.parametrize("size", [11, 8])
def test_compiled_epochs_follow_whatever_a_callback_changes(size, monkeypatch):
    monkeypatch.setattr(loop, "MOST_ROWS", 4 * len(X))

    def trained(jit):
        model, inputs, held = network(dropout=0.1), X.copy(), []
        optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
        weight = model.layers[0].weight
        changes = [
            lambda: setattr(optimizer, "lr", 0.05),
            lambda: setattr(model.dropout, "p", 0.3),
            lambda: held.append(weight.data),
            lambda: inputs.__imul__(0.5),
            lambda: setattr(weight, "requires_grad", False),
            lambda: setattr(weight, "data", weight.data / 2),
            lambda: setattr(optimizer, "momentum", 0.5),
            lambda: mg.predict(model, X),
            lambda: None,
        ]
        settings = {"epochs": len(changes), "batch_size": size, "jit": jit}
        change = [lambda history: changes[history.epochs - 1]()]
        history = train(model, inputs, optimizer=optimizer, callbacks=change, **settings)
        return [*history.loss, *numbers(model), *held[0].ravel()]

    assert_allclose(trained(True), trained(False), rtol=1e-8, atol=1e-10)


@needs_compiler
def test_shared_traces_serve_only_the_settings_that_they_were_made_for():
    results = []
    for jit in (False, loop.HOWEVER_SHORT):
        models = network(), network(1)
        optimizers = [optim.Adam(model.parameters(), 0.01) for model in models]
        for i, settings in [
            (0, {}),
            (0, {}),
            (1, {}),
            (1, {"loss": "hinge"}),
            (1, {"clip_norm": 0.1}),
        ]:
            train(models[i], optimizer=optimizers[i], jit=jit, **settings)
        results.append([*numbers(models[0]), *numbers(models[1])])
    assert_allclose(*results, rtol=1e-8, atol=1e-10)


@needs_compiler
@pytest.mark.parametrize("act", ["counts", "clears", "leaves native code"])
def test_a_short_last_batch_may_do_what_the_others_do_not(act):
    sine = mg.primitive(lambda g, out, x: g * np.cos(x))(lambda x: np.sin(x))

    def trained(jit):
        count, factor = mg.State(1.0), mg.Value(1.0)

        def penalty(model, x):
            if len(x) < 5 and act == "counts":
                count.data += 1
            if len(x) < 5 and act == "clears":
                write(factor, "_grad", None)
                return 0.0
            weights = model.parameters()[0]
            scale = (
                sine(weights.sum() + x.sum()) if act == "leaves native code" else 1 + factor.grad
            )
            return factor * count.data * 0.01 * scale * losses.l2(weights)

        history = train(model := network(), penalty=penalty, batch_size=5, epochs=4, jit=jit)
        return [*history.loss, *numbers(model), count.data, factor.grad]

    assert_allclose(trained(True), trained(False), rtol=1e-8, atol=1e-10)


def test_validation_and_metrics_are_measured_in_evaluation_mode():
    model = network(dropout=0.5)
    history = train(
        model,
        validation=(X[:9], y[:9]),
        metrics={"accuracy": "accuracy", "top": lambda scores, _: scores.max()},
    )
    scores = model.eval()(X).data
    right = scores.argmax(axis=1) == y
    assert {name: curve[-1] for name, curve in history.curves.items()} == pytest.approx(
        {
            "loss": history.loss[-1],
            "accuracy": right.mean(),
            "top": scores.max(),
            "val_loss": losses.cross_entropy(scores[:9], y[:9]).item(),
            "val_accuracy": right[:9].mean(),
            "val_top": scores[:9].max(),
        }
    )
    assert {len(curve) for curve in history.curves.values()} == {3}


@pytest.mark.parametrize(
    ("loss", "scores", "labels", "expected"),
    [
        ("binary_cross_entropy", [-1, 0.2, 0.7, 0.3], [0, 1, 1, 1], 1),
        ("hinge", [-1, 0.2, 0.7, 0.3], [0, 1, 1, 1], 1),
        ("mse", [-1, 0.2, 0.7, 0.3], [0, 1, 1, 1], 0.5),
        ("mse", [-1, 0.2, 0.7, 0.3], [-1, 1, 1, -1], 0.75),
        ("cross_entropy", [[1, 2], [4, 3]], [[0, 1], [0, 1]], 0.5),
        ("binary_cross_entropy", [[1, 2], [4, -3]], [[1, 1], [0, 0]], 0.75),
    ],
)
def test_accuracy_reads_scores_as_the_loss_does(loss, scores, labels, expected):
    scores = np.reshape(scores, (len(scores), -1))
    model = nn.Layer(scores.shape[1], scores.shape[1])
    model.weight.data = np.eye(scores.shape[1])
    history = train(model, scores, labels, loss=loss, lr=0, metrics=["accuracy"])
    assert history.curves["accuracy"][-1] == expected


def test_a_weight_of_two_is_a_repeated_row():
    times = 1 + (y == 2)
    train(repeated := network(), X.repeat(times, 0), y.repeat(times), batch_size=None)
    for weights in ({"sample_weight": times}, {"class_weight": {2: 2}}):
        train(model := network(), batch_size=None, **weights)
        assert_allclose(numbers(model), numbers(repeated))


def test_balanced_classes_count_equally():
    model = network()
    each = [losses.cross_entropy(model(X[y == k]), y[y == k]).item() for k in range(3)]
    assert train(model, lr=0, class_weight="balanced").loss[0] == pytest.approx(np.mean(each))


@both_ways
@pytest.mark.parametrize("epochs", [5, 50])
def test_early_stopping_restores_the_best_weights(jit, epochs):
    # w walks 1, 2, 3, ... away from the validation optimum at 3.
    model = nn.Layer(1, 1, bias=False)
    model.weight.data = 0
    opt = optim.SGD(model.parameters(), 1)
    settings = {"loss": "mae", "validation": ([[1]], [3]), "early_stopping": 4, "jit": jit}
    history = train(model, [[1]], [100], optimizer=opt, epochs=epochs, **settings)
    assert history.curves["val_loss"] == [2, 1, 0, 1, 2, 3, 4][:epochs]
    assert (history.best_epoch, model.weight.item()) == (3, 3)


def test_early_stopping_maximizes_accuracy():
    rule = mg.EarlyStopping(5, "accuracy")
    history = train(network(), epochs=50, metrics=["accuracy"], early_stopping=rule)
    assert 1 < history.best_epoch == 1 + np.argmax(history.curves["accuracy"]) == history.epochs - 5


@both_ways
def test_callbacks_see_each_epoch_and_may_steer_or_stop(jit):
    model, path = network(), []
    opt = optim.SGD(model.parameters(), 0.1)

    def watch(history):
        path.append(model.layers[0].weight.data)
        opt.lr = 0.1 if history.epochs < 2 else 0.0
        return history.epochs == 4

    assert train(model, optimizer=opt, epochs=9, callbacks=[watch], jit=jit).epochs == 4
    assert [np.array_equal(a, b) for a, b in itertools.pairwise(path)] == [False, True, True]


@both_ways
@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_diverging_run_names_its_epoch(jit, size):
    # Each step multiplies w by -1e20, so the 9th starts with a loss of 1e320.
    model = nn.Layer(1, 1, bias=False)
    model.weight.data = 1
    opt = optim.SGD(model.parameters(), 0.5e20)
    epoch = {1: 3, 2: 5, 3: 9}[size]
    with pytest.raises(FloatingPointError, match=f"epoch {epoch}. Try a lower learning rate"):
        settings = {"loss": "mse", "epochs": 20, "batch_size": size, "jit": jit}
        train(model, np.ones((3, 1)), np.zeros(3), optimizer=opt, **settings)
    assert model.weight.item() == pytest.approx(1e160)


def test_weights_ruined_by_the_last_step_are_an_error():
    with pytest.raises(FloatingPointError, match="epoch 1"):
        train(network(), loss=lambda s, _: np.sqrt(s - s.data).sum(), epochs=1, batch_size=None)


@both_ways
@pytest.mark.parametrize("size", [8, None])
def test_ctrl_c_stops_an_endless_run_and_leaves_a_usable_model(jit, size, monkeypatch):
    timer = threading.Timer(0.05, _thread.interrupt_main)
    monkeypatch.setattr(
        "minigrad.training.progress.Progress.tick", lambda *_: timer.ident or timer.start()
    )
    model = network(dropout=0.1).eval()
    before = losses.cross_entropy(model(X), y).item()
    with pytest.raises(KeyboardInterrupt):
        train(model, lr=0.01, epochs=10**9, batch_size=size, jit=jit)
    assert not model.training
    assert losses.cross_entropy(mg.predict(model, X), y).item() < before
    assert train(model).epochs == 3


def test_modes_and_old_gradients_do_not_leak_into_training():
    train(expected := network(dropout=0.5))
    model = network(dropout=0.5).eval()
    model(X).sum().backward()
    train(model)
    assert same(model, expected) and not model.dropout.training


def test_a_part_set_to_eval_or_frozen_stays_so():
    model = nn.Sequential(nn.BatchNorm(3).eval(), nn.Layer(3, 3))
    for parameter in model[0].parameters():
        parameter.requires_grad = False
    before = numbers(model[0])
    train(model)
    assert np.array_equal(numbers(model[0]), before)


def test_the_bar_is_quiet_unless_someone_watches(capsys, monkeypatch):
    train(network())
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    train(network())
    shown = capsys.readouterr().err
    assert "epoch 3/3" in shown and "9/9" in shown and "loss=" in shown


def test_predict_is_the_model_in_evaluation_mode_in_any_batches():
    model = network(dropout=0.5, dtype="float32")
    prediction = mg.predict(model, X.tolist(), batch_size=5)
    assert model.dropout.training
    assert type(prediction) is np.ndarray and prediction.dtype == np.float32
    assert_allclose(prediction, model.eval()(X).data, atol=1e-6)
    with pytest.raises(ValueError, match=r"single sample, pass \[x\]"):
        mg.predict(nn.Layer(3, 2), X[0])


def test_predict_stays_in_evaluation_mode_when_another_thread_finishes():
    first_inside, second_inside = threading.Event(), threading.Event()

    def meet(x):
        if threading.current_thread() is first:
            first_inside.set()
            second_inside.wait()
        else:
            second_inside.set()
            first.join()
        return x

    model = nn.Sequential(meet, nn.Dropout(0.5))
    first = threading.Thread(target=mg.predict, args=(model, X))
    first.start()
    first_inside.wait()
    assert np.array_equal(mg.predict(model, X), X) and model.training


@needs_compiler
def test_a_state_that_only_the_short_batch_writes_follows_a_callback():
    def run(jit):
        count = mg.State(np.ones(2))

        def penalty(model, x):
            if len(x) < 5:
                count.data = count.data + 1
            return 0.01 * count.data.sum() * losses.l2(model.parameters())

        def halve(history):
            count.data = count.data / 2

        halve.due_in = 2
        settings = {"penalty": penalty, "callbacks": [halve], "epochs": 6, "batch_size": 5}
        return train(network(), jit=jit, **settings).loss

    assert_allclose(run(True), run(False))


@both_ways
def test_a_mode_that_a_callback_enters_counts(jit):
    with ExitStack() as modes, pytest.raises(ValueError, match="no trainable parameter"):
        train(network(), jit=jit, callbacks=[lambda _: modes.enter_context(mg.no_grad())])


@needs_compiler
def test_a_scan_that_fails_lets_go_of_its_stacks():
    loss, labels = mg.jit(lambda label: losses.cross_entropy(X[0], label)), np.arange(5)
    with pytest.raises(ValueError, match="got 3"):
        loss.scan(labels)
    labels = weakref.ref(labels)
    assert labels() is None


@both_ways
def test_modes_that_were_set_by_hand_stay_through_training(jit):
    def build():
        mg.seed(0)
        return nn.Sequential(nn.Layer(3, 3), nn.BatchNorm(3), nn.Dropout(0.5), nn.Layer(3, 3))

    model, twin = build().eval(), build()
    model[2].train()
    twin[1].eval()
    for each in (model, twin):
        mg.seed(1)
        train(each, validation=(X, y), jit=jit)
    assert same(model, twin) and not model[1].running_mean.data.any()
    assert [module.training for _, module in model.named_modules()] == [0, 0, 0, 1, 0]


def test_a_new_head_on_a_model_in_evaluation_mode_is_no_mode_set_by_hand():
    model = nn.Sequential(nn.BatchNorm(3), nn.Layer(3, 9)).eval()
    model.layers[1] = nn.Layer(3, 3)
    train(model)
    assert model[0].running_mean.data.all() and not model[0].training


def test_a_mode_that_a_callback_set_outlasts_fit():
    model = nn.Sequential(nn.BatchNorm(3), nn.Layer(3, 3))
    train(model, callbacks=[lambda _: model[0].eval()])
    assert model.training and not model[0].training


@both_ways
@pytest.mark.parametrize("stops", [[30], [2, 9, 30]])
def test_early_stopping_restores_parameters_outside_the_model(stops, jit, tmp_path):
    def likelihood(mean, target):
        return np.mean((mean - target) ** 2) / np.exp(log_variance) + log_variance

    for epochs in stops:
        model, log_variance = network(), mg.Value(1.0)
        opt = optim.Adam([log_variance, *model.parameters()], 0.05)
        settings = {"validation": (X, X[::-1]), "early_stopping": 12, "jit": jit}
        settings |= {"optimizer": opt, "epochs": epochs, "checkpoint": tmp_path / "run"}
        history = train(model, y=X, loss=likelihood, **settings)
    assert history.best_epoch < 9 < history.epochs
    restored = likelihood(mg.predict(model, X), X[::-1]).item()
    assert restored == pytest.approx(min(history.curves["val_loss"]))


@pytest.mark.parametrize("how", ["assigned", "through data", "in place", "jitted"])
def test_a_state_outside_the_model_counts_only_the_real_steps(how):
    calls = mg.State(np.zeros(1))

    def count():
        nonlocal calls
        if how == "through data":
            calls.data[0] += 1
        elif how == "in place":
            calls += 1
        else:
            calls.data = calls.data + 1

    def loss(scores, labels):
        (mg.jit(count) if how == "jitted" else count)()
        return losses.cross_entropy(scores, labels)

    train(network(), loss=loss, epochs=2, batch_size=None, jit=False)
    assert calls.data == [2]


@needs_compiler
def test_a_last_row_that_joins_the_only_batch_trains_alike_when_compiled():
    def losses_of(jit):
        mg.seed(0)
        model = nn.Sequential(nn.BatchNorm(X.shape[1]), nn.Dropout(0.5))
        settings = {"optimizer": optim.SGD(model.parameters(), 0.1), "epochs": 3, "batch_size": 4}
        return mg.fit(model, X[:5], X[:5], loss="mse", jit=jit, **settings).loss

    assert_allclose(losses_of(True), losses_of(False))
