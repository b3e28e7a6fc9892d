"""The step-by-step page, driven in headless Chromium."""

import shutil

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, losses, nn

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), ""
)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")

# The panel's lines. A sign is a string, and a term is [role, name, rows].
READ_LINES = """() => [...document.querySelectorAll(".line")].map((line) =>
  [...line.children].map((item) => item.dataset.role ? [
    item.dataset.role,
    item.querySelector(".name").textContent,
    [...item.querySelectorAll("tr")].map((row) => [...row.children].map((c) => c.textContent)),
  ] : item.textContent))"""


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, since opening it takes longer than most of them."""
    page = browser.new_page(offline=True, reduced_motion="reduce", has_touch=True)
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    return page, errors, requests


@pytest.fixture
def visit(tab, tmp_path):
    """Opens a value's page offline. Then checks that it loaded nothing else and never failed."""
    page, errors, requests = tab
    errors.clear()
    requests.clear()

    def visit(value, screen=(1280, 720), **options):
        mg.draw(value, tmp_path / "steps.html", **options)
        page.set_viewport_size(dict(zip(["width", "height"], screen)))
        page.goto((tmp_path / "steps.html").as_uri())
        return page

    yield visit
    assert not errors and len(requests) == 1


def matrix(rows):
    return np.array([[float(text.replace("−", "-")) for text in row] for row in rows])


def close(shown, exact):
    return np.allclose(np.ravel(shown), np.ravel(exact), rtol=3e-3, atol=3e-3)


def at_each_step(page, read):
    """What a function in JavaScript gives after each click on Next, all in one trip."""
    return page.evaluate(f"""() => steps.slice(at + 1).map(() => {{
      document.querySelector("#next").click();
      return ({read})();
    }})""")


def backward_lines(page):
    read = f"() => document.body.matches('.backward') ? ({READ_LINES})() : []"
    return [line for lines in at_each_step(page, read) for line in lines if len(line) > 1]


def gradient_on(page, name):
    """The gradient that can be seen on a card."""
    card = page.locator(".node", has=page.get_by_text(name, exact=True))
    return [text.strip() for text in card.locator("[id$=grad] text:visible").all_text_contents()]


def scalars():
    a, b = Value(2.0, "a"), Value(-0.3, "b")
    return (a * b + a * a / 8).tanh() - b**3 / a, {"a": a, "b": b}


def network():
    mg.seed(0)
    model = nn.MLP(2, [2, 1], output="tanh")
    loss = losses.half_sse(model([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0])
    return loss, dict(model.named_parameters())


def mixture():
    x, m = Value([0.5, -1.0, 2.0], "x"), Value([[1.0, -2.0], [0.5, 0.3], [0.2, 0.9]], "m")
    picked = np.stack([x[[2, 0, 2]].max(), x[1], x @ x])
    spread = np.broadcast_to(x, (2, 3)).at[0].set(x[0]).sum()
    scores = mg.relu(picked @ m) * mg.softmax(m.T @ x)
    return np.where([True, False], scores, m.sum(axis=0)).mean() + spread, {"x": x, "m": m}


@pytest.mark.parametrize("make", [scalars, network, mixture])
def test_the_numbers_are_those_of_the_backward_pass(make, visit):
    loss, leaves = make()
    page = visit(loss)
    loss.backward()

    added = dict.fromkeys(leaves, 0)
    equations = [line for line in backward_lines(page) if line[0][0] != "share"]
    for first, sign, second, equals, (_, target, rows) in equations:
        assert {first[0], second[0]} == {"upstream", "local derivative"}
        left, right, share = matrix(first[2]), matrix(second[2]), matrix(rows)
        product = left @ right if sign == "@" else left * right
        assert close(product.sum(axis=0) if equals == "summed =" else product, share)
        if (name := target.removeprefix("to ")) in leaves:
            added[name] += share
    final = {name.split()[0]: matrix(rows) for ((_, name, rows),) in page.evaluate(READ_LINES)}
    for name, leaf in leaves.items():
        assert close(added[name], leaf.grad)
        assert np.allclose(final[f"∂result/∂{name}"], leaf.grad, rtol=5e-4, atol=1e-12)
        assert np.allclose(matrix([gradient_on(page, name)]), np.ravel(leaf.grad), rtol=5e-3)


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: np.sum(np.linalg.norm(x - x.data) ** 2 + 3 * x), 3),  # rerouted
        (lambda x: np.sum(np.abs(x * x)), [0, 4]),  # rerouted
        (lambda x: np.sum(np.exp(np.log(x))), [np.nan, 1]),  # undefined_slope
        (lambda x: np.sum(mg.checkpoint(lambda a: a**3)(x) + x), [1, 13]),
    ],
)
@np.errstate(all="ignore")
def test_nodes_that_only_carry_derivatives_are_unseen_and_lose_nothing(f, slope, visit):
    page = visit(f(Value([0.0, 2.0], "x")))
    lines = [line for step in at_each_step(page, READ_LINES) for line in step]
    terms = [term for line in lines for term in line if term[:2] == ["added", "to x"]]
    ((final,),) = page.evaluate(READ_LINES)
    for found in (sum(matrix(rows) for *_, rows in terms), matrix(final[2])):
        assert np.allclose(found, slope, equal_nan=True)
    assert "rerouted" not in page.content() and "undefined_slope" not in page.content()


