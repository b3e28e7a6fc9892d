"""The plots, read back from their matplotlib artists."""

import sys
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.contour import ContourSet

import minigrad as mg
from minigrad import Value, losses, nn

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
# matplotlib 3.9 calls pyparsing by its old names, which is no warning about a plot.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def figures():
    """Renders what a test plotted: that is when matplotlib warns or fails."""
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def contours(ax, filled):
    return [c for c in ax.collections if isinstance(c, ContourSet) and c.filled == filled]


def test_history_plots_each_curve():
    curves = {"loss": [9, 1, 0.1], "val_loss": [9, 2, np.nan], "accuracy": [0.5, 0.8, 0.9]}
    _, ax = plt.subplots()
    assert mg.plot.history(SimpleNamespace(curves=curves), ax) is ax
    left, right = ax.figure.axes
    assert left.lines[0].get_xydata().tolist() == [[1, 9], [2, 1], [3, 0.1]]
    assert [line.get_linestyle() for line in left.lines] == ["-", "--"]
    assert right.lines[0].get_ydata().tolist() == curves["accuracy"]
    assert (left.get_yscale(), right.get_yscale(), legend(ax)) == ("log", "linear", list(curves))


@pytest.mark.parametrize("wrap", [list, lambda c: {"$_$": c}, lambda c: pd.DataFrame({"loss": c})])
def test_history_takes_plain_data(wrap):
    assert mg.plot.history(wrap([2.0, -1.0])).lines[0].get_ydata().tolist() == [2, -1]


@pytest.mark.parametrize(
    ("model", "labels", "cut"),
    [
        (lambda x: 8 * x[:, 0] - 4, [0, 0, 1, 1], 0),
        (lambda x: x[:, :1] - 0.5, [-1, -1, 1, 1], 0),
        (lambda x: mg.sigmoid(8 * x[:, 0] - 4), [False, False, True, True], 0.5),
        (lambda x: 1.1 * x[:, 0] - 0.05, [[0], [0], [1], [1]], 0.5),
    ],
)
def test_a_boundary_of_one_score_is_cut_where_the_model_decides(model, labels, cut):
    ax = mg.plot.boundary(model, X, labels)
    assert np.allclose(contours(ax, False)[0].get_paths()[0].vertices[:, 0], 0.5, atol=1e-3)
    assert legend(ax)[-1] == f"output = {cut}"


@pytest.mark.parametrize("scores", [[-5, 0.3, 4, 9], [0, 0, 3, 3], [-0.02, -0.01, 0.01, 0.02]])
def test_the_cut_does_not_move_to_hide_a_mistake(scores):
    def model(x):
        return np.interp(2 * x[:, 0] + x[:, 1], range(4), scores)

    assert legend(mg.plot.boundary(model, X, [0, 0, 1, 1]))[-1] == "output = 0"


@pytest.mark.parametrize("labels", [[0, 2, 3], np.eye(4)[[0, 2, 3]]])
def test_points_have_the_colour_of_their_region(labels):
    points = X[[0, 2, 3]]
    frame = pd.DataFrame(points, columns=["width", "height"])
    ax = mg.plot.boundary(lambda x: -((x[:, None] - X) ** 2).sum(axis=2), frame, labels)
    for point, dots in zip(points, ax.collections[-3:]):
        (region,) = [c for c in contours(ax, True) if c.get_paths()[0].contains_point(point)]
        assert to_hex(region.get_facecolor()[0]) == to_hex(dots.get_facecolor()[0])
    assert ax.get_xlabel() == "width"


def test_a_boundary_is_drawn_without_dropout_and_leaves_the_mode():
    layer = nn.Layer(2, 1)
    layer.weight.data, layer.bias.data = [[8], [0]], -4
    model = nn.Sequential(nn.Dropout(0.5), layer.eval())
    ax = mg.plot.boundary(model, Value(X), Value([0, 0, 1, 1]))
    assert np.allclose(contours(ax, False)[0].get_paths()[0].vertices[:, 0], 0.5)
    assert (model[0].training, layer.training) == (True, False)


