"""Pictures of graphs and models, read back from the SVG that Graphviz makes."""

import math
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import graphviz
import numpy as np
import pygraphviz
import pytest

import minigrad as mg
from minigrad import Value, losses, nn
from minigrad.viz.graph import HEAT
from minigrad.viz.picture import _load_fonts

LABELS = [
    *["w\\", "<loss>", "\\nabla", "\\N", "&lt;", "|x|", "a{b", 'say "hi"', "θ₁", "fc:w"],
    *["</script><b>", "a\\\\b", "\\G\\E\\L", "]]>", "-->", "&#65;", "$x$", "{0}", "node", "n0"],
]


def parts(picture, kind):
    """Each node, edge or cluster of the rendered picture."""
    groups = ElementTree.fromstring(picture.pipe("svg")).findall(".//{*}g[@class]")
    return [group for group in groups if kind in group.get("class").split()]


def texts(element):
    return [text.text.strip() for text in element.findall(".//{*}text")]


def cards(picture):
    """From each card's heading to the rest of its text."""
    return {found[0]: found[1:] for found in map(texts, parts(picture, "node"))}


def caption(picture):
    return " ".join(text.text for text in parts(picture, "graph")[0].findall("{*}text"))


def alarms(picture):
    return {title: rest[-1] for title, rest in cards(picture).items() if "began" in rest[-1]}


def xor_loss():
    mg.seed(0)
    model = nn.MLP(2, [2, 1], output="tanh")
    loss = losses.half_sse(model([0, 1]), 1)
    loss.backward()
    return model, loss


def test_cards_show_formulas_values_and_gradients():
    a, b = Value(2.0, "a"), Value(-3.0)
    y = (a * b - 1) / a
    assert cards(mg.draw(y))["a"] == ["data", "2"]
    y.backward()
    assert cards(mg.draw(y)) == {
        "a": ["data", "2", "grad", "0.25"],
        "p1": ["data", "−3", "grad", "1"],
        "v1 = a × p1": ["data", "−6", "grad", "0.5"],
        "v2 = v1 − 1": ["data", "−7", "grad", "0.5"],
        "result = v2 / a": ["data", "−3.5", "grad", "1"],
    }
    assert len(parts(mg.draw(y), "edge")) == 5


def test_arrays_show_their_shape_and_their_numbers_or_range():
    x = Value(np.arange(30.0).reshape(5, 6), "x")
    found = cards(mg.draw(x[1:3, [0, 2]].sum(axis=0)))
    assert found["x"] == ["shape", "(5, 6)", "data", "0 … 29"]
    assert found["v1 = x[1:3, in1]"] == ["shape", "(2, 2)", "data", "6", "8", "12", "14"]
    assert "result = sum(v1, axis=0)" in found


def test_cards_show_what_the_forward_pass_saw():
    w, b = Value(3.0, "w"), np.array([1.0, 2.0])
    y = w * b
    w.data, b[:] = 10, 70
    found = cards(mg.draw(y))
    assert (found["w"][-1], found["in1"][-2:]) == ("3", ["1", "2"])


def test_a_value_without_a_graph_says_why():
    with mg.no_grad():
        assert "no_grad" in caption(mg.draw(Value(1.0) * 2))
    with pytest.raises(mg.TraceError, match=r"mg\.draw"):
        mg.jit(lambda x: mg.draw(Value(2.0) * x))(np.ones(2))


def test_a_jitted_step_points_to_the_plain_function():
    w = Value([1.0, 2.0], "w")
    assert "w" in cards(mg.draw(mg.jit(lambda x: (w * x).sum())(np.ones(2))))

    @mg.jit
    def step(x):
        w.data = w.data / 2
        return (w * x).sum()

    for value in (step(np.ones(2)), step(np.ones(2)) * w):
        with pytest.raises(ValueError, match="__wrapped__"):
            mg.draw(value)
    assert "w" in cards(mg.draw(step.__wrapped__(np.ones(2))))


