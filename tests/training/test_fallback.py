"""Unless told to compile, training never fails where `jit=False` works, and ends where it ends."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from fit_cases import X, both_ways, needs_compiler, network, numbers, train, y

import minigrad as mg
from minigrad import State, Value, losses, nn, optim
from minigrad.compiler import TraceError
from minigrad.compiler.llvm import machine
from minigrad.compiler.runtime import runner as program
from minigrad.training import loop
from minigrad.training.cost import Cost


@pytest.fixture(autouse=True)
def every_job_is_long(monkeypatch):
    monkeypatch.setattr(Cost, "repays_compiling", lambda *_: True)


def noisy():
    mg.seed(0)
    return nn.Sequential(nn.Layer(3, 5), nn.BatchNorm(5), nn.Dropout(0.3), nn.Layer(5, 3))


def outcome(jit, lr=0.05, **settings):
    model = noisy()
    opt = optim.SGD(model.parameters(), lr, momentum=0.5)
    history = train(model, optimizer=opt, jit=jit, **{"epochs": 12} | settings)
    return history, np.concatenate([history.loss, numbers(model, opt), mg.random.uniform(3)])


def assert_as_eager(**settings):
    history, found = outcome("auto", **settings)
    np.testing.assert_allclose(found, outcome(False, **settings)[1], 1e-9, 1e-12)
    return history.why_not_compiled


@needs_compiler
@pytest.mark.parametrize("callbacks", [[], [lambda history: None]])
@pytest.mark.parametrize("piece", [loop.PIECE, 5000])
@pytest.mark.parametrize(("size", "step"), [(8, 7), (8, 8), (8, 9), (11, 5), (2, 27), (None, 6)])
def test_it_goes_on_from_the_last_good_step(size, step, piece, callbacks, monkeypatch):
    monkeypatch.setattr(loop, "PIECE", piece)
    lr = lambda t: 0.05 * 10 ** -(t // step)  # noqa: E731
    assert "float64" in assert_as_eager(lr=lr, batch_size=size, callbacks=callbacks)


@needs_compiler
@pytest.mark.parametrize(
    "lr",
    [
        lambda t: 0.05 / (1 + 8**t / 7**t),
        lambda t: 0.05 * ((t + 6190) * (t + 6190) ** 2 * (t + 6190) ** 2 % 7) / 7,
        lambda t: 0.05 * ((t * 2**58 + t * 2**58) % 7) / 7,
        lambda t: 0.05 * ((-t * 2**58 - 2**62) % 7) / 7,
    ],
)
def test_pythons_integers_do_not_wrap_around(lr):
    assert assert_as_eager(lr=lr)


@needs_compiler
@pytest.mark.parametrize("jit", [False, True, "auto"])
@pytest.mark.parametrize(
    ("lr", "error"),
    [
        (lambda t: np.minimum(0.1 / abs(t - 5), 0.1), ZeroDivisionError),
        (lambda t: 0.01 * (3 // (5 - t)), ZeroDivisionError),
        (lambda t: 0.01 * (3 % (5 - t)), ZeroDivisionError),
        (lambda t: 1 / (9 + 1e70**t), OverflowError),
    ],
)
def test_pythons_own_errors_are_raised_at_their_step(lr, error, jit, monkeypatch):
    monkeypatch.setattr(loop.Loop, "run", counting := _counting(loop.Loop.run))
    with pytest.raises(error) as raised:
        outcome(jit, lr)
    assert counting.steps == 4 and raised.value.__context__ is None


def _counting(run):
    def counted(self, *args):
        try:
            return run(self, *args)
        finally:
            counted.steps = self.step.optimizer.t

    return counted


@needs_compiler
def test_jit_refuses_numbers_that_it_cannot_hold():
    root = mg.jit(lambda x: x**0.5)
    assert root(4.0) == 2 and root(np.inf) == np.inf
    with pytest.raises(TraceError, match="floats are real"):
        root(-4.0)


def _reads_bytes(scores, t):
    return losses.cross_entropy(scores, t) + 0 * len(t.tobytes())


@needs_compiler
@pytest.mark.parametrize(
    "loss", [_reads_bytes, lambda s, t: losses.cross_entropy(s, t) + t.strides[0] * 0]
)
def test_an_error_that_only_a_trace_has(loss):
    assert assert_as_eager(loss=loss)


def _broken(*args):
    raise RuntimeError("no code today")


@needs_compiler
def test_a_compiler_that_fails(monkeypatch):
    monkeypatch.setattr(program, "compile_kernels", _broken)
    assert assert_as_eager() == "RuntimeError: no code today"
    with pytest.raises(RuntimeError, match="no code today"):
        outcome(True)
    (history,) = mg.pretrain(network(), X, epochs=2)
    assert history.loss == mg.pretrain(network(), X, epochs=2, jit=False)[0].loss


@needs_compiler
@pytest.mark.filterwarnings("ignore:Training had not converged")
@pytest.mark.parametrize("part", ["everything", "validation"])
def test_an_estimator_whose_compiler_fails(part, monkeypatch):
    pytest.importorskip("sklearn")
    from minigrad.sklearn import MLPRegressor, base, monitor

    def fitted():
        settings = {"early_stopping": True, "n_iter_no_change": 50, "random_state": 0}
        return MLPRegressor(3, batch_size=2, max_iter=25, dropout=0.1, **settings).fit(X, y)

    broken = (program, "compile_kernels") if part == "everything" else (monitor, "_forward")
    monkeypatch.setattr(*broken, _broken)
    found = fitted()
    monkeypatch.setattr(base, "STEPS_WORTH_COMPILING", np.inf)
    np.testing.assert_allclose(found.validation_scores_, fitted().validation_scores_)


@needs_compiler
def test_the_history_says_why(monkeypatch):
    assert assert_as_eager() is None
    assert "jit=False" in outcome(False)[0].why_not_compiled
    assert "No step" in outcome("auto", epochs=0)[0].why_not_compiled
    with mg.detect_nan():
        assert "detect_nan" in assert_as_eager()
    monkeypatch.undo()
    assert "too short to repay compiling" in assert_as_eager()


SPOILERS = {
    "nan": lambda s, t: np.sqrt(mg.softmax(s) * np.eye(3)[0]).sum(),
    "inf": lambda s, t: np.sqrt(s[0, 0] - s[0, 0].detach()),
}


@both_ways
@pytest.mark.parametrize("clip_norm", [None, 1.0])
@pytest.mark.parametrize("spoiler", SPOILERS)
def test_a_failed_step_changes_nothing(spoiler, clip_norm, jit):
    model, calls = noisy(), State(0)
    opt = optim.Adam(model.parameters())
    train(model, optimizer=opt)

    def loss(scores, t, calls):
        calls.data = calls.data + 1
        return SPOILERS[spoiler](scores, t)

    before, stream = numbers(model, opt), mg.random.counter().data.copy()
    settings = {"optimizer": opt, "shuffle": False, "clip_norm": clip_norm, "jit": jit}
    with pytest.raises(FloatingPointError, match=r"gradient of \S*0\.weight .* epoch 1,"):
        train(model, loss=partial(loss, calls=calls), **settings)
    assert np.array_equal(numbers(model, opt), before)
    assert mg.random.counter().data == stream and calls.data == 0


@both_ways
def test_the_error_names_the_one_bad_gradient_and_its_epoch(jit):
    model, scale = network(), Value(1.0)
    opt = optim.SGD([*model.parameters(), scale], 0.125)

    def loss(scores, t):  # the scale falls by 1/8 a step, so the 9th takes the root of 0
        return losses.cross_entropy(scores, t) + scale + 1e-30 * np.sqrt(scale)

    with pytest.raises(FloatingPointError, match=r"optimizer.params\[4\] .* epoch 3,"):
        train(model, loss=loss, optimizer=opt, epochs=5, jit=jit)
    assert opt.t == 8 and scale.data == 0 and np.isfinite(numbers(model)).all()


@both_ways
@pytest.mark.parametrize("size", [1e15, 1e20])
def test_a_product_of_finite_factors_fails_only_if_it_overflows(size, jit):
    model = nn.Layer(16, 16, bias=False, dtype="float32")
    model.weight.data, rows = 0, np.full((2, 16), size, np.float32)
    fit = partial(train, model, rows, rows, loss=lambda p, t: (p * t).sum(), epochs=1, jit=jit)
    if size == 1e15:
        fit(lr=1e-30)
        np.testing.assert_allclose(model.weight.data, -2, 1e-6)
    else:
        with pytest.raises(FloatingPointError, match="gradient of weight"):
            fit(lr=1e-30)
        assert not model.weight.data.any()


def run_python(source):
    done = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, timeout=120
    )
    if done.returncode == 77:
        pytest.skip("this kernel cannot forbid executable memory")
    assert done.returncode == 0, done.stderr
    return done.stdout


@needs_compiler
@pytest.mark.skipif(sys.platform != "linux", reason="it needs prctl")
@pytest.mark.parametrize("earlier", ["", "mg.jit(np.exp)(np.ones(3))"])
def test_a_system_that_forbids_executable_memory(earlier):
    printed = run_python(f"""
