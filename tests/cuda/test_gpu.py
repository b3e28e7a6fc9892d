"""The GPU against the CPU. Where CuPy is not installed, `pretend_cupy` stands in for it."""

import copy
import pickle
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pretend_cupy
import pytest
from fit_cases import X, needs_compiler, network, numbers, train, y
from function_table import EXAMPLES, TABLE, draws, floats_in, name, sine_loss
from scipy.optimize import minimize
from scipy_table import ON_GPU

import minigrad as mg
from minigrad import Value, losses, nn, optim
from minigrad.arrays import device_of, moved
from minigrad.tracing.trees import leaves, mapped

ARRAYS = (np.ndarray, np.generic)
TWO_DEVICES = r'two devices: .* on (cpu.* on cuda|cuda.* on cpu).*\.to\("cuda"\)'


@pytest.fixture(scope="module", autouse=True, params=["cupy" if find_spec("cupy") else "stand-in"])
def cupy(request):
    if request.param == "cupy":
        yield pytest.importorskip("cupy")
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", pretend_cupy)
        patch.setitem(sys.modules, "cupyx", pretend_cupy.cupyx)
        yield pretend_cupy


def gpu(x):
    return moved(np.asarray(x), "cuda")


def assert_same(got, wanted, tolerance=1e-9):
    """Two trees, wherever their leaves lie."""
    assert len(leaves(got)) == len(leaves(wanted))
    for ours, theirs in zip(leaves(got), leaves(wanted)):
        if isinstance(theirs, np.dtype):
            assert ours == theirs
        elif hasattr(theirs, "shape"):
            with mg.no_grad():
                ours, theirs = (np.asarray(moved(x, "cpu")) for x in (ours, theirs))
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
        else:
            assert ours == pytest.approx(theirs, tolerance, tolerance)


def devices(tree):
    return {device_of(leaf) for leaf in leaves(tree)}


# Functions and derivatives


def with_derivatives(row, arguments, device, dtype):
    """The result, its gradients, and the gradients of those."""

    def placed(x):
        if not isinstance(x, np.ndarray):
            return x
        return moved(x.astype(dtype) if x.dtype.kind == "f" else x, device)

    def as_value(x):
        return Value(placed(x), requires_grad=x.dtype.kind == "f") if isinstance(x, ARRAYS) else x

    args, kwargs = mapped(as_value, arguments[0]), mapped(placed, arguments[1])
    result, variables = row.ours(*args, **kwargs), floats_in(args)
    if not any(part.requires_grad for part in floats_in(result)):
        return result, [], []

    def loss(variables):
        given = iter(variables)
        swapped = mapped(lambda x: next(given) if floats_in(x) else x, args)
        return sine_loss(row.ours(*swapped, **kwargs))

    loss(variables).backward()
    assert [device_of(v._grad) for v in variables if v._grad is not None] == [
        v.device for v in variables if v._grad is not None
    ]
    with mg.no_grad():
        second = mg.grad(lambda vs: sum(np.sin(g).sum() for g in mg.grad(loss)(vs)))(variables)
    return result, [v.grad for v in variables], second


