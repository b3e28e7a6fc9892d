"""The programs that test_mpi.py starts on several ranks: `mpi_jobs.py JOB [ARGUMENT]`."""

import os
import sys
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
from mpi4py import MPI
from scipy.sparse import csr_array

import minigrad as mg
from minigrad import Value, losses, nn, optim

WORLD = MPI.COMM_WORLD
RANK = WORLD.rank
X = np.random.default_rng(0).normal(size=(46, 3))
Y = (X[:, 0] > 0) + (X[:, 1] > 0).astype(int)


def train(comm, seed=0, model=None, outside=(), X=X, y=Y, dtype="float64", dropout=0.0, **settings):
    mg.seed(seed)
    model = model or nn.MLP(3, [5, 3], dropout=dropout, dtype=dtype)
    optimizer = optim.SGD([*model.parameters(), *outside], 0.05, momentum=0.5)
    settings = {"loss": "cross_entropy", "epochs": 4, "batch_size": 15} | settings
    history = mg.fit(model, X, y, optimizer=optimizer, comm=comm, **settings)
    assert history.compiled == settings.get("jit", False)
    numbers = [*[p.data for p in optimizer.params], *history.curves.values()]
    return np.concatenate([np.ravel(part) for part in numbers])


def with_temperature(comm, **settings):
    """A loss with a parameter of its own, which couples the rows."""
    scale = Value(1.5)

    def loss(scores, y):
        return losses.cross_entropy(scale * (scores - scores.mean(axis=0)), y)

    return train(comm, outside=[scale], loss=loss, **settings)


class TwoWays(nn.Module):
    def __init__(self):
        mg.seed(0)
        self.first, self.second = nn.Layer(3, 3), nn.Layer(1, 3)

    def forward(self, a, b):
        return {"scores": self.first(a) + self.second(b), "guess": self.first(a)}


def with_trees(comm, **settings):
    def loss(out, y):
        return losses.cross_entropy(out["scores"], y[0]) + losses.mse(out["guess"], y[1])

    return train(comm, model=TwoWays(), X=(X, X[:, :1] ** 2), y=(Y, -X), loss=loss, **settings)


def same_weights():
    def penalty(model, x):
        return 0.01 * losses.l2(model.parameters()) + 0.01 * losses.l1(model.layers[0](x))

    weighted = {"sample_weight": np.arange(46) % 4, "class_weight": "balanced", "clip_norm": 0.3}
    cases = [
        (train, {}),  # batches of 15, and a last one with fewer rows than there are ranks
        (train, {"batch_size": 23, "jit": True}),
        (train, {"batch_size": None, "dtype": "float32"}),
        (train, {"loss": "half_sse", "y": X**2, "shuffle": False}),
        (train, {"validation": (-X, Y), "early_stopping": 2, "epochs": 30}),
        (train, {"penalty": penalty, "jit": True, **weighted}),
        (with_temperature, {}),
        (with_trees, {}),
        (train, {"X": csr_array(X), "jit": True}),
    ]
    for function, settings in cases:
        # Only the first rank's seed counts.
        together, alone = function(WORLD, seed=RANK, **settings), function(None, **settings)
        np.testing.assert_allclose(together, alone, atol=1e-6 if "dtype" in settings else 1e-12)
        assert np.array_equal(together, WORLD.bcast(together))

    stopped = train(WORLD, callbacks=[lambda history: history.epochs == 2] * (RANK == 1))
    np.testing.assert_allclose(stopped, train(None, epochs=2), atol=1e-12)

    def with_a_callback_that_prunes(comm, prunes):
        def prune(history):
            model.layers[0].weight.data *= mg.random.uniform((3, 5)) > 0.2

        mg.seed(0)
        model = nn.MLP(3, [5, 3])
        return train(comm, model=model, callbacks=[prune] * prunes)

    together = with_a_callback_that_prunes(WORLD, RANK == 0)
    np.testing.assert_allclose(together, with_a_callback_that_prunes(None, True), atol=1e-12)