import ctypes, sys, numpy as np, minigrad as mg
{earlier}
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):
    sys.exit(77)
from minigrad.training.cost import Cost
Cost.repays_compiling = lambda *_: True
model, X = mg.nn.Layer(2, 2), np.eye(2)
history = mg.fit(model, X, X, loss="mse", optimizer=mg.optim.Adam(model.parameters()), epochs=2)
print(history.epochs, history.why_not_compiled)
""")
    assert printed.startswith("2 TraceError: jit needs executable memory")


@needs_compiler
@pytest.mark.skipif(not hasattr(machine.os, "fork"), reason="it needs fork")
def test_a_fork_while_another_thread_compiles():
    printed = run_python("""
import os, signal, threading, time, numpy as np, minigrad as mg
from minigrad.compiler.llvm import machine

def compile_slowly():
    with machine.llvm().ffi.lib._lock:
        inside.set()
        time.sleep(0.3)

inside = threading.Event()
threading.Thread(target=compile_slowly).start()
inside.wait()
child = os.fork()
signal.alarm(60)
os.write(1, b"%d " % mg.jit(lambda x: (x * x).sum())(np.arange(4.0)))
if not child:
    os._exit(0)
os.wait()
""")
    assert printed == "14 14 "


ON_EACH_RANK = """
import numpy as np, minigrad as mg
from mpi4py import MPI
from minigrad.compiler.runtime import runner as program
from minigrad.training.cost import Cost