def test_contours_are_those_of_the_loss():
    def loss(point):
        return point[0] ** 2 + 4 * point[1] ** 2

    path = [[-3, 1], [-1, -0.5], [0, 0]]
    ax = mg.plot.loss_surface(loss, {"mine": path})
    (lines,) = contours(ax, False)
    assert np.allclose(loss(lines.get_paths()[-1].vertices.T), lines.levels[-1], rtol=0.01)
    assert ax.lines[0].get_xydata().tolist() == path and legend(ax)[0] == "mine"


def test_a_slice_keeps_distances_and_leaves_the_parameters():
    w, b = Value([1.0, 2.0, 3.0]), Value(4.0)
    held = w.data
    path = [[[3, 0, 4], 0], [[0, 2, 0], 0], [[0, 0, 0], 0]]
    ax = mg.plot.loss_surface(lambda: (w * w).sum() + b * b, path, parameters=[w, b])
    assert np.allclose(np.linalg.norm(ax.lines[0].get_xydata(), axis=1), [5, 2, 0])
    (lines,) = contours(ax, False)
    assert np.allclose((lines.get_paths()[-1].vertices ** 2).sum(axis=1), lines.levels[-1], 0.01)
    assert (w.data.tolist(), b.data) == ([1, 2, 3], 4) and w.data is held

    with pytest.raises(ZeroDivisionError):
        mg.plot.loss_surface(lambda: 1 / 0, path, parameters=[w, b])
    assert w.data.tolist() == [1, 2, 3]


def test_gradients_by_layer():
    model = nn.MLP(2, [3, 1])
    losses.mse(model(X), [0, 1, 1, 0]).backward()
    ax = mg.plot.gradients(model)
    grads = [np.append(layer.weight.grad, layer.bias.grad) for layer in model.layers]
    assert np.allclose(
        [bar.get_width() for bar in ax.patches], [np.mean(g**2) ** 0.5 for g in grads]
    )
    assert [label.get_text() for label in ax.get_yticklabels()] == ["layers.0", "layers.1"]

    model.layers[0].weight.grad = np.nan
    assert mg.plot.gradients(model).texts[0].get_text() == "NaN"


def test_each_unit_is_an_image():
    layer, conv = nn.Layer(6, 2), nn.Conv2d(2, 1, 3)
    mosaic = mg.plot.weights(layer, (2, 3)).images[0].get_array()
    assert np.array_equal(mosaic[:, 4:], layer.weight.data[:, 1].reshape(2, 3))
    mosaic = mg.plot.weights(conv).images[0].get_array()
    assert np.array_equal(mosaic, np.hstack(conv.weight.data[0]))
    assert mg.plot.weights(np.ones((4, 300))).get_title() == "the first 256 of 300 units"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mg.plot.history({"loss": [[1, 2]]}), "one number an epoch"),
        (lambda: mg.plot.boundary(abs, np.ones((4, 3)), [0] * 4), r"\(4, 3\)"),
        (lambda: mg.plot.boundary(abs, X, [0, 1]), r"\(2,\)"),
        (lambda: mg.plot.boundary(np.sum, X, [0] * 4), "for each row"),
        (lambda: mg.plot.boundary(abs, X, range(4)), "4 classes"),
        (lambda: mg.plot.loss_surface(sum, [[1, 2]]), "two points"),
        (lambda: mg.plot.loss_surface(sum, [[1, 2], [np.inf, 0]]), "diverged"),
        (lambda: mg.plot.gradients(nn.Layer(1, 1)), "backward"),
        (lambda: mg.plot.weights(np.ones((6, 2))), r"shape=\(height, width\)"),
    ],
)
def test_bad_input_says_why_and_opens_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()


def test_a_missing_matplotlib_names_the_extra(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.pyplot", None)
        with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
            mg.plot.history([1, 2])