def dropout():
    class Recorder(nn.Dropout):
        def forward(self, x):
            masks.append((kept := super().forward(x)).data != 0)
            return kept

    masks = []
    train(WORLD, model=nn.Sequential(nn.Layer(3, 64), Recorder(), nn.Layer(64, 3)), batch_size=23)
    first_rows = [mask[0].tobytes() for own in WORLD.allgather(masks[-8:]) for mask in own]
    assert len(set(first_rows)) == 8 * WORLD.size
    eager, compiled = (train(WORLD, dropout=0.5, jit=jit) for jit in (False, True))
    np.testing.assert_allclose(eager, compiled, atol=1e-12)
    assert np.array_equal(eager, WORLD.bcast(eager))


def checkpoint(folder):
    path = Path(folder, f"rank{RANK}.safetensors")
    train(WORLD, dropout=0.2, epochs=2, checkpoint=path)
    with redirect_stderr(StringIO()) as printed:
        resumed = train(WORLD, dropout=0.2, checkpoint=path, progress=True)
    text = printed.getvalue()
    assert "Resuming" in text and "epoch 4/4" in text if RANK == 0 else not text
    assert np.array_equal(resumed, train(WORLD, dropout=0.2))

    def annealed(**settings):
        def anneal(history):
            strength[0] *= 2

        def penalty(model, x):
            return strength[0] * losses.l2(model.parameters())

        strength = [0.01]
        return train(WORLD, penalty=penalty, callbacks=[anneal], **settings)

    path.unlink(missing_ok=True)
    annealed(epochs=2, checkpoint=path)
    assert np.array_equal(annealed(checkpoint=path), annealed())


def not_joined(folder):
    alone = train(None)
    for name in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "PMIX_RANK"):
        with patch.dict(os.environ, {name: "2"}):
            for comm in (WORLD, WORLD.Dup()):
                with np.testing.assert_raises_regex(RuntimeError, f"{name}=2.*did not join"):
                    train(comm, checkpoint=Path(folder, "run"))
            assert np.array_equal(train(MPI.COMM_SELF), alone)
    assert not os.listdir(folder)
    # One process of a launcher, within a batch job that has room for more.
    with patch.dict(os.environ, OMPI_COMM_WORLD_SIZE="1", PMIX_RANK="0", SLURM_NTASKS="8"):
        assert np.array_equal(train(WORLD), alone)


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(axis=0) if self.training else x


class Running(nn.Module):
    def __init__(self):
        self.mean = mg.State(np.zeros(3))

    def forward(self, x):
        if self.training:
            self.mean.data = 0.9 * self.mean.data + 0.1 * x.mean(axis=0)
        return x


def fail(how, comm=WORLD):
    def freeze(history):
        model.layers[0].weight.requires_grad = RANK == 0

    def callback(history):
        if RANK == 1 and history.epochs == 2:
            raise OSError("the disk is full")

    model = nn.MLP(3, [5, 3])
    settings = {
        "callback": {"callbacks": [callback]},
        "setting": {"batch_size": -RANK or 15},
        "data": {"X": X + RANK},
        "epochs": {"epochs": 3 + RANK},
        "batch norm": {"model": nn.Sequential(nn.BatchNorm(3), nn.Layer(3, 3))},
        "mixed rows": {"model": nn.Sequential(lambda x: x - x.mean(axis=0), nn.Layer(3, 3))},
        "mixed in training": {"model": nn.Sequential(Centred(), nn.Dropout(), nn.Layer(3, 3))},
        "running mean": {"model": nn.Sequential(Running(), nn.Layer(3, 3))},
        "loss": {"loss": "hinge" if RANK else "cross_entropy"},
        "frozen": {"model": model, "callbacks": [freeze]},
        "validation": {"validation": None if RANK else (X, Y)},
    }
    train(comm, **settings[how])


def refusals():
    """Those that all ranks make together, so that they can go on to the next."""

    class Patient(MPI.Intracomm):
        def Abort(self, code):
            aborted.append(how)

    aborted = []
    messages = {
        "data": "differ in: data",
        "epochs": "differ in: epochs",
        "batch norm": "BatchNorm layers.0 measures its batch",
        "mixed rows": "depends on other rows",
        "mixed in training": "depends on other rows",
        "running mean": "State layers.0.mean depends on the rows",
        "loss": "differ in: loss_or_penalty",
        "frozen": "differ in: model",
        "validation": "differ in: validation",
    }
    for how, message in messages.items():
        with np.testing.assert_raises_regex(ValueError, message):
            fail(how, Patient(WORLD))
    assert aborted == list(messages)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("done", flush=True)
