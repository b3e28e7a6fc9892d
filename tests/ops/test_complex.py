"""Complex numbers through each transform and the rest of the library, against PyTorch and NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value, losses, nn, optim

pytestmark = pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")


def normal(*shape, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imag


@pytest.fixture(params=["eager", "jit"])
def run(request):
    if request.param == "eager":
        return lambda f: f
    pytest.importorskip("llvmlite")
    return mg.jit


FUNCTIONS = {
    "arithmetic": lambda xp, z: (z * z.conj() + 2j * z.real - z.imag) / (z + 3) ** 3,
    "parts": lambda xp, z: xp.angle(z) * abs(z) + xp.exp(z),
    "fft": lambda xp, z: xp.fft.irfft(xp.fft.fft2(z) * xp.fft.rfft(z.real, 4)),
    "solve": lambda xp, z: xp.linalg.solve(z, z.conj().T) * xp.linalg.slogdet(z)[0],
    "svd": lambda xp, z: (found := xp.linalg.svd(z))[0] @ found[2],
    "eig": lambda xp, z: xp.exp(xp.linalg.eigvals(z.real - z.real.T * 2)).sum() * z,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_pytorchs(name, run):
    torch = pytest.importorskip("torch")
    f, z = FUNCTIONS[name], normal(3, 3)
    tensor = torch.tensor(z, requires_grad=True)
    out = f(torch, tensor)
    g = normal(*out.shape, seed=1) if out.is_complex() else normal(*out.shape, seed=1).real
    out.backward(torch.tensor(g))
    wanted, v = tensor.grad.resolve_conj().numpy(), Value(z)
    assert_allclose(run(lambda z, g: mg.vjp(lambda z: f(np, z), z)[1](g)[0])(z, g), wanted, 1e-9)
    run(lambda z: f(np, z))(v).backward(g)
    assert_allclose(v.grad, wanted, 1e-9)


def test_a_step_against_the_gradient_descends():
    z = Value(3 + 4j)
    (abs(z) ** 2).backward()
    assert z.grad == pytest.approx(6 + 8j)
    z.data -= 0.5 * z.grad
    assert abs(z.data) < 1e-15


def test_single_precision_stays(run):
    x = np.ones(3, np.float32)
    wave, slope = run(lambda x: mg.jvp(lambda x: np.fft.fft(np.exp(1j * x)), (x,), (x,)))(x)
    assert wave.dtype == slope.dtype == np.complex64
    assert mg.grad(lambda z: abs(z * 1j).sum())(wave).dtype == np.complex64


def test_the_squared_modulus_is_smooth_at_zero():
    assert_allclose(mg.hessian(lambda x: abs(x[0] + 1j * x[1]) ** 2)(np.zeros(2)), 2 * np.eye(2))


@pytest.mark.parametrize("shape", [(2, 7), (7, 2)], ids=["by rows", "by columns"])
def test_jacobians(shape, run):
    a, z = normal(*shape), normal(shape[1], seed=1)
    assert_allclose(run(mg.jacobian(lambda z: np.sin(a @ z)))(z), np.cos(a @ z)[:, None] * a)
    assert_allclose(run(mg.jacobian(lambda x: a @ x))(z.real), a)
    assert_allclose(run(mg.jacobian(lambda z: (a @ z).real))(z), a.conj())
    assert_allclose(run(mg.hessian(lambda z: (abs(a @ z) ** 2).sum()))(z), 2 * a.conj().T @ a)
    with pytest.raises(ValueError, match="not analytic"):
        run(mg.jacobian(lambda z: a @ z.conj()))(z)


def advance(u, c):
    k = np.arange(4)
    return np.fft.ifft(np.fft.fft(u * np.exp(0.1j * c * abs(u) ** 2)) * np.exp(-0.1j * k**2))


def in_place(u, c):
    rows = np.zeros_like(u, shape=(4, 4))
    rows[0] = u
    for t in range(3):
        rows[t + 1] += advance(rows[t], c)
    return rows[3]


LOOPS = {
    "scan": lambda u, c: mg.scan(lambda u, c: (advance(u, c),) * 2, u, c * np.ones(3))[1][-1],
    "while_loop": lambda u, c: mg.while_loop(
        lambda s: s[0] < 3, lambda s: (s[0] + 1, advance(s[1], c)), (0, u), max_steps=4
    )[1],
    "checkpoint": lambda u, c: advance(mg.checkpoint(advance)(advance(u, c), c), c),
    "in place": in_place,
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_spectral_simulation(name, run):
    def derivatives(simulate, *args):
        gradients = mg.grad(lambda *args: (simulate(*args) ** 3).imag.sum(), (0, 1))(*args)
        return *gradients, *mg.jvp(simulate, args, args)

    def plain(u, c):
        return advance(advance(advance(u, c), c), c)

    args = normal(4), np.complex128(0.5 + 0.2j)
    mg.gradcheck(plain, *args, order=1)
    found = run(lambda *args: derivatives(LOOPS[name], *args))(*args)
    for ours, wanted in zip(found, derivatives(plain, *args)):
        assert_allclose(ours, wanted, 1e-10)


def test_a_spectral_step_is_all_native():
    pytest.importorskip("llvmlite")
    step = mg.jit(mg.grad(lambda u: abs(advance(u, 0.5) / u).sum()))
    step(normal(4))
    assert "Run by NumPy: nothing" in step.explain()


def test_compiled_division_and_modulus_keep_their_range():
    pytest.importorskip("llvmlite")
    z = np.array([3e200 + 4e200j, 3e-200 - 4e-200j, 2j, -2, np.inf, 0])
    with np.errstate(all="ignore"):
        assert_allclose(mg.jit(lambda z: ((1 + 2j) / z, abs(z)))(z), ((1 + 2j) / z, abs(z)))


def test_writes_to_the_parts(run):
    def f(z):
        z = z * 2
        real = z.real
        z.imag[0] = real[1]
        z[1] *= 1j
        z.real += 1
        return z * real

    assert_allclose(run(f)(normal(3)), f(normal(3)))
    assert_allclose(mg.vjp(f, normal(3))[0], f(normal(3)))
    mg.gradcheck(f, normal(3))


@pytest.mark.parametrize("shape", [(2, 9), (9, 2), (2, 3)])
def test_singular_vectors_of_any_shape(shape):
    u, s, vt = np.linalg.svd(Value(a := normal(*shape)), full_matrices=False)
    assert_allclose((u * s @ vt).data, a)
    mg.gradcheck(lambda a: np.linalg.svd(a, full_matrices=False), a, order=1)


@pytest.mark.parametrize("triangle", "LU")
def test_eigenvectors_with_their_phases(triangle):
    mg.gradcheck(lambda a: np.linalg.eigh(a, triangle), normal(3, 3))
    mg.gradcheck(lambda a: abs(np.linalg.eigh(a, triangle)[1]) ** 2, np.diag([1 + 0j, 2]), order=1)


def test_the_null_vector_has_a_derivative_but_for_its_phase():
    null = lambda a: np.linalg.svd(a)[2][-1]  # noqa: E731
    mg.gradcheck(lambda a: np.outer(v := null(a), v.conj()), normal(2, 3), order=1)
    assert np.isnan(mg.grad(lambda a: null(a)[0].imag)(normal(2, 3))).all()


def test_complex_eigenvalues_of_a_real_matrix():
    mg.gradcheck(np.linalg.eig, np.array([[0.1, -1, 0.3], [2, 0, 0], [0.2, 0.5, 1]]))


def test_the_determinant_of_a_singular_matrix():
    mg.gradcheck(np.linalg.det, normal(3, 2) @ normal(2, 3), order=1)


def test_a_users_primitive():
    def sine(rule, **settings):
        return mg.primitive(rule, **settings)(lambda z: np.sin(z))

    mg.gradcheck(sine(lambda g, out, z: g * np.cos(z), analytic=True), normal(2))
    with pytest.raises(AssertionError, match="finite differences give"):
        mg.gradcheck(sine(lambda g, out, z: g * np.cos(z).conj(), analytic=True), normal(2))
    size = mg.primitive(lambda g, out, z: g * z / out, analytic=True)(lambda z: abs(z))
    for f in (size, sine(lambda g, out, z: g * np.cos(z))):
        with pytest.raises(TypeError, match="meets complex numbers"):
            mg.vjp(f, 1j)[1](1.0)


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop"])
def test_optimizers_are_pytorchs(name, run):
    torch = pytest.importorskip("torch")
    w, tensor, target = (
        Value(normal(3)),
        torch.tensor(normal(3), requires_grad=True),
        normal(3) * 2j,
    )
    ours, theirs = getattr(optim, name)([w], 0.1), getattr(torch.optim, name)([tensor], 0.1)

    @run
    def step():
        ours.zero_grad()
        losses.mse(w, target).backward()
        optim.clip_grad_norm([w], 0.5)
        ours.step()

    for _ in range(3):
        step()
        theirs.zero_grad()
        (abs(tensor - torch.tensor(target)) ** 2).mean().backward()
        torch.nn.utils.clip_grad_norm_([tensor], 0.5)
        theirs.step()
    assert_allclose(w.data, tensor.detach().numpy())


class Filter(nn.Module):
    def __init__(self, seed=0, dtype=complex):
        self.gains = Value(normal(3, seed=seed).astype(dtype))
        self.window = (1 + 0.1 * normal(3, seed=seed + 1)).astype(dtype)

    def forward(self, x):
        return np.fft.irfft(np.fft.rfft(x) * self.gains * self.window)


@pytest.mark.parametrize("dtype", [np.complex64, complex])
def test_a_model_with_complex_parameters_is_fitted_and_saved(dtype, tmp_path):
    x, model, other = normal(16, 4).real, Filter(0, dtype), Filter(5, dtype)
    rule = optim.Adam(model.parameters(), 0.1)
    mg.fit(model, x, 2 * x, loss=losses.mse, optimizer=rule, epochs=200)
    assert_allclose(model(x).data, 2 * x, atol=0.01)
    mg.save(tmp_path / "filter", model, rule)
    mg.load(tmp_path / "filter", other)
    assert_allclose(other(x).data, model(x).data, 0)


def test_export_is_refused(tmp_path):
    pytest.importorskip("onnx")
    with pytest.raises(Exception, match=r"Cannot export.*complex"):
        mg.export_onnx(Filter(), np.ones((2, 4)), tmp_path / "filter.onnx")


def test_pictures_show_both_parts_of_the_gradient(tmp_path):
    pytest.importorskip("graphviz")
    (size := abs(Value(3 - 4j))).backward()
    assert "0.6−0.8j" in mg.draw(size).source
    with pytest.raises(TypeError, match="real numbers"):
        mg.draw(size, tmp_path / "steps.html")


def assign(x, z):
    x[0] = z


@pytest.mark.parametrize(
    "mistake",
    [
        lambda z: z.sum().backward(),
        lambda z: mg.grad(np.sum)(z),
        lambda z: z.astype(float),
        lambda z: z.real.at[0].set(z[0]),
        lambda z: assign(z.real * 2, z[0]),
        lambda z: assign(z.real * 2, 1j),
        lambda z: np.pad(z.real, 1, constant_values=1j),
        lambda z: setattr(Value([1.0, 2]), "data", z.data),
        lambda z: mg.jvp(np.sin, (z.real,), (z.data,)),
        lambda z: losses.mse(z.real, z.data),
        lambda z: losses.cross_entropy(z, 0),
        lambda z: losses.hinge(z, [1, -1]),
        lambda z: mg.relu(z),
        lambda z: mg.softmax(z),
    ],
)
def test_what_would_lose_an_imaginary_part_is_refused(mistake):
    with pytest.raises(TypeError, match=r"[Cc]omplex"):
        mistake(Value(normal(2)))
