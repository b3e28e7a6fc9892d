"""Files with several inputs and outputs."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn

onnxruntime = pytest.importorskip("onnxruntime")


class Recommender(nn.Module):
    def __init__(self):
        self.users, self.layer = nn.Embedding(5, 3), nn.Layer(2, 3)

    def forward(self, user, counts):
        both = self.users(user) * self.layer(counts / 2) / len(user)
        return {"score": both.sum(axis=1), "parts": (both, -both)}


@pytest.mark.parametrize("by_name", [False, True])
def test_each_input_has_its_name_and_type(by_name, tmp_path):
    model, user, counts = Recommender(), np.arange(7) % 5, np.arange(14).reshape(7, 2)
    example = {"counts": counts[:2], "user": user[:2]} if by_name else (user[:2], counts[:2])
    mg.export_onnx(model, example, tmp_path / "model.onnx")

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = ["user", "counts"] if by_name else ["input_0", "input_1"]
    found = session.run(["score", "parts_1"], dict(zip(names, [user, counts])))
    expected = mg.predict(model, (user, counts))
    np.testing.assert_allclose(found[0], expected["score"], atol=1e-5)
    np.testing.assert_allclose(found[1], expected["parts"][1], atol=1e-5)


def test_a_mask_among_the_inputs_is_boolean(tmp_path):
    x, padding = mg.random.normal((3, 4, 2), "float32"), np.arange(4) >= np.array([[4], [1], [2]])
    model, given = nn.MultiheadAttention(2, 1), (x, x, x, padding)
    mg.export_onnx(model, given, tmp_path / "model.onnx")
    feed = {f"input_{i}": array for i, array in enumerate(given)}
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(found[0], model(*given)[0].data, atol=1e-5)
