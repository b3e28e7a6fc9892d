"""Loops, and the layers for sequences and images, in onnxruntime at other batch sizes."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")


def recurrent(layer):
    def forward(x):
        outputs, state = layer(x, lengths=(x[..., 0] > 0).sum(1))
        return outputs + (state[1] if type(state) is tuple else state)[-1, :, None, :1]

    return forward


def attending(layer):
    return lambda x: layer(x, x, x, key_padding_mask=x[..., 0] > 1, is_causal=True)[0]


def halving(x):
    return mg.while_loop(lambda x: abs(x).max() > 0.3, lambda x: x / 2, x)


def nested(x):
    def outer(total, row):
        return mg.scan(lambda c, _: (np.tanh(c + row), None), total, length=3)[0], total

    return mg.scan(outer, x[:, 0], x.swapaxes(0, 1), reverse=True)[1].swapaxes(0, 1)


MODELS = {
    "RNN": lambda: recurrent(nn.RNN(4, 3, bias=False)),
    "GRU": lambda: recurrent(nn.GRU(4, 3, bidirectional=True)),
    "LSTM": lambda: recurrent(nn.LSTM(4, 3, 2, dropout=0.5)),
    "attention": lambda: attending(nn.MultiheadAttention(4, 2)),
    "Conv1d": lambda: nn.Conv1d(6, 4, 2, padding=1, groups=2),
    "decoder": lambda: nn.Sequential(
        lambda x: x.reshape(len(x), 2, 3, 4),
        nn.ConvTranspose2d(2, 4, (3, 2), (2, 3), (1, 0), (1, 2), 2, dilation=(1, 2)),
        nn.GroupNorm(2, 4),
        nn.Upsample(scale_factor=2),
        nn.Upsample((5, 7), mode="bilinear"),
    ),
    "Embedding": lambda: nn.Sequential(lambda x: x.argmax(-1), nn.Embedding(4, 2, padding_idx=0)),
    "while_loop": lambda: halving,
    "nested scans": lambda: nested,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_file_predicts_as_the_model_does(name, tmp_path):
    mg.seed(0)
    model, x = nn.Sequential(MODELS[name]()).eval(), mg.random.normal((11, 6, 4), "float32")
    mg.export_onnx(model, x[:2], tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for rows in (x[:1], x):
        (found,) = session.run(None, {"input": rows})
        np.testing.assert_allclose(found, mg.predict(model, rows), atol=1e-5)


def test_a_loop_past_its_limit_raises_in_the_runtime_too(tmp_path):
    model = nn.Sequential(lambda x: mg.while_loop(lambda x: x.max() > 1, lambda x: x / 2, x, 3))
    mg.export_onnx(model, np.ones((1, 2)), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.run(None, {"input": np.full((1, 2), 8, "f")})[0].tolist() == [[1, 1]]
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"input": np.full((1, 2), 9, "f")})