def test_a_layer_shows_its_matrices_and_not_a_jacobian(visit):
    lines = backward_lines(visit(nn.Layer(3, 4)(Value(np.ones((5, 3)), "x")).sum()))
    local = [term[1] for line in lines for term in line if term[0] == "local derivative"]
    assert {name.partition(": ")[2] for name in local} == {"", "xᵀ", "weightᵀ"}


def test_folded_boxes_pass_on_the_right_gradient(visit):
    x, model = Value([0.5, -1.0], "x"), nn.MLP(2, [3, 1])
    loss = model(x).sum()
    loss.backward()
    lines = backward_lines(visit(loss, depth=0))
    sent = [term[2] for line in lines for term in line if term[:2] == ["added", "to x"]]
    assert len(sent) == 2 and all(close(matrix(rows), x.grad) for rows in sent)


def test_the_last_step_lists_parameters_inside_folded_boxes(visit):
    loss, leaves = network()
    page = visit(loss, depth=0)
    loss.backward()
    page.click("#last")
    final = {name.split()[0]: matrix(rows) for ((_, name, rows),) in page.evaluate(READ_LINES)}
    assert all(close(final[f"∂result/∂{name}"], leaf.grad) for name, leaf in leaves.items())


@pytest.mark.parametrize("wrap", [np.abs, lambda y: y])
def test_a_graph_that_is_cut_still_adds_up(wrap, visit):
    x = y = Value(1.0, "x")
    for _ in range(999):
        y = wrap(y + x)
    page = visit(y, max_nodes=16)
    assert backward_lines(page)[-1][-1][-1] == [["1000"]]


def test_an_array_result_starts_from_the_gradient_it_was_given(visit):
    y = Value([1.0, 2.0], "x") * 3
    y.backward([1, 10])
    page = visit(y)
    page.click("#last")
    assert gradient_on(page, "x") == ["3", "30"]


def test_buttons_and_keys_step_both_ways(visit):
    x = Value(3.0, "x")
    page = visit(x * 2 + x)
    seen = []
    for _ in range(6):
        page.click("#next")
        seen.append((page.text_content("#phase"), gradient_on(page, "x")))
    forward, backward = [("forward", [])] * 2, [("backward", g) for g in ([], ["1"], ["3"])]
    assert seen == [*forward, *backward, ("done", ["3"])]
    page.keyboard.press("ArrowLeft")
    page.click("#back")
    assert (page.text_content("#title"), gradient_on(page, "x")) == ("result = v1 + x", ["1"])
    page.keyboard.press("Home")
    assert page.is_disabled("#back") and not page.is_visible("#a_n2-data")


def neurons():
    rng, h = np.random.default_rng(0), [0.5, -1.0, 2.0]
    for width in [5, 5, 1]:
        h = [np.tanh(sum((Value(rng.normal()) * x for x in h), Value(0.1))) for _ in range(width)]
    return h[0]


def test_play_and_a_clicker(visit):
    page = visit(neurons())
    for key in ["PageDown", "PageDown", "PageUp"]:
        page.keyboard.press(key)
    assert page.input_value("#slider") == "1"
    for key in "sss ":
        page.keyboard.press(key)
    page.wait_for_function("at > 3")
    page.keyboard.press(" ")
    assert page.text_content("#play") == "Play"


def test_folded_weights_have_their_steps_and_gradients(visit):
    page = visit(neurons(), max_nodes=50)
    page.keyboard.press("End")
    assert page.locator(".line").count() == 56
    page.keyboard.press("PageUp")
    assert page.locator(".equation").count() >= 7 and "tanh" in page.text_content(".heading")


def test_a_folded_box_uses_a_projectors_width_and_scrolls_by_key(visit):
    page = visit(neurons(), (1920, 1080))
    for key in ["End", "PageUp", "ArrowDown"]:
        page.keyboard.press(key)
    assert max(h.bounding_box()["x"] for h in page.locator(".heading").all()) > 600
    assert page.evaluate("panel.scrollTop") > 0


def test_every_gradient_and_matrix_can_be_read(visit):
    weights = [Value(1.0) for _ in range(320)]
    matrix_ = Value(np.ones((2, 16)), "m")
    page = visit(sum(w * i for i, w in enumerate(weights)) + (matrix_ * np.arange(16)).sum())
    page.keyboard.press("End")
    page.get_by_text("Show 21 more").click()
    assert page.locator(".line td").all_text_contents()[:320] == [*map(str, range(320))]
    page.get_by_role("button", name="Open").click()
    assert page.locator("dialog td").all_text_contents() == [*map(str, range(16))] * 2