@pytest.mark.parametrize("name", ["getitem", "negative", "jit"])
def test_a_users_primitive_may_have_any_name_and_keywords(name):
    def double(x, axis):
        return 2 * x

    double.__name__ = name
    y = mg.primitive(lambda g, out, x, axis: 2 * g)(double)(Value([1.0, 2.0], "x"), axis=())
    assert f"result = {name}(x)" in cards(mg.draw(y))


def test_formulas_keep_their_axis_and_index():
    x = Value(np.ones((2, 2)), "x")
    assert {"v1 = x[()]", "result = cumsum(v1, axis=1)"} <= set(cards(mg.draw(x[()].cumsum(1))))


def test_numbers_that_differ_are_not_called_equal():
    assert cards(mg.draw(Value(1 + 1e-6 * np.arange(9), "x")))["x"][-1] == "1 … 1"


def test_a_derivative_has_a_graph_too():
    found = cards(mg.draw(mg.grad(np.sin)(Value(0.0, "x"))))
    assert "x" in found and any("cos(" in title for title in found)


@pytest.mark.parametrize(
    ("run", "shape"),
    [
        (lambda x: nn.Conv2d(2, 2, 3, groups=2)(x), (3, 2, 6, 6)),
        (lambda x: nn.ConvTranspose2d(2, 1, 3)(x), (2, 6, 6)),
        (lambda x: nn.Conv1d(2, 1, 3)(x), (3, 2, 6)),
        (lambda x: nn.GRU(3, 4)(x)[0], (2, 5, 3)),
        (lambda x: nn.LSTM(3, 4, bidirectional=True)(x, lengths=[5, 2])[0], (2, 5, 3)),
    ],
)
def test_a_layer_shows_a_plain_input_as_it_was_given(run, shape, tmp_path):
    out = run(np.ones(shape))
    found = cards(mg.draw(out))
    assert len(found) == 2 and str(shape) in found["in1"]
    mg.draw(out, tmp_path / "steps.html", depth=2)


def test_each_parameter_of_a_layer_has_a_name_of_its_own():
    layer = nn.GRU(2, 2)
    found = cards(mg.draw(layer(np.ones((1, 1, 2)))[0], depth=3))
    assert set(layer.state_dict()) <= set(found)


def test_numbered_names_avoid_labels():
    assert "v2 = −v1" in cards(mg.draw(np.exp(-Value(1.0, "v1"))))


@pytest.mark.parametrize("suffix", [".svg", ".html"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: Value(1.0),
        lambda: Value([1, 2], " ", requires_grad=False),
        lambda: Value([1.0, 2.0]) > 1,
        lambda: Value(np.zeros((0, 3))).sum(axis=1).sum(),
        lambda: Value(np.ones((2, 2, 2), np.float32), "a\nb\x00\ud800") * np.float32(2),
        lambda: Value([np.inf, np.nan, 1e308], 7) * np.array(1.0),
        lambda: Value([Value(1.0), 2.0]).at[0].set(Value(3.0))[None, ..., ::-1],
    ],
)
def test_odd_values_draw_quietly(make, suffix, tmp_path, capfd):
    assert cards(mg.draw(make(), tmp_path / f"odd{suffix}"))
    assert capfd.readouterr() == ("", "")


def test_larger_gradients_are_darker():
    small, middle, large = (Value(1.0, name) for name in ("small", "middle", "large"))
    y = 1e-4 * small + middle + 1e4 * large
    y.backward()
    fills = {
        texts(node)[0]: [shape.get("fill") for shape in node.findall(".//{*}polygon")][-1]
        for node in parts(mg.draw(y), "node")
    }
    assert (fills["small"], fills["middle"], fills["large"]) == HEAT[::2]


