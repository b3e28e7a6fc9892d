"""Layers against PyTorch, and compiled against eager."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value, nn

IMAGES = (2, 4, 7, 6)
# Our name, PyTorch's name, the arguments of both, and the input's shape.
LAYERS = [
    ("Layer", "Linear", (3, 2), (3,)),
    ("Layer", "Linear", (3, 2), (2, 5, 3)),
    ("Conv2d", "Conv2d", (4, 3, 3), IMAGES),
    ("Conv2d", "Conv2d", (4, 3, (3, 2), (2, 3), (1, 2), (2, 1)), IMAGES),
    ("Conv2d", "Conv2d", (4, 3, (4, 2), 1, "same", (1, 3)), IMAGES),
    ("Conv2d", "Conv2d", (4, 6, 2, 2, "valid", 1, 2, False), IMAGES),
    ("Conv2d", "Conv2d", (4, 4, 1, 1, 0, 1, 4), IMAGES[1:]),
    ("MaxPool2d", "MaxPool2d", (2,), IMAGES),
    ("MaxPool2d", "MaxPool2d", (3, (2, 1), 1, (1, 2)), IMAGES[1:]),
    ("AvgPool2d", "AvgPool2d", (2,), IMAGES),
    ("AvgPool2d", "AvgPool2d", ((3, 2), 2, 1), IMAGES),
    ("Flatten", "Flatten", (), IMAGES),
    ("Flatten", "Flatten", (0, -2), IMAGES),
    ("LayerNorm", "LayerNorm", (6,), IMAGES),
    ("LayerNorm", "LayerNorm", ((7, 6), 0.1), IMAGES),
    ("BatchNorm", "BatchNorm1d", (4,), (5, 4)),
    ("BatchNorm", "BatchNorm2d", (4, 0.1, 0.3), IMAGES),
    ("Embedding", "Embedding", (5, 3), (4, 6)),
]


@pytest.fixture(autouse=True)
def seeded():
    mg.seed(0)


def build(name, arguments, **settings):
    """A layer in which no parameter is a telltale 0 or 1."""
    layer = getattr(nn, name)(*arguments, **settings)
    for parameter in layer.parameters():
        parameter.data = mg.random.normal(parameter.shape)
    return layer


def draw_input(name, shape):
    return mg.random.integers(5, shape=shape) if name == "Embedding" else mg.random.normal(shape)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "their_name", "arguments", "shape"), LAYERS)
def test_values_gradients_and_state_match_pytorch(name, their_name, arguments, shape):
    torch = pytest.importorskip("torch")
    ours, theirs = build(name, arguments), getattr(torch.nn, their_name)(*arguments).double()
    turn = np.transpose if name == "Layer" else np.asarray
    for key, parameter in ours.named_parameters():
        getattr(theirs, key).data = torch.tensor(turn(parameter.data))
    for training in (True, True, False):
        x = draw_input(name, shape)
        real = x.dtype.kind == "f"
        a, b = Value(x, requires_grad=real), torch.tensor(x, requires_grad=real)
        out, expected = ours.train(training)(a), theirs.train(training)(b)
        upstream = mg.random.normal(out.shape)
        out.backward(upstream)
        expected.backward(torch.tensor(upstream))
        pairs = [(out.data, expected.detach()), *[(a.grad, b.grad)] * real]
        pairs += [(turn(p.grad), getattr(theirs, key).grad) for key, p in ours.named_parameters()]
        pairs += [(turn(v), theirs.state_dict()[key]) for key, v in ours.state_dict().items()]
        for got, wanted in pairs:
            assert_allclose(got, wanted.numpy(), rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        *[(name, arguments, shape) for name, _, arguments, shape in LAYERS],
        ("MLP", (3, [5, 2], "gelu"), (4, 3)),
        ("Dropout", (0.3,), (9, 7)),
        ("GaussianNoise", (0.3,), (9, 7)),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_equals_eager(name, arguments, shape, dtype):
    def run(wrap):
        mg.seed(1)
        has_dtype = getattr(nn, name)(*arguments).parameters()
        layer = build(name, arguments, **({"dtype": dtype} if has_dtype else {}))
        gain = Value(np.ones(shape, dtype))

        @wrap
        def step(x):
            out = layer(x if name == "Embedding" else gain * x)
            np.sin(out).sum().backward()
            return out

        outs = []
        for training in (True, True, False):
            layer.train(training)
            outs.append(step(draw_input(name, shape).astype(dtype)).data)
        assert {out.dtype for out in outs} == {np.dtype(dtype)}
        return outs + [p.grad for p in [gain, *layer.parameters()]] + [*layer.state_dict().values()]

    tolerance = 1e-3 if dtype == "float32" else 1e-10
    for compiled, eager in zip(run(mg.jit), run(lambda f: f), strict=True):
        assert_allclose(compiled, eager, rtol=tolerance, atol=tolerance, strict=True)


def test_leftover_input_gets_no_gradient():
    conv, x = nn.Conv2d(1, 1, (1, 3), stride=2, bias=False), Value([[[1, 2, 3, 4, 5, 6]]])
    conv.weight.data = [[[[1, 10, 100]]]]
    out = conv(x)
    out.sum().backward()
    assert (out.tolist(), x.grad.tolist()) == ([[[321, 543]]], [[[1, 10, 101, 10, 100, 0]]])


def test_a_layer_takes_data_as_people_hold_it():
    pandas = pytest.importorskip("pandas")
    layer, x = build("Layer", (2, 3, "tanh"), dtype="float32"), np.array([[1, 0], [0, 1]])
    expected = np.tanh(layer.weight.data + layer.bias.data)
    for form in (x, x.tolist(), x > 0, x.astype(">f8").T, pandas.DataFrame(x), Value(x)):
        assert_allclose(layer(form).data, expected, rtol=1e-6, strict=True)


def test_gradients_reach_a_list_of_scalar_values():
    layer, a, b = nn.Layer(2, 1), Value(1.0), Value(2.0)
    layer([a, b]).backward()
    assert [a.grad, b.grad] == layer.weight.data.ravel().tolist()


def test_mlp_places_activations_biases_and_dropout():
    model = build("MLP", (2, [3, 4], np.sin), output="sigmoid", bias=[True, False], dropout=1.0)
    (first, last), x = model.layers, mg.random.normal((5, 2))
    hidden = np.sin(x @ first.weight.data + first.bias.data)
    assert_allclose(model.eval()(x).data, 1 / (1 + np.exp(-hidden @ last.weight.data)))
    assert_array_equal(model.train()(x).data, np.full((5, 4), 0.5))
    assert [p.label for p in model.parameters()] == ["weight", "bias", "weight"]


@pytest.mark.parametrize("activation", ["relu", mg.relu, "tanh"])
def test_initial_weights_carry_a_signal_through_ten_layers(activation):
    out = nn.MLP(200, [200] * 10, activation)(mg.random.normal((50, 200)))
    assert 0.15 < out.data.std() < 3


def test_a_seed_fixes_the_initial_weights():
    first, second = nn.Layer(2, 2).weight.tolist(), nn.Layer(2, 2).weight.tolist()
    mg.seed(0)
    assert nn.Layer(2, 2).weight.tolist() == first != second


def test_dropout_keeps_the_mean_and_masks_the_gradient():
    dropout, x = nn.Dropout(0.75), Value(np.ones(20_000))
    out = dropout(x)
    out.sum().backward()
    assert set(out.tolist()) == {0, 4}
    assert out.data.mean() == pytest.approx(1, abs=0.05)
    assert_array_equal(x.grad, out.data)
    assert dropout(x).tolist() != out.tolist()


def test_compiled_noise_follows_its_state_and_eval():
    noise, x = nn.GaussianNoise(mg.State(1.0)), np.ones(20_000, "float32")
    compiled = mg.jit(lambda x: noise(x))
    for std in (2.0, 0.5):
        noise.std.data = std
        out = compiled(x).data
        assert (out.mean(), out.std()) == pytest.approx((1, std), rel=0.05)
    noise.eval()
    assert_array_equal(compiled(x).data, x, strict=True)


@pytest.mark.parametrize("index", [-1, 5, 1.5])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: mg.jit(f)], ids=["eager", "jit"])
def test_embedding_refuses_what_is_not_an_item(index, wrap):
    embedding = nn.Embedding(5, 2)
    with pytest.raises(IndexError, match=f"0 to 4; got {index}"):
        wrap(lambda i: embedding(i))(np.array([0, index]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.MLP(2, [3])(np.ones((5, 4))), ValueError, r"\(2,\).*\(5, 4\)"),
        (lambda: nn.Layer(1, 1)(3.0), ValueError, r"not \(\)"),
        (lambda: nn.Layer(0, 1), ValueError, "n_in must be at least 1"),
        (lambda: nn.Layer(2, 1.5), TypeError, "n_out must be a whole number"),
        (lambda: nn.Layer(1, 1, "rellu"), ValueError, "'rellu'.*relu"),
        (lambda: nn.Layer(1, 1, False), TypeError, "a name, a function or None"),
        (lambda: nn.Layer(1, 1, dtype=int), ValueError, "float32"),
        (lambda: nn.MLP(2, 3), TypeError, "lists each layer's width"),
        (lambda: nn.MLP(2, []), ValueError, "at least"),
        (lambda: nn.MLP(2, [3, 1], bias=[True]), ValueError, r"1 flag\(s\) for 2"),
        (lambda: nn.Sequential([nn.Flatten()]), TypeError, r"\*layers"),
        (lambda: nn.Sequential(nn.Flatten), TypeError, r"Flatten\(\)"),
        (lambda: nn.Dropout(50), ValueError, r"\[0, 1\]"),
        (lambda: nn.Conv2d(3, 1, 2)(np.ones((1, 8, 8, 3))), ValueError, "channels first"),
        (lambda: nn.Conv2d(1, 1, 5)(np.ones((1, 1, 4, 4))), ValueError, "does not fit"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), ValueError, "stride 1"),
        (lambda: nn.Conv2d(1, 1, 3, padding="full"), ValueError, "'full'"),
        (lambda: nn.Conv2d(4, 3, 3, groups=2), ValueError, "must divide"),
        (lambda: nn.MaxPool2d(2, padding=2), ValueError, "at most half"),
        (lambda: nn.MaxPool2d(2)(np.ones((4, 4))), ValueError, r"\(N, C, H, W\)"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), ValueError, r"ends in \(3,\)"),
        (lambda: nn.BatchNorm(3)(np.ones((3, 1))), ValueError, r"\(N, 3, \.\.\.\)"),
        (lambda: nn.BatchNorm(3)(np.ones((1, 3))), ValueError, "two or more"),
        (lambda: nn.Module()(1), NotImplementedError, "forward"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
