"""Inputs that cannot be cut into rows: the nodes and edges of a graph."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import losses, nn, optim

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3)), rng.integers(40, size=(2, 90)), np.arange(40) % 4
LABELS = np.array([0, 1, 1, 0])


class Pooled(nn.Module):
    """One round of messages, and a sum over the nodes of each of four graphs."""

    def __init__(self):
        mg.seed(0)
        self.first, self.head = nn.Layer(3, 4, "tanh"), nn.Layer(4, 2)

    def forward(self, nodes, edges, graph):
        h = self.first(nodes)
        h = h.at[edges[1]].add(h[edges[0]])
        return self.head(np.zeros_like(h[:4]).at[graph].add(h))


def fit(model, *data, **settings):
    opt = optim.SGD(model.parameters(), lr=0.01)
    return mg.fit(model, *data, loss="cross_entropy", optimizer=opt, **settings)


@pytest.mark.parametrize("jit", [False, True])
def test_fit_takes_the_steps_of_the_plain_loop(jit, tmp_path):
    if jit:
        pytest.importorskip("llvmlite")
    twin, expected = Pooled(), []
    opt = optim.SGD(twin.parameters(), lr=0.01)
    for _ in range(3):
        opt.zero_grad()
        (loss := losses.cross_entropy(twin(*X), LABELS)).backward()
        opt.step()
        expected.append(loss.item())

    batches = [(X, LABELS)]
    settings = {"validation": batches, "metrics": ["accuracy"], "checkpoint": tmp_path / "run"}
    for epochs in (2, 3):
        history = fit(model := Pooled(), batches, epochs=epochs, jit=jit, **settings)
    assert_allclose(history.loss, expected)
    assert_allclose(history.curves["val_loss"][:2], expected[1:])
    assert_allclose(mg.predict(model, X, batch_size=None), twin(*X).data)


def test_export_with_fixed_shapes(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    mg.export_onnx(model := Pooled(), X, path := tmp_path / "graph.onnx", fixed_shapes=True)
    other = rng.normal(size=(40, 3)).astype("float32"), X[1][::-1].copy(), np.arange(40) // 10
    feed = {f"input_{i}": array for i, array in enumerate(other)}
    (output,) = runtime.InferenceSession(path).run(None, feed)
    assert_allclose(output, model(*other).data, atol=1e-4)


def test_cutting_a_graph_into_rows_names_the_remedy():
    with pytest.raises(ValueError, match=r"give fit the batches \[\(X, y\)\]"):
        fit(Pooled(), X, LABELS, epochs=1)
    with pytest.raises(ValueError, match="predict batch_size=None"):
        mg.predict(Pooled(), X)