@np.errstate(all="ignore")
def test_the_start_of_a_nan_is_marked():
    y = np.exp(np.log(Value(-1.0, "x") * 2)) + 1
    y.backward()
    assert alarms(mg.draw(y)) == {"v2 = log(v1)": "NaN began here"}

    y = Value(-2.0, "b") ** (Value(1.0, "q") * 3)
    y.backward()
    assert alarms(mg.draw(y)) == {"v1 = q × 3": "NaN gradient began here"}

    y = np.sqrt(Value(-1.0))
    for _ in range(200):
        y = np.sin(y)
    assert list(alarms(mg.draw(y)).values()) == ["NaN began inside, at sqrt"]

    y = sum([Value(1.0)] * 200, Value(np.inf) * 0)
    assert list(alarms(mg.draw(y)).values()) == ["NaN began inside, at multiply"]


@pytest.mark.parametrize("label", LABELS)
def test_labels_show_as_typed(label):
    found = cards(mg.draw(np.exp(Value(1.0, label))))
    assert list(found) == [label, f"result = exp({label})"]

    holder = nn.Module()
    holder.parts = {label: nn.Layer(20, 1)}
    assert f"parts.{label}" in cards(mg.draw(holder))


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_labels_show_as_typed_in_a_pdf(tmp_path):
    mg.draw(np.stack([Value(1.0, label) for label in LABELS]), tmp_path / "labels.pdf")
    text = subprocess.check_output(["pdftotext", "-enc", "UTF-8", tmp_path / "labels.pdf", "-"])
    assert set(LABELS) <= set(text.decode().splitlines())


def test_a_long_label_is_shortened():
    assert list(cards(mg.draw(Value(1.0, "x" * 20_000)))) == ["x" * 59 + "…"]


def test_parameters_and_groups_are_named_by_the_model():
    model, loss = xor_loss()
    picture = mg.draw(loss, depth=2)
    assert {name for name, _ in model.named_parameters()} <= set(cards(picture))
    groups = [" ".join(texts(cluster)) for cluster in parts(picture, "cluster")]
    assert groups == ["MLP", "layers.0: Layer", "layers.1: Layer"]


def test_separate_models_keep_their_parameters_apart():
    first, second = nn.Layer(2, 2), nn.Layer(2, 1)
    assert {"Layer1.weight", "Layer2.weight"} <= set(cards(mg.draw(second(first([1, 2])), depth=1)))


def test_depth_folds_modules():
    _, loss = xor_loss()
    found = cards(mg.draw(loss, depth=1))
    assert found["v1 = layers.0(in1)"][0] == "Layer, 6 parameters"
    assert "v2 = layers.1(v1)" in found and "layers.0.weight" not in found
    assert cards(mg.draw(loss, depth=0))["v1 = MLP(in1)"][0] == "MLP, 9 parameters"


def test_each_call_of_a_module_folds_by_itself():
    layer = nn.Layer(2, 2)
    found = cards(mg.draw(layer(np.sin(layer([1, 2]))), depth=0))
    assert set(found) == {"in1", "weight", "bias", "v1 = Layer(in1)", "v2 = sin(v1)"} | {
        "result = Layer(v2)"
    }


@pytest.mark.parametrize("samples", [1, 3])
def test_a_scalar_network_folds_into_its_neurons(samples):
    layers = [[[Value(0.5) for _ in range(6)] for _ in range(width)] for width in (6, 6, 1)]
    total = 0
    for _ in range(samples):
        h = [1.0] * 6
        for layer in layers:
            h = [np.tanh(sum(w * x for w, x in zip(unit, h))) for unit in layer]
        total = total + h[0]
    picture = mg.draw(total)
    found = cards(picture)
    neurons = [rest for title, rest in found.items() if "tanh" in title]
    assert len(neurons) == 13 * samples and "Sums and products are folded" in caption(picture)
    assert neurons[0] == ["6 parameters, " * (samples == 1) + "13 operations", "data", "0.9951"]
    assert ("78 nodes left out" in found) == (samples > 1)


