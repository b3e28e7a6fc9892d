"""onnxruntime gives our predictions, at batch sizes that the export never traced."""

import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.compiler import TraceError
from minigrad.onnx import ExportError

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


class Function(nn.Module):
    def __init__(self, function):
        self.function = function

    def forward(self, x):
        return self.function(Value(x, requires_grad=False))


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    mg.seed(0)
    return tmp_path / "model.onnx"


def run(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options).run(None, {"input": x})


def assert_exports(model, rows, path, tolerance=2e-5):
    mg.export_onnx(model, rows[:4], path)
    for size in (1, 5, len(rows)):
        with mg.no_grad():
            expected = np.asarray(model.eval()(rows[:size]))
        (found,) = run(path, rows[:size])
        assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind)
        np.testing.assert_allclose(found, expected, tolerance, tolerance)


@pytest.mark.parametrize("activation", sorted(nn.dense.ACTIVATIONS))
def test_an_mlp(activation, path):
    assert_exports(nn.MLP(3, [8, 2], activation, dropout=0.5), 3 * normal(37, 3), path)


def test_a_trained_cnn(path):
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm(4),
        mg.relu,
        nn.MaxPool2d(3, 2, padding=1),
        nn.Conv2d(4, 6, (2, 3), stride=(1, 2), dilation=(2, 1), groups=2),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Layer(12, 3, "softmax"),
    )
    x = normal(21, 2, 12, 11)
    mg.fit(model, x, normal(21, 3), loss="mse", optimizer=optim.Adam(model.parameters()), epochs=2)
    assert_exports(model, x, path)


class Attention(nn.Module):
    def __init__(self):
        self.embed, self.norm = nn.Embedding(11, 6), nn.LayerNorm(6)
        self.qkv, self.output = nn.Layer(6, 18), Value(normal(6, 2))

    def forward(self, tokens):
        x = self.norm(self.embed(tokens))
        n, t, _ = x.shape
        q, k, v = self.qkv(x).reshape(n, t, 3, 2, 3).transpose(2, 0, 3, 1, 4)
        scores = np.where(np.tri(t, dtype=bool), q @ k.mT / 3**0.5, -np.inf)
        mixed = (mg.softmax(scores) @ v).swapaxes(1, 2).reshape(n, t, 6)
        return (x + mixed)[:, -1] @ self.output


def test_a_users_module_on_integers_which_it_still_checks(path):
    tokens = np.random.default_rng(0).integers(11, size=(19, 5))
    assert_exports(Attention(), tokens, path)
    for bad in (-1, 11):
        with pytest.raises(Exception, match="out of data bounds"):
            run(path, np.full((2, 5), bad))


def test_a_recurrent_module_whose_state_starts_as_a_constant(path):
    class Recurrent(nn.Module):
        def __init__(self):
            self.cell, self.gain = nn.Layer(7, 4, "tanh"), Value(0.5)

        def forward(self, x):
            state = np.zeros((len(x), 4))
            for t in range(x.shape[1]):
                state = self.cell(np.concatenate([state, x[:, t]], axis=1)) * self.gain.data
            return state

    assert_exports(Recurrent(), normal(17, 5, 3), path)


def whole(x):
    return (4 * x).astype(int)


