"""Layers with random settings, on PyTorch's weights, against its outputs and gradients."""

import copy
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value, nn
from minigrad.tracing import trees

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore:Using padding='same'", "ignore:Support for mismatch"
)


def pick(*choices):
    return random.choice(choices)


def pair(*choices):
    return pick(pick(*choices), (pick(*choices), pick(*choices)))


def normal(*shape):
    return mg.random.normal(shape)


def conv1d():
    groups, padding = pick(1, 2), pick(0, 1, 3, "same", "valid")
    stride = 1 if padding == "same" else pick(1, 2, 3)
    settings = {
        "kernel_size": pick(1, 2, 3),
        "stride": stride,
        "padding": padding,
        "groups": groups,
    }
    settings |= {
        "in_channels": 4,
        "out_channels": 6,
        "dilation": pick(1, 2),
        "bias": pick(True, False),
    }
    return settings, [normal(*pick((), (3,)), 4, 9)], {}


def transposed():
    stride, dilation = pair(1, 2, 3), pair(1, 2, 3)
    most = np.broadcast_to(np.maximum(stride, dilation), 2)
    settings = {"in_channels": 4, "out_channels": 6, "kernel_size": pair(1, 2, 3), "stride": stride}
    settings |= {"padding": pair(0, 1), "output_padding": tuple(pick(*range(n)) for n in most)}
    settings |= {"dilation": dilation, "groups": pick(1, 2), "bias": pick(True, False)}
    return settings, [normal(*pick((), (2,)), 4, 3, 5)], {}


def upsample():
    axes = pick(1, 2, 2, 3)
    name, choices = pick(("size", (1, 3, 7, 10, 14)), ("scale_factor", (0.5, 1.5, 2, 2.5, 3)))
    settings = {name: pick(pick(*choices), tuple(pick(*choices) for _ in range(axes)))}
    if pick(True, False):
        settings["mode"] = ["linear", "bilinear", "trilinear"][axes - 1]
        settings["align_corners"] = pick(None, False, True)
    return settings, [normal(2, 3, *[pick(2, 4, 5, 6) for _ in range(axes)])], {}


def group_norm():
    settings = {"num_groups": pick(1, 2, 3), "num_channels": 6, "eps": pick(1e-5, 0.1)}
    return settings | {"affine": pick(True, False)}, [normal(3, 6, *pick((), (4,), (2, 3)))], {}


def embedding():
    return {"padding_idx": pick(0, 2, -1)}, [], {"indices": mg.random.integers(4, shape=(3, 6))}


def recurrent(name):
    layers, both, first = pick(1, 2), pick(True, False), pick(True, True, False)
    settings = {"input_size": 3, "hidden_size": 4, "num_layers": layers, "bidirectional": both}
    settings |= {"bias": pick(True, False), "batch_first": first}
    settings |= {"nonlinearity": pick("tanh", "relu")} if name == "RNN" else {}
    batch = pick((), (2,), (2,), (2,))
    h, c = normal(2, layers * (1 + both), *batch, 4)
    state = pick([], [(h, c) if name == "LSTM" else h])
    lengths = pick({}, {"lengths": np.array([pick(1, 3), pick(2, 5)])}) if batch else {}
    return settings, [normal(*((*batch, 5) if first else (5, *batch)), 3), *state], lengths


def attention():
    heads, kdim, vdim = pick(1, 2, 3), pick(6, 6, 4), pick(6, 6, 5)
    first, batch = pick(True, True, False), pick((), (2,), (2,))
    settings = {
        "embed_dim": 6,
        "num_heads": heads,
        "kdim": kdim,
        "vdim": vdim,
        "batch_first": first,
    }

    def mask(*shape):
        return pick(None, normal(*shape), (normal(*shape) > 0) & (np.arange(5) > 0))

    options = {"key_padding_mask": mask(*batch, 5), "average_attn_weights": pick(True, False)}
    options["attn_mask"] = mask(*pick((), (heads * sum(batch or [1]),)), 3, 5)
    sizes = [(3, 6), (5, kdim), (5, vdim)]
    inputs = [normal(*((*batch, n) if first else (n, *batch)), width) for n, width in sizes]
    return settings | {"bias": pick(True, False)}, inputs, options