@pytest.mark.parametrize("key", ON_GPU, ids=name)
def test_a_function_and_two_derivatives(key):
    row = TABLE[key]
    for draw in draws(EXAMPLES // 4, name(key)):
        arguments = row.arguments(draw)
        for dtype, tolerance, orders in ((np.float64, 1e-8, 3), (np.float32, 2e-3, 2)):
            ours, wanted = (with_derivatives(row, arguments, d, dtype) for d in ("cuda", "cpu"))
            assert_same(ours[:orders], wanted[:orders], tolerance)
            assert devices(floats_in(ours[0])) <= {"cuda"}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", [mg.sigmoid, mg.softplus, mg.gelu, mg.relu, mg.softmax])
def test_extreme_inputs(function, dtype):
    x = np.array([-1e4, -30, -1, 0, 1e-8, 30, 1e4, np.nan, np.inf, -np.inf], dtype).reshape(5, 2)

    def run(x):
        (out := function(v := Value(x))).sum().backward()
        return out, v.grad

    with np.errstate(all="ignore"):
        assert_same(run(gpu(x)), run(x), 1e-6)


def test_complex_numbers():
    def loss(z):
        z = np.nan_to_num(np.fft.fft(z * 1j) / abs(z))
        parts = *np.linalg.eigh(z), *np.linalg.svd(z), np.linalg.det(z), np.fft.irfft(z)
        return sine_loss(parts)

    z = X[:3, :3].astype(float) + 1j * X[3:6, :3]
    assert_same(mg.grad(loss)(gpu(z)), mg.grad(loss)(z), 1e-8)


def test_the_branch_not_taken_sends_no_nan():
    v = Value(gpu([-1.0, 0.0, 4.0]))
    np.where(v > 0, np.sqrt(v), 0).sum().backward()
    assert v.grad.tolist() == [0, 0, 0.25]


def test_division_rounds_as_in_numpy():
    assert (Value(gpu([1.0])) // 0.1).tolist() == [9]
    assert (Value(gpu([5.0])) % np.inf).tolist() == [5]
    assert mg.grad(lambda b: (gpu([1.0]) % b).sum())(gpu([0.1])).tolist() == [-9]


def test_an_integer_to_a_negative_power_is_refused():
    whole = Value(gpu([2, 3]), requires_grad=False)
    assert (whole**3).tolist() == [8, 27]
    with pytest.raises(ValueError, match="negative integer powers"):
        whole**-1


def test_a_large_element_does_not_drown_a_convolution():
    signal, taps = (Value(gpu(np.float32(x))) for x in ([1e8, 1, 1, 1], [1, 1]))
    assert np.convolve(signal, taps).tolist()[2:] == [2, 2, 1]


@pytest.mark.parametrize("index", [[0, 3], np.array([-4]), (slice(None), [2]), (..., [[0], [2]])])
def test_an_index_out_of_range_is_refused(index):
    v = Value(gpu(np.ones((3, 2))))
    for use in (lambda: v[index], lambda: v.at[index].set(0), lambda: v.at[index].add(1)):
        with pytest.raises(IndexError, match="out of bounds"):
            use()


def test_the_last_write_to_a_place_wins():
    values = Value(gpu(np.arange(5000.0)))
    out = Value(gpu(np.zeros(3))).at[np.arange(5000) % 2].set(values)
    out.sum().backward()
    assert out.tolist() == [4998, 4999, 0]
    assert values.grad.tolist() == [0] * 4998 + [1, 1]


@pytest.mark.parametrize("f", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a)])
@pytest.mark.parametrize("shape", [(2, 2), (3, 2, 2)])
def test_a_singular_matrix_is_refused(f, shape):
    with pytest.raises(np.linalg.LinAlgError):
        f(Value(gpu(np.zeros(shape))))


@pytest.mark.parametrize("shape", [(2, 9), (9, 2), (9, 9), (20, 9)])
def test_the_transforms(shape):
    def run(device):
        rng = np.random.default_rng(0)
        A, x, u = (moved(rng.normal(size=s), device) for s in (shape, shape[1], shape[0]))

        def f(x, scale=0.5):
            return np.tanh(scale * A @ x)

        mg.gradcheck(f, x, 0.3)
        return [
            mg.jacobian(f)(x),
            mg.hessian(lambda x: f(x).sum())(x),
            mg.value_and_grad(lambda x, unused: f(x) @ u, (0, 1))(x, u),
            mg.jvp(f, (x,), (x,)),
            mg.vjp(f, x)[1](u),
            mg.jacobian(lambda x, s: (f(x, s), s * x), (0, 1))(x, 0.5),
        ]

    ours = run("cuda")
    assert devices([x for x in leaves(ours) if x.shape]) == {"cuda"}
    assert_same(ours, run("cpu"))


def test_a_users_primitive_gets_copies():
    def rule(g, out, x):
        g *= 2
        return g

    @mg.primitive(rule)
    def doubled(x):
        x *= 2
        return x

    for v in (Value([1.0, 2.0]), Value(gpu([1.0, 2.0]))):
        (v + doubled(v)).sum().backward()
        assert (v.tolist(), v.grad.tolist()) == ([1, 2], [3, 3])


def test_detect_nan():
    with pytest.raises(FloatingPointError, match="log made NaN"), mg.detect_nan():
        np.log(Value(gpu([1.0, -1.0])))


# Values