# Each takes (N, 3, 4).
FUNCTIONS = {
    "input itself": lambda x: x,
    "constant": lambda x: np.ones((len(x), 2)),
    "powers": lambda x: x**2 + abs(x) ** 1.5 + 2**x - np.sqrt(abs(x)) + np.cbrt(x) + np.exp2(x),
    "logarithms": lambda x: np.log2(abs(x)) + np.log10(abs(x)) + np.logaddexp(x, 1),
    "tiny log1p": lambda x: np.log1p(x * 1e-9) * 1e9 + np.log1p(abs(x) / 50) * 50,
    "tiny expm1": lambda x: np.expm1(x * 1e-9) * 1e9 + np.expm1(x / 50) * 50,
    "float64 guard": lambda x: np.log(mg.relu(x).astype(float) + 1e-300) * mg.relu(x),
    "angles": lambda x: np.tan(np.sin(x)) + np.arcsin(np.cos(x) / 2) + np.arccos(np.tanh(x) / 2),
    "hyperbolic": lambda x: np.sinh(x) / np.cosh(x) + np.arcsinh(x) + np.arccosh(2 + x * x),
    "others": lambda x: np.arctan(x) + np.arctanh(x / 9) + np.hypot(x, 2) + np.reciprocal(x),
    "rounding": lambda x: np.floor(x) + 2 * np.ceil(x) + 4 * np.trunc(x) + np.round(x, 1),
    "float division": lambda x: x % 0.7 + x % -0.7 + x // 0.3 + np.fmod(x, 0.4),
    "integer division": lambda x: whole(x) % -3 + whole(x) // 3 * np.fmod(whole(x), 4),
    "integers": lambda x: -(abs(whole(x)) ** 3) + np.maximum(whole(x), 1) + whole(x) / 2,
    "logic": lambda x: ((x > 0) & ~(x >= 1)) | ((x < -1) ^ (whole(x) != 0)),
    "booleans": lambda x: np.where(x > 0, x > 1, x < -1) + (x <= 0).max(axis=1, keepdims=True),
    "tests": lambda x: np.isnan(x) + 2 * np.isinf(x) + 4 * np.isfinite(whole(x)),
    "any, all": lambda x: (x > 1).any(axis=1) != (x > -1).all(axis=1),
    "reductions": lambda x: x.max(1) - x.min((1, 2))[:, None] + x.sum(()).std(1) + x.var(1, ddof=1),
    "logsumexp": lambda x: mg.logsumexp(50 * x, axis=-1),
    "positions": lambda x: x.argmax(-1) + x.argmin(1, keepdims=True).sum(2) + x.argmax(),
    "order": lambda x: np.sort(x, 1) + np.argsort(x) + np.cumsum(x, -1) + np.cumsum(x, 0),
    "slices": lambda x: x[::-1, None, 1:, -1::-2] + x[..., :2, None, 0].mT[..., None],
    "backwards from before the start": lambda x: np.concatenate([x[-2::-1], x[-9::-2], x[9:-9:-2]]),
    "slices past the end": lambda x: x[-3:, None, :99, -99:2],
    "rounded integers": lambda x: np.round(whole(x) + 10**10, 2) % 7 + np.round(7 * whole(x), -1),
    "integers as index": lambda x: x[:, -1, 2] + x[0, 1, 1],
    "adjacent arrays": lambda x: x[:, [[0], [2]], [1, -1, 1]],
    "separated arrays": lambda x: x[np.arange(len(x)), :, x[:, 0].argmax(1)],
    "integer and array": lambda x: x[:, 0, None, [1, 2]] + x[:, 1, ..., [0, 3]][:, :, None],
    "constant mask": lambda x: x[:, np.eye(3, 4, dtype=bool)],
    "take_along_axis": lambda x: np.take_along_axis(x, np.argsort(-x, 1), 1),
    "set": lambda x: x.at[:, 1].set(x[:, 0] * 2).at[..., [0, 3]].set(7),
    "add": lambda x: x.at[:, [0, 0, 2]].add(x).at[:, :, 1:3].add(1.0).at[-1].add(x[0]),
    "pad": lambda x: np.pad(x, ((1, 0), (0, 2), (1, 1))) + np.pad(x, ((0, 1), (1, 1), (2, 0))),
    "pad with": lambda x: np.pad(x, ((0, 0), (1, 1), (0, 2)), constant_values=3),
    "joining": lambda x: np.stack([np.concatenate([x, np.ones_like(x)]), np.vstack([x, x])], 2),
    "einsum": lambda x: np.einsum("nij,nkj->nik", x, x),
    "batch mean": lambda x: x - x.mean(axis=0) + x.mean() + 0.1 * len(x),
    "batch inside": lambda x: x.transpose(1, 0, 2).reshape(3, -1).T.reshape(len(x), 2, 6),
    "batch by batch": lambda x: (x[:, 0] @ x[:, 1].T).reshape(len(x), 1, len(x)).ravel(),
    "repeated row": lambda x: x * np.tile(np.arange(4.0), (len(x), 3, 1)),
    "derivative": lambda x: mg.grad(
        lambda z: np.sum(np.tanh(z[:, 1:]) * np.sqrt(z * z + 1)[:, :2])
    )(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_operation(name, path):
    assert_exports(Function(FUNCTIONS[name]), normal(23, 3, 4), path)


def test_the_file_has_named_float32_weights_and_a_free_batch(path):
    model = nn.MLP(2, [4, 4, 1], dropout=0.5)
    mg.export_onnx(model, [[0, 1]], str(path))  # integers, for a model of floats
    assert model.training and model.dropout.training
    graph = onnx.load(path).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for name, parameter in model.named_parameters():
        np.testing.assert_array_equal(stored[name], parameter.data.astype(np.float32), strict=True)
    ports = [onnx.helper.printable_value_info(port) for port in (*graph.input, *graph.output)]
    assert ports == ["%input[FLOAT, batchx2]", "%output[FLOAT, batchx1]"]


def test_several_results(path):
    x = normal(6, 3)
    mg.export_onnx(Function(lambda x: {"best": x.argmax(1), "twice": 2 * x}), x, path)
    assert [port.name for port in onnx.load(path).graph.output] == ["best", "twice"]
    mg.export_onnx(Function(lambda x: (x.argmax(1), 2 * x)), x, path)
    best, twice = run(path, x)
    assert best.tolist() == x.argmax(1).tolist() and twice.tolist() == (2 * x).tolist()


@mg.primitive(lambda g, out, x: g)
def exp(x):
    return x + 1


REFUSED = {
    "a user's primitive with a known name": (lambda x: exp(x), "the primitive exp"),
    "linear algebra": (lambda x: np.linalg.inv(x[:, :, None] * x[:, None] + np.eye(3)), "inv"),
    "narrow integers": (lambda x: x.astype(np.uint8) * 200, "uint8"),
    "randomness": (lambda x: x + mg.random.normal(x.shape), "random numbers"),
    "a loop over rows": (lambda x: np.stack([row * 2 for row in x]), "other steps"),
    "a bare squeeze": (lambda x: x[:, :1].squeeze(), "squeeze"),
    "a branch on a large batch": (lambda x: x if len(x) < 1000 else -x, "other steps"),
    "a square root of the size": (lambda x: x / len(x) ** 0.5, "Div depends on the batch"),
    "a square of the size": (lambda x: x * len(x) ** 2, "Mul depends on the batch"),
    "half of the batch": (lambda x: x[: len(x) // 2], "Slice depends on the batch"),
    "a capped size": (lambda x: x / min(len(x), 100), "depends on the batch"),
    "a growing table": (lambda x: np.eye(len(x)) @ x, "MatMul depends on the batch"),
    "chunks larger than any trace": (
        lambda x: np.concatenate([2 * x[i : i + 5000] for i in range(0, len(x), 5000)]),
        "not in chunks",
    ),
    "no array": (lambda x: None, "must return an array"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_exported_is_named_and_nothing_is_written(name, path):
    function, message = REFUSED[name]
    path.write_bytes(b"before")
    with pytest.raises(ExportError, match=message):
        mg.export_onnx(Function(function), normal(4, 3), path)
    assert path.read_bytes() == b"before"


def test_a_branch_on_data_and_a_lone_sample_are_refused(path):
    with pytest.raises(TraceError, match="Branching on data"):
        mg.export_onnx(Function(lambda x: x if x.sum() > 0 else -x), normal(4, 3), path)
    with pytest.raises(ValueError, match=r"For one sample, pass \[x\]"):
        mg.export_onnx(nn.MLP(3, [2]), normal(3), path)


def test_it_needs_onnx_and_not_llvmlite(path):
    def export_without(package):
        code = (
            f"import sys; sys.modules[{package!r}] = None; import minigrad as mg; "
            "mg.export_onnx(mg.nn.MLP(1, [1]), [[0.0]], sys.argv[1])"
        )
        return subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)

    assert 'pip install ".[onnx]"' in export_without("onnx").stderr
    assert export_without("llvmlite").returncode == 0 and path.exists()
