import copy
import inspect
import math
import threading
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import minigrad as mg
from minigrad import Value, nn

random = np.random.default_rng(0)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def is_plain(x):
    return isinstance(x, np.ndarray | np.floating)


@pytest.mark.parametrize("n", [2, 9, 400])
def test_rosenbrock(n):
    x, v = random.normal(size=(2, n))
    value, gradient = mg.value_and_grad(rosenbrock)(x)
    assert is_plain(value) and is_plain(gradient)
    assert_allclose(value, optimize.rosen(x))
    assert_allclose(gradient, optimize.rosen_der(x))
    assert_allclose(mg.hessian(rosenbrock)(x), optimize.rosen_hess(x))
    assert_allclose(mg.jvp(mg.grad(rosenbrock), (x,), (v,))[1], optimize.rosen_hess_prod(x, v))


def test_any_order():
    f = np.sin
    for order in range(1, 7):
        f = mg.grad(f)
        assert f(1) == pytest.approx(math.sin(1 + order * math.pi / 2))


def test_nested_derivatives_are_kept_apart():
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(x))(1.0) == 1
    assert mg.grad(lambda x: x * mg.grad(lambda y: x * y)(x))(3.0) == 6
    assert mg.grad(lambda x: mg.jvp(lambda y: x * y * y, (x,), (x,))[1])(2.0) == 24
    assert mg.grad(lambda x, y: x * y**2, (0, 1))(*[np.float64(3)] * 2) == (9, 18)


def test_trees_and_argnums():
    Pair = namedtuple("Pair", "a b")

    def f(scale, p, *, shift):
        return scale * (p["w"] * p.pop("pair").b[0]).sum() + shift

    p = {"w": np.array([1, 2]), "pair": Pair(5.0, [3.0]), "nothing": None}
    by_tree, by_scale = mg.grad(f, (-1, 0))(2.0, p, shift=1)
    assert by_scale == 9 and by_tree["pair"] == Pair(0, [6]) and by_tree["nothing"] is None
    assert_array_equal(by_tree["w"], [6, 6])


def test_jacobian_of_trees():
    def f(p):
        return {"outer": np.outer(p[0], p[1]), "sum": p[1].sum()}

    a, b = np.arange(3.0, dtype=np.float32), np.array([5.0, 7.0])
    blocks = mg.jacobian(f)([a, b])
    assert blocks["outer"][0].dtype == np.float32
    assert_array_equal(blocks["outer"][0], np.einsum("ik,j", np.eye(3), b))
    assert_array_equal(blocks["outer"][1], np.einsum("i,jk", a, np.eye(2)))
    assert_array_equal(np.concatenate(blocks["sum"]), [0, 0, 0, 1, 1])
    assert mg.hessian(lambda x, y: x * x * y, (0, 1))(2.0, 3.0) == ((6, 4), (4, 0))


@pytest.mark.parametrize("rows", [0, 1, 3, 30, 20_000])
@pytest.mark.parametrize("columns", [0, 1, 4, 28])
def test_jacobian_of_every_shape(rows, columns):
    a, x = random.normal(size=(rows, columns)), random.normal(size=columns)
    assert_allclose(mg.jacobian(lambda x: np.sin(a @ x))(x), np.cos(a @ x)[:, None] * a)


def test_jacobian_takes_the_shorter_way():
    calls = []
    double = mg.primitive(lambda g, out, x: calls.append(1) or 2 * g)(lambda x: 2 * x)
    t = np.arange(500.0)
    assert_array_equal(mg.jacobian(lambda p: double(p * t))(1.0), 2 * t)
    assert_array_equal(mg.jacobian(lambda x: double(x)[:2])(t), 2 * np.eye(2, 500))
    assert len(calls) == 3


@pytest.mark.parametrize("read", [float, lambda g: np.asarray(g, float)])
def test_a_rule_for_plain_numbers_still_gives_a_jacobian(read):
    square = mg.primitive(lambda g, out, x: read(g) * 2 * x)(lambda x: x * x)
    t = np.arange(20.0)
    assert_array_equal(mg.jacobian(lambda p: square(p) * t)(3.0), 6 * t)
    with pytest.raises(TypeError):
        mg.jvp(square, (3.0,), (1.0,))