def test_gradients_flow_back_across_devices():
    v, scale = Value([1.0, 2.0]), Value(3.0)
    there = v.to("cuda")
    assert (v.device, there.device, there.to("cuda"), v.to("cpu")) == ("cpu", "cuda", there, v)
    ((there * scale).to("cpu") ** 2).sum().backward()
    assert (type(v.grad), v.grad.tolist(), scale.grad) == (np.ndarray, [18, 36], 30.0)


@pytest.mark.parametrize(
    "mix",
    [
        *(lambda a, b: a + b, lambda a, b: b * a, lambda a, b: a @ b, lambda a, b: b @ a),
        *(np.maximum, np.linalg.solve, losses.mse, losses.hinge),
        lambda a, b: np.concatenate([a, b]),
        lambda a, b: np.einsum("ij,jk", a, b),
        lambda a, b: a.at[:].set(b),
        lambda a, b: a.at[:].add(b),
    ],
)
def test_mixing_devices_is_refused(mix):
    here, there = np.ones((2, 2)), gpu(np.ones((2, 2)))
    for a, b in [(there, here), (there, Value(here)), (here, there), (here, Value(there))]:
        with pytest.raises(TypeError, match=TWO_DEVICES):
            mix(Value(a), b)


def test_a_model_refuses_data_on_another_device():
    for model, x in [(network().to("cuda"), X), (network(), gpu(X))]:
        with pytest.raises(TypeError, match=TWO_DEVICES):
            model(x)


@pytest.mark.parametrize("device", ["gpu", "cuda:0", 0, None, np.float32])
def test_an_unknown_device_is_refused(device):
    for move in (Value(1.0).to, network().to, lambda d: mg.random.normal(2, device=d)):
        with pytest.raises(ValueError, match='"cpu" or "cuda"'):
            move(device)


def test_reading_and_writing(cupy):
    v = Value(gpu([[1, 2]]), "v")
    assert repr(v) == "Value([[1. 2.]], label='v', device='cuda')"
    assert type(v.data) is type(v.grad) is cupy.ndarray
    total = v.sum()
    assert (type(total.data), total.item(), f"{total:.1f}") == (float, 3, "3.0")
    v.data = np.array([[3, 4]])
    v.grad = 1
    v.data -= 0.5 * v.grad
    assert (v.device, np.asarray(v.detach()).tolist()) == ("cuda", [[2.5, 3.5]])
    assert Value([gpu(1.0), total]).tolist() == [1, 3]
    assert "ab"[v.argmax()] == "b"


@pytest.mark.parametrize("write", [lambda v: np.clip(v, 0, 1, out=v), lambda v: np.copyto(v, 0)])
def test_a_write_stays_on_the_gpu(write):
    write(v := Value(gpu([-5.0]), requires_grad=False))
    assert (v.device, v.tolist()) == ("cuda", [0])


def test_a_state_stays_a_state():
    state = mg.State([1, 2], "count").to("cuda")
    assert repr(state) == "State([1 2], label='count', device='cuda')"


def test_a_moved_value_is_no_parameter():
    with pytest.raises(ValueError, match=r"Value\(cupy.asarray"):
        optim.SGD([Value([1.0]).to("cuda")], 0.1)


def test_backward_uses_what_the_forward_pass_saw():
    v, constant = Value(gpu([1.0, 2.0])), gpu([3.0, 4.0])
    part = v.data[:1]
    loss = (v * v * constant).sum()
    part[0] = constant[0] = 10
    loss.backward()
    assert (v.tolist(), v.grad.tolist()) == ([10, 2], [6, 16])


def test_every_device_draws_the_same_numbers():
    def draws(device):
        mg.seed(0)
        rows = moved(X, device)
        return [
            mg.random.uniform((3, 4), "float32", device=device),
            mg.random.normal(5, device=device),
            mg.random.normal(device=device),
            mg.random.categorical(rows),
            mg.random.permutation(rows),
        ]

    ours = draws("cuda")
    assert devices(ours) == {"cuda"}
    assert_same(ours, draws("cpu"), 1e-12)


# Models


def steps(model, x, target, loss=losses.mse, optimizer=optim.Adam, device="cpu"):
    opt = optimizer(model.parameters())  # made before the move, which it follows
    model.to(device)
    for _ in range(3):
        opt.zero_grad()
        loss(model(moved(x, device)), moved(target, device)).backward()
        optim.clip_grad_norm(model.parameters(), 1.0)
        optim.clip_grad_value(model.parameters(), 0.5)
        opt.step()
    assert devices(list(nn.module.named_leaves(model).values())) == {device}
    return numbers(model, opt)