CASES = {
    "Conv1d": conv1d,
    "ConvTranspose2d": transposed,
    "Upsample": upsample,
    "GroupNorm": group_norm,
    "Embedding": embedding,
    "MultiheadAttention": attention,
    **{name: lambda name=name: recurrent(name) for name in ("RNN", "GRU", "LSTM")},
}


def mapped(function, tree):
    return trees.rebuilt(tree, [function(leaf) for leaf in trees.leaves(tree)])


def call_torch(layer, inputs, options):
    options = {k: torch.tensor(v) if type(v) is np.ndarray else v for k, v in options.items()}
    if "indices" in options:
        return layer(options["indices"])
    if "lengths" not in options:
        return layer(*inputs, **options)
    rnn, first = torch.nn.utils.rnn, layer.batch_first
    packed = rnn.pack_padded_sequence(inputs[0], options["lengths"], first, enforce_sorted=False)
    out, state = layer(packed, *inputs[1:])
    return rnn.pad_packed_sequence(out, first, total_length=5)[0], state


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_match_pytorch(name, seed):
    random.seed(seed)
    mg.seed(seed)
    settings, inputs, options = CASES[name]()
    sizes = (4, 3) * (name == "Embedding")
    ours, theirs = (getattr(library, name)(*sizes, **settings) for library in (nn, torch.nn))
    for parameter in theirs.parameters():
        parameter.data = torch.tensor(0.5 * normal(*parameter.shape))
    ours.load_state_dict(theirs.state_dict(), layout="torch")
    tensors = mapped(lambda x: torch.tensor(x, requires_grad=True), inputs)
    outputs = trees.leaves(call_torch(theirs, tensors, options))
    sum(out.sin().sum() for out in outputs).backward()
    expected = [out.detach() for out in outputs] + [x.grad for x in trees.leaves(tensors)]
    expected += [
        p.grad.T if k == "out_proj.weight" else p.grad for k, p in theirs.named_parameters()
    ]

    for wrap in [lambda f: f, mg.jit][: 1 + (seed < 2)]:
        values = mapped(Value, inputs)

        def step(options, values=values):
            ours.zero_grad()
            outputs = trees.leaves(ours(*values, **options))
            sum(np.sin(out).sum() for out in outputs).backward()
            return outputs

        found = [out.data for out in wrap(step)(options)]
        found += [x.grad for x in [*trees.leaves(values), *ours.parameters()]]
        for got, wanted in zip(found, expected, strict=True):
            assert_allclose(got, wanted.numpy(), rtol=1e-9, atol=1e-10, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_a_layer_saves_draws_and_turns_float32(name, tmp_path):
    random.seed(0)
    settings, inputs, options = CASES[name]()
    sizes = (4, 3) * (name == "Embedding")
    layer, other = (getattr(nn, name)(*sizes, **settings) for _ in range(2))
    mg.save(tmp_path / "layer", layer)
    mg.load(tmp_path / "layer", other)
    out = trees.leaves(layer(*inputs, **options))[0]
    assert_array_equal(trees.leaves(copy.deepcopy(other)(*inputs, **options))[0].data, out.data)
    assert name in mg.draw(layer).source and mg.draw(out).source
    narrow = trees.leaves(layer.astype("float32")(*inputs, **options))
    assert {part.dtype for part in narrow} == {np.dtype("float32")}
    assert_allclose(narrow[0].data, out.data, atol=1e-4)


def test_padding_is_never_read():
    layer, x = nn.LSTM(2, 3, 2, bidirectional=True), normal(2, 4, 2)
    x[0], x[1, 3:] = np.nan, np.nan
    out, (h, _) = layer(x, lengths=[0, 3])
    out.sum().backward()
    assert_allclose(out.data[1, :3], layer(x[1, :3])[0].data)
    assert not out.data[0].any() and not h.data[:, 0].any()
    assert all(np.isfinite(p.grad).all() for p in layer.parameters())


def test_causal_attention_and_a_query_with_no_key():
    layer, x = nn.MultiheadAttention(4, 2), normal(2, 3, 4)
    later = np.triu(np.ones((3, 3), bool), 1)
    assert_allclose(layer(x, x, x, is_causal=True)[0].data, layer(x, x, x, attn_mask=later)[0].data)
    out, weights = layer(x, x, x, key_padding_mask=np.ones((2, 3), bool))
    out.sum().backward()
    assert not weights.data.any() and np.isfinite(layer.in_proj_weight.grad).all()


def test_dropout_acts_in_training_only():
    x = normal(2, 5, 4)
    cases = (nn.GRU(4, 4, 2, dropout=0.5), [x]), (nn.MultiheadAttention(4, 2, 0.5), [x] * 3)
    for layer, inputs in cases:
        assert not np.allclose(layer(*inputs)[0].data, layer(*inputs)[0].data)
        assert_array_equal(layer.eval()(*inputs)[0].data, layer(*inputs)[0].data)


def test_the_padding_row_starts_at_zero():
    assert (nn.Embedding(3, 2, -1).weight.data == 0).all(1).tolist() == [False, False, True]


X = np.ones((2, 5, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.LSTM(3, 2)(X), r"shape \(N, T, 3\), not \(2, 5, 4\)"),
        (lambda: nn.LSTM(4, 2)(X, np.ones((1, 2, 2))), r"pair \(h, c\)"),
        (lambda: nn.GRU(4, 2)(X, [3, 5]), "lengths by keyword"),
        (lambda: nn.GRU(4, 2)(X, lengths=[3]), "one number a sequence"),
        (lambda: mg.jit(nn.GRU(4, 2))(X, lengths=np.array([3, 6])), "from 0 to 5; got 6"),
        (lambda: nn.GRU(4, 2, dropout=0.1), "between layers"),
        (lambda: nn.RNN(4, 2, nonlinearity="gelu"), "'tanh' or 'relu'"),
        (lambda: nn.MultiheadAttention(4, 3), "must divide"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X[:, :3]), "need shapes"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, np.ones((2, 5), int)), "mask == 0"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, attn_mask=X), r"shape \(5, 5\) or"),
        (lambda: nn.Conv1d(4, 2, 3)(X), r"\(N, 4, L\), channels first"),
        (lambda: nn.Conv1d(4, 2, (3, 3)), "is one number, not"),
        (lambda: nn.ConvTranspose2d(2, 2, 3, output_padding=1), "smaller than the stride"),
        (lambda: nn.ConvTranspose2d(2, 2, 1, padding=2)(X), "leaves nothing"),
        (lambda: nn.Upsample(), "either size or scale_factor"),
        (lambda: nn.Upsample(4, mode="bilinear")(X), "2 more axes"),
        (lambda: nn.GroupNorm(2, 5), "must divide"),
        (lambda: nn.Embedding(3, 2, 3), "one of the 3 rows"),
    ],
)
def test_a_bad_shape_or_setting_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_backward_through_time_agrees_with_the_transforms(name):
    layer, x = getattr(nn, name)(2, 3, bidirectional=True), Value(normal(3, 4, 2))
    for pick in (0, -1):  # the other results get no gradient

        def loss(x, pick=pick):
            return np.sin(trees.leaves(layer(x, lengths=[4, 0, 2]))[pick]).sum()

        x.grad, total = 0, loss(x)
        total.backward()
        total.backward()
        assert_allclose(x.grad, 2 * mg.grad(loss)(x.data).data, atol=1e-12)