def test_a_rule_may_call_scipy_on_its_arguments():
    kelvin = mg.primitive(lambda g, out, x: g * special.berp(x))(special.ber)
    x = np.arange(1.0, 20)
    assert_allclose(mg.jvp(kelvin, (x,), (x,))[1], x * special.berp(x))
    with pytest.raises(TypeError, match=r"berp.*mg\.primitive"):
        mg.grad(mg.grad(kelvin))(2.0)


def test_vjp_and_jvp():
    def f(x, y):
        return {"product": x * y, "sum": x.sum()}

    x = np.array([1.0, 2.0])
    out, pull_back = mg.vjp(f, x, 3.0)
    x[:] = out["product"][:] = 0  # the pull-back keeps the numbers that it saw
    for _ in range(2):
        dx, dy = pull_back({"sum": 100, "product": [1, 10]})
        assert dx.tolist() == [103, 130] and dy == 21
    _, tangent = mg.jvp(f, (np.array([1.0, 2.0]), 3.0), ([1, 0], 1))
    assert tangent["product"].tolist() == [4, 2] and tangent["sum"] == 1


def test_aux():
    def f(x):
        return x**3, {"twice": 2 * x, "note": "text"}

    aux = {"twice": 4, "note": "text"}
    assert mg.grad(f, has_aux=True)(2.0) == mg.hessian(f, has_aux=True)(2.0) == (12, aux)
    assert mg.value_and_grad(f, has_aux=True)(2.0) == ((8, aux), 12)
    assert mg.jvp(f, (2.0,), (1.0,), has_aux=True) == (8, 12, aux)
    assert is_plain(mg.vjp(f, 2.0, has_aux=True)[2]["twice"])


def test_results_are_the_callers_own():
    x, seed = np.zeros(5000), np.ones(5000)
    a, b = mg.grad(lambda a, b: (a + b).sum(), (0, 1))(x, x)
    out, pull_back = mg.vjp(lambda x: x, x)
    for result in (a, out, *pull_back(seed), *mg.jvp(lambda x: x, (x,), (seed,))):
        result += 7
    assert np.all(b == 1) and np.all(seed == 1) and not x.any()


def test_constant_functions():
    x = np.ones(9, np.float32)
    assert_array_equal(mg.grad(lambda x: 3)(x), 0 * x, strict=True)
    assert_array_equal(mg.hessian(np.sum)(x), np.zeros((9, 9), np.float32), strict=True)
    assert_array_equal(mg.jacobian(lambda x: np.ones(30))(x), np.zeros((30, 9)))
    assert mg.jvp(lambda x: x > 0, (1.0,), (1.0,)) == (True, 0)


TRANSFORMS = {
    "grad": lambda f, x: mg.grad(lambda x: f(x).sum())(x),
    "vjp": lambda f, x: mg.vjp(f, x)[1](np.ones(x.shape))[0],
    "jvp": lambda f, x: mg.jvp(f, (x,), (np.ones(x.shape),))[1],
    "rows": lambda f, x: mg.jacobian(f)(x).sum(0),
    "columns": lambda f, x: mg.jacobian(lambda x: np.tile(f(x), 4))(x).sum(0) / 4,
    "hessian": lambda f, x: mg.hessian(lambda x: (f(x) * x).sum() / 3)(x).sum(0),
}


@pytest.mark.parametrize("n", [2, 12])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_loss_may_hold_a_derivative(name, n):
    w, x = Value(np.arange(n)), np.linspace(1, 2, n)
    slope = TRANSFORMS[name](lambda x: w * x * x, x)
    assert not w.grad.any()
    (slope**2).sum().backward()
    assert_allclose(w.grad, 8 * w.data * x * x)

    argument = Value(x)
    TRANSFORMS[name](lambda x: 3 * x * x, argument).sum().backward()
    assert_allclose(argument.grad, 6)
    with mg.no_grad():
        plain = TRANSFORMS[name](lambda x: w * x * x, argument)
    assert is_plain(plain)
    assert_allclose(plain, 2 * w.data * x)