@pytest.mark.parametrize(("width", "height", "text"), [(1920, 1080, 18), (390, 844, 11)])
def test_a_step_is_legible_whatever_came_before(width, height, text, visit):
    page = visit(neurons(), (width, height))
    for key in ["0", "+", "End", "Home"]:
        page.keyboard.press(key)
        page.evaluate("document.querySelector('section').scrollTop = 99")
        page.keyboard.press("PageUp" if key == "End" else "PageDown")
        card = page.locator(".node.now").bounding_box()
        assert 0 <= card["x"] + card["width"] / 2 <= width and 0 < card["y"] < height
        assert page.evaluate("svg.getScreenCTM().a") * 11 >= text
        assert page.evaluate("document.querySelector('section').scrollTop") == 0


@pytest.mark.parametrize("screen", [(1920, 1080), (1366, 700), (390, 760)])
def test_a_card_and_its_input_are_in_the_middle(screen, visit):
    y = Value(0.5, "x")
    for _ in range(20):
        y = np.sin(y)
    read = """() => {
      const edge = document.querySelector(".edge.now");
      const middle = (...elements) => {
        const boxes = elements.map((element) => element.getBoundingClientRect());
        return [(boxes[0].left + boxes.at(-1).right) / 2, (boxes[0].top + boxes[0].bottom) / 2];
      };
      return edge && [middle(...edge.id.split("-").map(byId)), middle(svg)];
    }"""
    found = np.array([pair for pair in at_each_step(visit(y, screen), read) if pair])
    assert len(found) == 40 and np.allclose(found[:, 0], found[:, 1], atol=8)


def test_a_phone_shows_each_equation_whole(visit):
    loss = losses.mse(nn.MLP(2, [16, 1])(mg.random.normal((4, 2))), np.ones(4))
    read = """() => [...document.querySelectorAll(".equation")].map((line) =>
      [line.scrollWidth - line.clientWidth, parseFloat(getComputedStyle(line).fontSize)])"""
    hidden, text = np.array(
        [x for step in at_each_step(visit(loss, (390, 760)), read) for x in step]
    ).T
    assert hidden.max() <= 1 and text.min() >= 11


def test_fingers(visit):
    page = visit(Value(3.0) * 2)
    assert all(b.bounding_box()["height"] >= 44 for b in page.locator("nav button").all())
    before, screen = page.evaluate("camera.scale"), page.context.new_cdp_session(page)
    for kind, reach in [("touchStart", 40), ("touchMove", 80)]:
        points = [{"x": 300 + side * reach, "y": 200} for side in (-1, 1)]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_function(f"Math.abs(camera.scale / {before} - 2) < 0.01", timeout=5000)
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


@np.errstate(all="ignore")
def test_formulas_sums_and_zero_times_infinity(visit):
    x = Value(np.arctanh(0.5**0.5), "x")
    page = visit(np.where(True, np.tanh(x), np.sqrt(x - x.data)))
    text = "".join(at_each_step(page, "() => byId('lines').textContent"))
    assert "1 − 0.7071² = 0.5" in text and "0 × inf = 0" in text and "x is used 2 times" in text


def test_pan_and_zoom(visit):
    page = visit(Value(3.0) * 2)
    card = page.locator("#n0")
    page.click("#fit")
    start = card.bounding_box()
    page.mouse.move(300, 200)
    page.mouse.down()
    page.mouse.move(350, 230)
    page.mouse.up()
    moved = card.bounding_box()
    assert (moved["x"], moved["y"]) == pytest.approx((start["x"] + 50, start["y"] + 30), abs=1)
    page.mouse.wheel(0, -300)
    wider = f"document.querySelector('#n0').getBoundingClientRect().width > {1.5 * start['width']}"
    page.wait_for_function(wider, timeout=5000)
    page.click("#fit")
    assert card.bounding_box() == pytest.approx(start, abs=1)


@pytest.mark.parametrize("label", ["</script><b>", "<!--<script>", "</title><b>$css", "\\N &lt;"])
def test_labels_stay_text(label, visit):
    y = np.exp(Value(1.0, label))
    y.label = label
    page = visit(y)
    page.keyboard.press("ArrowRight")
    assert page.text_content("#title") == f"{label} = exp({label})"
    assert page.text_content("#n0 text") == label and page.title().endswith(label)
    assert page.locator("b").count() == 0


def test_the_page_works_in_a_notebooks_frame(browser, tmp_path):
    picture = mg.draw(np.exp(Value(1.0, '"&lt;')), tmp_path / "steps.html")
    page = browser.new_page(offline=True)
    page.set_content(picture._repr_mimebundle_()["text/html"] * 2)
    first, second = page.frames[1:]
    second.click("#next")
    assert second.text_content("#title") == 'result = exp("&lt;)'
    assert first.text_content("#phase") == "start"
    page.close()