@pytest.mark.parametrize(
    "formula",
    [
        "a − (a − a × a)",
        "a − a − a × a + 1",
        "(a + 1) × (a − 2)",
        "1 / (a × a × a)",
        "(a × a + 1) ** 3",
        "−(a + a × 2)",
        "exp(a + a × a)",
    ],
)
def test_folded_formulas_keep_their_brackets(formula):
    code = formula.replace("−", "-").replace("×", "*")
    y = eval(code, {"a": Value(3.0, "a"), "exp": np.exp})
    (title,) = set(cards(mg.draw(y, max_nodes=3))) - {"a"}
    assert title.replace("…", "a − a") == f"result = {formula}"


def test_a_labelled_sum_keeps_its_card():
    x = Value(1.0, "x")
    half = sum([x] * 100)
    half.label = "half"
    titles = list(cards(mg.draw(sum([x] * 100, half))))
    assert titles == ["x", "half = … + x + x + x", "result = … + x + x + x"]


def test_too_many_nodes_fold_modules_first():
    picture = mg.draw(nn.MLP(2, [2] * 40)([1, 2]), depth=2)
    assert len(cards(picture)) == 41
    assert "folded to depth 1" in caption(picture)


@pytest.mark.parametrize("max_nodes", [3, 20, 150])
def test_what_is_left_out_is_counted(max_nodes):
    x = y = Value(1.0, "x")
    for _ in range(50_000):
        y = np.maximum(y, x)
    picture = mg.draw(y, max_nodes=max_nodes)
    found = cards(picture)
    left_out = 50_001 - (len(found) - 1)
    assert len(found) <= max_nodes and "x" in found
    assert found[f"{left_out:,} nodes left out"][0] == f"{left_out:,} × maximum"
    assert f"Left out: {left_out:,} of 50,001" in caption(picture)


def test_wide_and_dense_graphs_are_cut_too():
    assert len(cards(mg.draw(np.stack([Value(1.0) for _ in range(2000)])))) <= 150
    values = [Value(1.0)]
    for _ in range(70):
        values.append(np.stack(values).mean())
    assert "Left out" in caption(mg.draw(values[-1], max_nodes=220))


def test_the_same_graph_gives_the_same_text():
    model, loss = xor_loss()
    before = mg.draw(loss).source
    assert model.layers[0].weight.grad.any()  # handing out a gradient changes how it is stored
    assert mg.draw(loss).source == before == mg.draw(xor_loss()[1]).source


@pytest.mark.parametrize("suffix", [".svg", ".html"])
def test_drawing_changes_no_gradient(suffix, tmp_path):
    x = Value([1.0, 2.0])
    h = x * x
    x.grad = 5
    mg.draw(h.sum(), tmp_path / f"graph{suffix}")
    assert (x.grad.tolist(), h.grad.tolist()) == ([5, 5], [0, 0])


def test_every_format_is_written_quietly_without_dot(tmp_path):
    script = """
import minigrad as mg
for suffix in ["svg", "PNG", "pdf", "dot", "html"]:
    picture = mg.draw(mg.Value(1.0, "θ") * 2, f"graph.{suffix}")
picture.render("rendered", format="svg")
picture.copy().render(outfile="named.png")
"""
    run = subprocess.run(
        [sys.executable, "-W", "error", "-c", script],
        cwd=tmp_path,
        env={**os.environ, "PATH": ""},
        capture_output=True,
    )
    assert (run.returncode, run.stdout, run.stderr) == (0, b"", b"")
    starts = {"graph.svg": b"<?xml", "graph.PNG": b"\x89PNG", "graph.pdf": b"%PDF"}
    starts |= {"graph.dot": b"digraph", "graph.html": b"<!doctype html>"}
    starts |= {"rendered.svg": b"<?xml", "named.png": b"\x89PNG"}
    for name, start in starts.items():
        assert (tmp_path / name).read_bytes().startswith(start)