@pytest.mark.parametrize("n", [2, 12])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_with_jit(name, n):
    pytest.importorskip("llvmlite")
    w = Value(np.ones(n))

    @mg.jit
    def step(x):
        w.grad = 0
        (TRANSFORMS[name](lambda x: w * x * x, x) ** 2).sum().backward()

    outside = mg.jit(lambda x: TRANSFORMS[name](np.square, x))
    inside = mg.jit(lambda x: x * x)
    for x in random.normal(size=(4, n)):
        assert_allclose(outside(x), 2 * x)
        assert_allclose(TRANSFORMS[name](inside, x), 2 * x)
        w.data = x + 1
        step(x)
        assert_allclose(w.grad, 8 * w.data * x * x)


def test_values_made_inside_do_not_count_as_outside():
    assert is_plain(mg.grad(lambda x: x * Value(2.0))(1.0))
    assert isinstance(mg.grad(lambda x: 1.0)(Value(2.0)), Value)


def test_a_weight_that_changes_after_the_call():
    w = Value(3.0)
    _, pull_back = mg.vjp(lambda x: x * w * w, 1.0)
    w.data = 10.0
    (slope,) = pull_back(1.0)
    slope.backward()
    assert (slope.item(), w.grad) == (9, 6)


def test_a_copy_does_not_cut_the_graph():
    with pytest.raises(TypeError, match="deepcopy"):
        mg.grad(lambda x: copy.deepcopy(x))(1.0)