IMAGES = np.random.default_rng(0).normal(size=(4, 2, 7, 6))
LAYERS = {
    "conv": (lambda: nn.Conv2d(2, 4, 3, stride=2, padding=1, groups=2), IMAGES),
    "pools": (
        lambda: nn.Sequential(nn.Conv2d(2, 2, 2), nn.MaxPool2d(2, 1, 1), nn.AvgPool2d(2)),
        IMAGES,
    ),
    "batch norm": (lambda: nn.Sequential(nn.BatchNorm(2), nn.Flatten()), IMAGES),
    "layer norm": (lambda: nn.LayerNorm(6), IMAGES),
    "embedding": (lambda: nn.Embedding(3, 4), y),
    "noise": (lambda: nn.Sequential(network(dropout=0.3), nn.GaussianNoise(0.1)), X),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_trains_alike(kind):
    def run(device):
        mg.seed(0)
        model, x = LAYERS[kind][0](), LAYERS[kind][1]
        return steps(model, x, np.ones(model(x).shape), device=device)

    assert_same(run("cuda"), run("cpu"))


class Lion(optim.Optimizer):
    slots = ("mean",)

    def update(self, w, g, t, mean):
        w -= self.lr * np.sign(mean + g)
        return w, 0.9 * mean + g / np.linalg.norm(g)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "optimizer",
    [
        lambda p: optim.SGD(p, 0.1),
        lambda p: optim.SGD(p, lambda t: 0.1 / (t + 1), 0.9, nesterov=True, weight_decay=0.1),
        lambda p: optim.LaggedSGD(p, 0.1, 0.1),
        lambda p: optim.Adam(p, weight_decay=0.1),
        optim.AdamW,
        lambda p: optim.RMSprop(p, momentum=0.5, centered=True, weight_decay=0.1),
        lambda p: Lion(p, 0.1),
    ],
)
def test_an_optimizer_steps_alike(optimizer, dtype):
    def run(device):
        model = network(dtype=dtype)
        model.unused, model.frozen = Value(1.0), Value([1.0], requires_grad=False)
        with np.errstate(invalid="ignore"):
            return steps(model, X, X, optimizer=optimizer, device=device)

    assert_same(run("cuda"), run("cpu"), 1e-9 if dtype == "float64" else 1e-5)


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        *[(f, X) for f in (losses.half_sse, losses.mae, losses.huber)],
        *[(f, y) for f in (losses.cross_entropy, losses.hinge, losses.multiclass_hinge)],
        *[(f, X > 1) for f in (losses.binary_cross_entropy, losses.squared_hinge)],
        (losses.perceptron, y),
        (losses.cross_entropy, mg.softmax(X)),
        (lambda p, t, weight: losses.kl_sparsity(mg.sigmoid(p), 0.1, weight) + losses.l1(p), y),
    ],
)
def test_a_loss_trains_alike(loss, target):
    def run(device):
        weight = moved(X[:, 0], device)
        return steps(network(), X, target, lambda p, t: loss(p, t, weight=weight), device=device)

    assert_same(run("cuda"), run("cpu"))


def test_a_bad_label_is_named():
    with pytest.raises(ValueError, match="from 0 to 2; got 7"):
        losses.cross_entropy(Value(gpu(X[:2])), gpu([0, 7]))


def test_a_single_label_goes_over():
    assert_same(losses.cross_entropy(Value(gpu(X[0])), 2), losses.cross_entropy(X[0], 2))


class Remembering(nn.Module):
    def __init__(self):
        self.kept = self.carried = None
        self.inner = network()

    def forward(self, x):
        self.kept = self.inner(x + 0 * mg.random.normal(x.shape, device=x.device))
        out = self.kept if self.carried is None else self.kept + 0 * self.carried
        self.carried = out.detach()[0]
        return out


def test_what_forward_kept_does_not_hold_a_model_back():
    wanted = mg.predict(model := Remembering(), X)
    for device in ("cuda", "cpu", "cuda"):
        model(moved(X, model.inner.layers[0].weight.device))
        assert_same(mg.predict(model.to(device), X), wanted)