def test_the_first_picture_loses_nobody_elses_messages(monkeypatch, capfd):
    draw = pygraphviz.AGraph.draw

    def noisy(*args, **kwargs):
        monkeypatch.undo()
        os.write(2, b"Fontconfig warning: unknown element\nfrom another thread\n")
        return draw(*args, **kwargs)

    monkeypatch.setattr(pygraphviz.AGraph, "draw", noisy)
    _load_fonts.cache_clear()
    mg.draw(Value(1.0)).pipe("svg")
    assert capfd.readouterr().err == "from another thread\n"


def test_a_process_without_stderr_draws(monkeypatch):
    monkeypatch.setattr(sys, "__stderr__", None)
    monkeypatch.setattr(os, "dup", lambda _: os.fstat(-1))
    _load_fonts.cache_clear()
    assert b"<svg" in mg.draw(Value(1.0)).pipe("svg")


def test_the_result_is_a_digraph_that_a_notebook_shows():
    picture = mg.draw(Value(1.0, "θ"))
    assert isinstance(picture, graphviz.Digraph)
    assert ">θ<" in picture._repr_mimebundle_()["image/svg+xml"]


def test_threads_draw_at_once():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: list(cards(mg.draw(Value(1.0, f"x{i}")))), range(20)))
    assert found == [[f"x{i}"] for i in range(20)]