def test_a_long_loop():
    assert_array_equal(mg.grad(lambda x: sum(x[i] for i in range(5000)))(np.ones(5000)), 1)


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda: mg.grad(np.sin)(np.ones(2)), r"shape \(2,\).*jacobian"),
        (lambda: mg.grad(lambda x: (x, x))(1.0), "tuple.*has_aux"),
        (lambda: mg.grad(lambda x: None)(1.0), "returned None"),
        (lambda: mg.grad(np.sin, has_aux=True)(1.0), r"\(result, aux\)"),
        (lambda: mg.grad(np.sin, 1)(1.0), "argnums=1"),
        (lambda: mg.grad(np.add, (0, -2))(1.0, 2.0), "distinct"),
        (lambda: mg.grad(np.sin)("1"), "text"),
        (lambda: mg.grad(np.sin)(1j), "complex"),
        (lambda: mg.grad(Value(1.0)), "function"),
        (lambda: mg.jvp(np.sin, np.ones(1), np.ones(1)), "tuples"),
        (lambda: mg.jvp(np.sin, (np.ones(2),), (1.0,)), r"shape \(2,\)"),
        (lambda: mg.vjp(lambda x: {"a": x}, 1.0)[1]({"b": 1}), "keys"),
        (lambda: mg.gradcheck(np.sin, "1"), "numbers"),
        (lambda: mg.flatten(nn.Layer(2, 1))[1](np.ones(2), np.ones(2)), r"shape \(3,\)"),
    ],
)
def test_mistakes_are_named(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()


def test_gradcheck_says_where():
    slopes = np.array([[2, 2], [3, 2]])
    double = mg.primitive(lambda g, out, x: g * slopes)(lambda x: 2 * x)
    with pytest.raises(AssertionError, match=r"order 1 by args\[1\]\['w'\]\[1, 0\] is 3, .* 2\."):
        mg.gradcheck(lambda k, p: k * double(p["w"]).sum(), 1, {"w": np.ones((2, 2))})


def test_gradcheck_finds_one_wrong_element_among_many():
    slopes = np.where(np.arange(1000) == 777, 3, 2)
    double = mg.primitive(lambda g, out, x: g * slopes)(lambda x: 2 * x)
    with pytest.raises(AssertionError):
        mg.gradcheck(double, np.ones(1000))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_gradcheck_at_any_scale(scale):
    mg.gradcheck(lambda x: scale * np.exp(x), 1)
    mg.gradcheck(np.log, scale)
    wrong = mg.primitive(lambda g, out, x: 1.01 * g * out)(np.exp)
    with pytest.raises(AssertionError):
        mg.gradcheck(lambda x: scale * wrong(x), 1.0, order=1)
    wrong_log = mg.primitive(lambda g, out, x: 1.01 * g / x)(np.log)
    with pytest.raises(AssertionError):
        mg.gradcheck(wrong_log, scale, order=1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradcheck_of_a_model(dtype):
    model = nn.MLP(3, [4, 2], dtype=dtype)
    x = random.normal(size=(2, 3))
    mg.gradcheck(lambda x, y: mg.losses.cross_entropy(model(x), y), x, np.array([0, 1]))
    assert not any(p.grad.any() for p in model.parameters())


def here():
    return f"test_transforms.py:{inspect.currentframe().f_back.f_lineno}"


def test_detect_nan_forward():
    with pytest.raises(FloatingPointError) as caught, mg.detect_nan():
        _ = (line := here()), np.log(Value([1.0, -1.0]))
    assert "log made NaN" in str(caught.value) and line in str(caught.value)
    with pytest.raises(FloatingPointError, match="exp made inf"), mg.detect_nan():
        np.exp(Value(1000.0))
    with pytest.raises(FloatingPointError, match="add was given NaN"), mg.detect_nan():
        Value(1.0) + np.nan


@pytest.mark.parametrize("run", [lambda f: f(Value(0.0)).backward(), lambda f: mg.hessian(f)(0.0)])
def test_detect_nan_backward_names_the_forward_line(run):
    lines = []
    with pytest.raises(FloatingPointError, match="gradient of sqrt") as caught, mg.detect_nan():
        run(lambda x: lines.append(here()) or np.sqrt(x))
    assert lines[0] in str(caught.value)


def test_detect_nan_lets_masks_and_unused_branches_pass():
    with mg.detect_nan():
        x = Value([-np.inf, 0.0])
        mg.logsumexp(x + 1).backward()
        assert mg.hessian(lambda x: np.sqrt(x)[1] + np.std(0 * x))(np.array([0, 1]))[1, 1] == -0.25
    with np.errstate(invalid="ignore"):
        assert np.isnan(np.log(Value(-1.0)).item())


def test_flatten():
    model, x = nn.MLP(2, [3, 1]), random.normal(size=(5, 2))
    vector, call = mg.flatten(model)
    held = model.parameters()[0].data
    assert_array_equal(call(vector, x), model(x).data, strict=True)
    gradient = mg.grad(lambda v: call(v, x).sum())(2 * vector)
    mg.gradcheck(call, vector, x)
    assert_array_equal(mg.flatten(model)[0], vector)
    assert not any(p.grad.any() for p in model.parameters())

    held *= 2  # still the parameter's own memory
    for p in model.parameters()[1:]:
        p.data = 2 * p.data
    model(x).sum().backward()
    assert_allclose(gradient, np.concatenate([p.grad.ravel() for p in model.parameters()]))


class Tied(nn.Module):
    def __init__(self):
        self.w = Value(np.float32(3))
        self.again = [self.w]
        self.hidden = lambda x: self.w * x

    def forward(self, x):
        return self.hidden(x) * self.again[0], self.w


def test_flatten_reaches_a_parameter_by_every_route():
    model = Tied()
    vector, call = mg.flatten(model)
    assert vector.tolist() == [3]
    assert [j.tolist() for j in mg.jacobian(call)(np.array([5.0]), 2.0)] == [[20], [1]]
    with pytest.raises(TypeError):
        call(np.array([5.0]), "text")
    assert model.w.item() == 3 and model.w.requires_grad


def test_flatten_from_several_threads():
    _, call = mg.flatten(Tied())
    wrong = []

    def work(w):
        wrong.extend(w for _ in range(300) if call([w], 1.0)[0] != w * w)

    threads = [threading.Thread(target=work, args=(w,)) for w in (1.0, 2.0, 4.0)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_flatten_compiles():
    pytest.importorskip("llvmlite")
    model, x = nn.MLP(2, [3, 1]), random.normal(size=(5, 2))
    vector, call = mg.flatten(model)
    gradient = mg.grad(lambda v: call(v, x).sum())
    compiled = mg.jit(gradient)
    for scale in (1, 2, 3, 4):
        assert_allclose(compiled(scale * vector), gradient(scale * vector))
    assert_array_equal(mg.flatten(model)[0], vector)