Cost.repays_compiling = lambda *_: True
X = np.random.default_rng(0).normal(size=(12, 2))

class Patient(MPI.Intracomm):
    def Abort(self, code):
        pass

def train(loss="mse", lr=0.1, **settings):
    global model
    mg.seed(0)
    model = mg.nn.Layer(2, 2)
    opt = mg.optim.SGD(model.parameters(), lr)
    return mg.fit(model, X, X, loss=loss, optimizer=opt, batch_size=4, **settings)

comm = Patient(MPI.COMM_WORLD)
train(epochs=0)
start = model.weight.data.copy()
for jit in (False, True):
    try:
        train(lambda p, t: np.sqrt(p * p * [0, 1]).sum(), epochs=1, jit=jit, comm=comm)
    except FloatingPointError as error:
        print("gradient of weight" in str(error) and np.array_equal(model.weight.data, start))

if MPI.COMM_WORLD.rank:  # this one is eager from the start, and the other from its 7th step
    program.compile_kernels = None
job = {"lr": lambda t: 0.1 * 10 ** -(t // 7), "epochs": 4}
print(np.allclose(train(comm=MPI.COMM_WORLD, **job).loss, train(jit=False, **job).loss))
"""


@needs_compiler
def test_ranks_fail_and_fall_back_in_step():
    from test_mpi import LAUNCHER, launch  # which skips without mpi4py

    if LAUNCHER is None:
        pytest.skip("the mpich package is not installed")
    done = launch(2, runner=["-c"], script=ON_EACH_RANK)
    assert done.stdout.count("True") == 6, done.stderr
