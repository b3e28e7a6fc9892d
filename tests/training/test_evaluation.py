"""Which modules `predict` switches to evaluation mode, in which threads, and for how long."""

import dataclasses
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from fit_cases import needs_compiler

import minigrad as mg
from minigrad import nn, optim

X = np.ones((4, 2))


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # its thread is older than any evaluation
        yield pool


class Threaded(nn.Module):
    """Gives zeros in training mode. Its `work(self, x)` is done in another thread."""

    def __init__(self, submit, work):
        self.dropout, self.submit, self.work = nn.Dropout(1.0), submit, work

    def forward(self, x):
        return self.submit(self.work, self, x).result()


WORK = {
    "a part": lambda self, x: self.dropout(x),
    "its own mode": lambda self, x: x * (not self.training),
    "a new module around a part": lambda self, x: nn.Sequential(self.dropout)(x),
    "a pickled part": lambda self, x: pickle.loads(pickle.dumps(self.dropout))(x),
}


@pytest.mark.parametrize("name", WORK)
@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(mg.jit, marks=needs_compiler)])
def test_threads_that_work_for_forward_are_in_evaluation_mode(pool, name, wrap):
    if wrap is mg.jit and ("pickled" in name or "new" in name):
        return
    model = Threaded(lambda *args: pool.submit(*args), wrap(WORK[name]))
    for _ in range(3):
        assert not np.any(model(X))
        assert np.array_equal(mg.predict(model, X), X)


@contextmanager
def predicting(model):
    """Another thread is within `predict` meanwhile. The model's first layer is `pause`."""
    other = threading.Thread(target=mg.predict, args=(model, X), name="predicting")
    other.start()
    PAUSE.wait()
    try:
        yield
    finally:
        PAUSE.wait()
        other.join()


PAUSE = threading.Barrier(2, timeout=20)


@mg.primitive(lambda g, out, x: g)
def pause(x):
    if threading.current_thread().name == "predicting":
        PAUSE.wait()
        PAUSE.wait()
    return x


def test_threads_that_train_keep_their_mode(pool):
    model = nn.Sequential(pause, nn.Layer(2, 2), nn.Dropout(1.0))

    def fit_a_part():
        part = model[1:]
        sgd = optim.SGD(part.parameters(), lr=0.1)
        return mg.fit(part, X, X, loss="mse", optimizer=sgd, epochs=1).loss

    with predicting(model):
        assert model.training and not np.any(model[2](X))
        assert not np.any(pool.submit(model, X).result())
        assert pool.submit(fit_a_part).result() == [1]
    assert all(module.training for _, module in model.named_modules())


@needs_compiler
def test_a_jitted_step_in_another_thread_keeps_its_mode(pool):
    model = nn.Sequential(pause, nn.Dropout(1.0))
    step = mg.jit(lambda x: model(x))
    for _ in range(2):
        with predicting(model):
            assert not np.any(pool.submit(step, X).result())
        assert not np.any(pool.submit(step, X).result())
    model.eval()
    with predicting(model):
        assert np.all(pool.submit(step, X).result())


@pytest.mark.parametrize("slots", [False, True])
@pytest.mark.parametrize("default", [True, dataclasses.field(default=True)])
def test_a_dataclass_may_declare_training(default, slots):
    @dataclasses.dataclass(slots=slots)
    class Flagged(nn.Module):
        training: bool = default

        def forward(self, x):
            return x * self.training

    model = Flagged()
    assert not mg.predict(model, X).any()
    assert model(X).all() and not Flagged(False)(X).any()


def test_training_cannot_be_a_property():
    with pytest.raises(TypeError, match="is a property"):
        type("Own", (nn.Module,), {"training": property(lambda self: True)})


def test_a_loader_of_held_out_batches_keeps_its_noise():
    noise, model = nn.Dropout(1.0), nn.Layer(2, 2, None, bias=False)

    class Loader:
        def __iter__(self):
            yield np.asarray(noise(X)), X

    sgd = optim.SGD(model.parameters(), lr=0.1)
    history = mg.fit(model, X, X, loss="mse", optimizer=sgd, epochs=2, validation=Loader())
    assert history.curves["val_loss"] == [1, 1]


def test_a_mode_that_forward_sets_counts_during_predict_and_no_longer():
    class Sampled(nn.Module):
        training = True

        def __init__(self):
            self.dropout = nn.Dropout(1.0)

        def forward(self, x):
            assert not self.training
            found = [self.dropout(x), nn.Dropout(1.0)(x), self.dropout.train()(x)]
            self.dropout.eval()
            return found

    kept, *dropped = mg.predict(model := Sampled(), X)
    assert np.array_equal(kept, X) and not np.any(dropped)
    assert model.training and model.dropout.training


@needs_compiler
def test_a_jitted_part_follows_predict_into_evaluation_mode():
    dropout = nn.Dropout(1.0)
    model = nn.Sequential(mg.jit(lambda x: dropout(x)))
    for _ in range(3):
        with mg.no_grad():
            assert not np.any(model(X))
        assert np.array_equal(mg.predict(model, X), X)