@needs_compiler
def test_a_traced_array_is_on_the_cpu():
    assert mg.jit(lambda x: x + 0 * mg.random.uniform(2, device=x.device))(X[0, :2]).shape == (2,)


def test_a_frozen_parameters_slots_follow_too():
    opt = optim.Adam((model := network().to("cuda")).parameters())
    opt.step()
    model.to("cpu").layers[0].weight.requires_grad = False
    opt.step()
    assert devices(opt._states()) == {"cpu"}


def test_a_move_that_fails_changes_nothing(cupy, monkeypatch):
    def full_after_one(x, asarray=cupy.asarray):
        if x.ndim == 1:
            raise MemoryError
        return asarray(x)

    monkeypatch.setattr(cupy, "asarray", full_after_one)
    with pytest.raises(MemoryError):
        (model := network()).to("cuda")
    assert devices(model.parameters()) == {"cpu"}


def test_copies_and_files(tmp_path):
    model, back = network().to("cuda"), network(seed=1)
    train(model, optimizer=(opt := optim.Adam(model.parameters())))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert devices(twin.parameters()) == {"cuda"}
        assert_same(numbers(twin), numbers(model), 0)
    mg.save(tmp_path / "m", model, opt)
    for device in ("cpu", "cuda"):
        mg.load(tmp_path / "m", back.to(device), other := optim.Adam(back.parameters()))
        assert devices(back.parameters()) == {device}
        assert_same(numbers(back, other), numbers(model, opt), 0)


def test_flatten_gives_scipy_its_vector():
    def run(device):
        vector, call = mg.flatten(network().to(device))
        loss = mg.value_and_grad(lambda v: (call(v, moved(X, device)) ** 2).sum())
        return vector, minimize(loss, vector, jac=True, options={"maxiter": 2}).x

    ours = run("cuda")
    assert devices(ours) == {"cpu"}
    assert_same(ours, run("cpu"))


# Training


@pytest.mark.parametrize("held", [np.asarray, gpu, np.ndarray.tolist])
@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": None, "jit": True},
        {"batch_size": 7, "class_weight": "balanced", "clip_norm": 0.5},
        {"metrics": ["accuracy"], "early_stopping": 1, "penalty": lambda m, x: m(x).var()},
        {"batch_size": 1, "loss": lambda p, t, weight: (p**2).sum() * weight.sum(), "lr": 0.01},
    ],
)
def test_fit_and_predict_move_their_data(settings, held):
    def run(device, held):
        model = network(dropout=0.2).to(device)
        data = {"sample_weight": held(X[:, 0]), "validation": (held(X), held(y), held(X[:, 1]))}
        history = train(model, held(X), held(y), **data, **settings)
        assert not (history.compiled and device == "cuda")
        return history.curves, numbers(model), mg.predict(model, held(X))

    ours = run("cuda", held)
    assert type(ours[-1]) is np.ndarray
    assert_same(ours, run("cpu", np.asarray))


def test_data_too_large_for_the_gpu_is_sent_batch_by_batch(cupy, monkeypatch):
    def counted(x, asarray=cupy.asarray):
        sent.append(x.shape)
        return asarray(x)

    train(wanted := network())
    monkeypatch.setattr(cupy, "asarray", counted)
    for free in (X.nbytes, 2**30):
        sent = []
        monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda free=free: (free, 2**30))
        train(model := network().to("cuda"))
        assert sent.count(X.shape) == (free > X.nbytes)
        assert_same(numbers(model), numbers(wanted))


def test_a_file_is_sent_batch_by_batch(tmp_path):
    np.save(tmp_path / "X.npy", X.astype("uint8"))
    train(model := network().to("cuda"), np.load(tmp_path / "X.npy", mmap_mode="r"))
    train(wanted := network())
    assert_same(numbers(model), numbers(wanted))


def test_a_checkpoint_goes_on_on_another_device(tmp_path):
    train(whole := network(), epochs=4)
    train(network().to("cuda"), epochs=1, checkpoint=tmp_path / "run")
    train(network(), epochs=2, checkpoint=tmp_path / "run")
    train(resumed := network().to("cuda"), epochs=4, checkpoint=tmp_path / "run")
    assert_same(numbers(resumed), numbers(whole))