@pytest.mark.parametrize(
    ("thing", "name", "options", "error", "message"),
    [
        (Value(1.0), "graph.jpg", {}, ValueError, r"end in \.svg, \.png"),
        (Value(1.0), "graph", {}, ValueError, r"end in \.svg, \.png"),
        (Value(1.0), "missing/graph.svg", {}, FileNotFoundError, "create the folder"),
        (Value(1.0), "graph.svg", {"depth": -1}, ValueError, "depth"),
        (Value(1.0), "graph.svg", {"max_nodes": 1.5}, TypeError, "max_nodes"),
        (np.ones(2), "graph.svg", {}, TypeError, "not ndarray"),
        (nn.Layer(1, 1), "steps.html", {}, ValueError, r"model\(x\)"),
    ],
)
def test_bad_calls_say_why_and_write_nothing(thing, name, options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        mg.draw(thing, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_a_small_network_shows_each_weight():
    layer = nn.Layer(2, 2)
    layer.weight.data, layer.bias.data = [[1, -2], [4, 0.5]], [-3, 0.25]
    lines = {
        edge.find("{*}title").text: edge.find(".//{*}path").attrib
        for edge in parts(mg.draw(layer), "edge")
    }
    weights = {
        f"n0_{i}->n1_{j}": w for (i, j), w in np.ndenumerate([[1, -2], [4, 0.5], [-3, 0.25]])
    }
    negative = {name for name, line in lines.items() if "stroke-dasharray" in line}
    assert negative == {name for name, weight in weights.items() if weight < 0}
    by_width = sorted(lines, key=lambda name: float(lines[name].get("stroke-width", 1)))
    assert by_width == sorted(weights, key=lambda name: abs(weights[name]))
    assert {"1", "−2", "4", "0.5", "−3", "0.25"} <= set(cards(mg.draw(layer)))


def test_a_large_network_shows_its_layers():
    picture = mg.draw(nn.Sequential(nn.Layer(784, 128), mg.relu, nn.Layer(128, 10, bias=False)))
    found = cards(picture)
    assert found["layers.0"][1:] == ["weight", "(784, 128)", "bias", "(128,)", "100,480 parameters"]
    assert list(found) == ["layers.0", "relu", "layers.2"]
    assert len(parts(picture, "edge")) == 2
    assert texts(parts(picture, "cluster")[0]) == ["Sequential, 101,760 parameters"]


def test_no_arrows_are_guessed_for_a_forward_of_ones_own():
    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    model = Residual(nn.Layer(2, 2), nn.Layer(2, 2))
    model.gain = Value(1.0)
    picture = mg.draw(model)
    assert not parts(picture, "edge")
    assert {"layers.0", "layers.1", "own parameters"} <= set(cards(picture))
    model.layers[0].owner = model
    assert "layers.0" in cards(mg.draw(model))


def test_a_model_of_many_layers_is_cut():
    found = cards(mg.draw(nn.MLP(20, [20] * 300)))
    (gap,) = [title for title in found if "left out" in title]
    assert int(re.match(r"\d+", gap)[0]) + len(found) - 1 == 300


def test_an_example_shows_how_the_parts_connect():
    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    model = Residual(nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm(2)).freeze()
    found = cards(mg.draw(model, example=np.ones((3, 2, 5, 5))))
    lines = ["input", "v1 = layers.0(input)", "v2 = layers.1(v1)", "result = input + v2"]
    assert set(found) == set(lines) and model.training
    assert all(rest[-1] == "(3, 2, 5, 5)" for rest in found.values())


def test_a_scan_is_one_box_and_results_may_be_a_tree():
    w = Value(0.5, "w")
    h, ys = mg.scan(lambda h, _: (np.tanh(h * w),) * 2, Value(1.0, "h"), length=300)
    found = cards(mg.draw({"<last>": -h, "total": ys.sum()}))
    (body,) = [
        [" ".join(t.split()) for t in rest] for title, rest in found.items() if "scan" in title
    ]
    assert body[:3] == ["300 steps, ending with", "t1 = carry × w", "t2 = tanh(t1)"]
    assert len(found) == 5 and any(title.startswith("<last> = −") for title in found)
    assert "result[1] = −w" in cards(mg.draw((w * 2, -w)))


def test_a_label_that_repeats_its_formula_shows_once():
    y = Value(2.0, "a") * Value(3.0, "b")
    for y.label, title in [("a*b", "a*b"), ("a+b", "a+b = a × b")]:
        assert title in cards(mg.draw(y))


def test_long_arrows_get_less_of_the_layouts_effort():
    x = Value(0.99, "x")
    picture = mg.draw(math.prod([x] * 145))
    assert picture.graph_attr["splines"] == "line" and len(parts(picture, "edge")) == 289
    assert "splines" not in mg.draw(x * x).graph_attr


def test_what_transforms_leave_in_a_graph(tmp_path):
    w = Value(np.ones(600), "w")
    y = mg.value_and_grad(lambda x: np.tanh(x * 2 + w).sum())(np.ones(600))[0]
    picture = mg.draw(y, tmp_path / "steps.html")
    assert "not kept" in picture.source and not re.search("NaN|alias", picture.source)
    values, _ = np.linalg.eigh(Value(np.diag([1.0, 2.0]), "A"))
    found = cards(mg.draw(mg.vmap(np.sin)(values), tmp_path / "steps.html"))
    assert list(found) == ["A", "v1 = eigh(A)", "v2 = v1[0]", "result = sin(v2)"]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.chdir(tmp_path)
    picture = mg.draw(mg.Value(1.0) * 2, "~/a.svg")
    picture.render("~/b", format="svg")
    picture.render(outfile="~/c.svg")
    picture.render("d", directory="~", format="svg")
    assert sorted(path.stem for path in home.glob("*.svg")) == [*"abcd"]
    assert list(tmp_path.iterdir()) == [home]


def test_running_an_example_changes_no_state():
    class Counting(nn.Module):
        def __init__(self):
            self.calls, self.seen, self.last = (mg.State(x) for x in (0, [0.0, 0.0], [0.0, 0.0]))

        def forward(self, x):
            self.calls.data += 1
            self.seen.data += 1
            self.last.data[0] = 5
            return x + self.seen + self.last

    model = Counting()
    held = model.last.data
    mg.draw(model, example=np.ones((1, 2)))
    assert not any(array.any() for array in model.state_dict().values())
    assert model.last.data is held and not held.any()