def test_divergence_is_named():
    with pytest.raises(FloatingPointError, match="lower learning rate"):
        train(network(activation=None).to("cuda"), y=X, loss="mse", lr=1e100)


@pytest.mark.parametrize("method", ["rbm", "autoencoder"])
def test_pretraining(method):
    def run(device):
        mg.pretrain(model := network(sizes=(5, 4, 3)).to(device), X, method=method, epochs=2)
        return numbers(model)

    assert_same(run("cuda"), run("cpu"))


# jit, export and pictures


@needs_compiler
def test_jit_follows_a_model_there_and_back():
    def run(places, wrap):
        opt = optim.Adam((model := network()).parameters())

        @wrap
        def step(x, target):
            opt.zero_grad()
            device = model.layers[0].weight.device
            x, target = (Value(a, requires_grad=False).to(device) for a in (x, target))
            (loss := losses.cross_entropy(model(x), target)).backward()
            opt.step()
            return loss

        found = []
        for place in places:
            model.to(place)
            found += [step(X, y).item() for _ in range(3)]
            if wrap is mg.jit:
                assert ("Not compiled: it works on the GPU" in step.explain()) == (place == "cuda")
        return found

    assert_same(run(["cpu", "cuda", "cpu", "cuda"], mg.jit), run(["cpu"] * 4, lambda f: f))


@needs_compiler
def test_jit_is_never_stale_on_the_gpu(cupy):
    table = gpu([1.0, 2.0])
    cases = [
        (lambda x: x * float(table.sum()), np.ones(2)),
        (lambda x: cupy.asarray(x) * table, np.ones(2)),
        (lambda x: x * table, gpu([1.0, 1.0])),
        (lambda x: x * table, Value(gpu([1.0, 1.0]))),
        (lambda x: x.to("cuda") * 2, Value([1.0, 1.0])),
    ]
    for function, x in cases:
        jitted = mg.jit(function)
        for _ in range(3):
            table[0] += 1
            assert_same(jitted(x), function(x))
        assert "GPU" in jitted.explain()
    assert mg.jit(np.sum).scan(gpu(X)).tolist() == X.sum(1).tolist()


@needs_compiler
def test_jit_compiles_again_once_the_gpu_is_left():
    jitted = mg.jit(lambda x: x * table.sum().item())
    for table in (gpu([1.0, 2.0]), np.array([1.0, 2.0])):
        assert jitted(X[0]).tolist() == (3 * X[0]).tolist()
        assert ("GPU" in jitted.explain()) == (device_of(table) == "cuda")


def test_export_asks_for_the_cpu(tmp_path):
    with pytest.raises(TypeError, match=r'model\.to\("cpu"\)'):
        mg.export_onnx(network().to("cuda"), X, tmp_path / "m.onnx")


def test_pictures_are_those_of_the_cpu(tmp_path):
    pytest.importorskip("pygraphviz")

    def run(device):
        model = network().to(device)
        loss = losses.cross_entropy(model(moved(X[:2], device))[::-1], moved(y[:2], device))
        loss.backward()
        mg.draw(loss, page := tmp_path / "steps.html")
        return mg.draw(loss).source, mg.draw(model).source, page.read_text("utf-8")

    assert run("cuda") == run("cpu")


def test_plots_are_those_of_the_cpu():
    from matplotlib.figure import Figure

    def run(device):
        mg.seed(0)
        model, points = nn.MLP(2, [4, 3]).to(device), moved(X[:, :2], device)
        model(points).sum().backward()
        first, second, third = Figure().subplots(3)
        mg.plot.boundary(model, points, moved(y, device), first)
        mg.plot.gradients(model, second)
        mg.plot.weights(model, (1, 2), third)
        outlines = [path.vertices for area in first.collections for path in area.get_paths()]
        return outlines, [bar.get_width() for bar in second.patches], third.images[0].get_array()

    assert_same(run("cuda"), run("cpu"), 1e-6)


def test_the_manuals_code_runs():
    page = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text("utf-8")
    blocks = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    exec("\n".join(blocks), names := {})
    assert devices(names["model"].parameters()) == {"cuda"}


def test_a_missing_cupy_is_named():
    code = "import sys, minigrad; sys.modules['cupy'] = None; minigrad.Value(1.0).to('cuda')"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'pip install ".[cuda]"' in error
