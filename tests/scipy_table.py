"""More rows for the function table: SciPy's ufuncs, and `minigrad.scipy`."""

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.special
import scipy.stats
from function_table import TABLE, call, rows, unary, with_zeros

from minigrad import scipy as ours


def positive(d, count, low=0.5, high=4):
    return [d.array(shape, low, high) for shape in d.broadcastable(count)]


def ufuncs(names, arguments):
    for title in names.split():
        function = getattr(scipy.special, title)
        rows(f"scipy.special.{title}", ours=function, reference=function)(arguments)


ufuncs("erf erfc ndtr log_ndtr expit log_expit", unary(-4, 4))
ufuncs("gamma gammaln psi", unary(0.5, 4))
ufuncs("logit", unary(0.1, 0.9))
ufuncs("betaln xlogy xlog1py", lambda d: call(*positive(d, 2)))
ON_GPU = list(TABLE)  # CuPy lacks many of those below

ufuncs("rgamma gammasgn j0 j1 i0 i1 i0e i1e", unary(-3, 3))
ufuncs("loggamma y0 y1 k0 k1 k0e k1e", unary(0.5, 4))
ufuncs("erfcx wofz", unary(-2, 3))
ufuncs("exp1 expi entr", unary(0.5, 4))
ufuncs("rel_entr", lambda d: call(*positive(d, 2)))
ufuncs("binom", lambda d: call((p := positive(d, 2))[0] + 4, p[1]))
ufuncs("erfinv erfcinv ndtri", unary(0.1, 0.9))
ufuncs("beta gammainc gammaincc", lambda d: call(*positive(d, 2)))
ufuncs("betainc betaincc", lambda d: call(*(p := positive(d, 3))[:2], p[2] / 4.5))
ufuncs("stdtr", lambda d: call((p := positive(d, 2))[0], p[1] - 2))
ufuncs("jv yv iv ive kv kve", lambda d: call(d.pick(0, 2, 1.5), d.array(None, 1, 4)))


def as_our_dtype(function):
    """SciPy computes some of these in float64, whatever it is given."""
    return lambda n, x: np.asarray(function(n, x), x.dtype)[()]


for title in ("yn", "kn"):
    ufuncs(title, lambda d: call(d.int(0, 2), d.array(None, 1, 4)))


def replaced(path, through=lambda function: function, reference=None):
    """A row for a function that `minigrad.scipy` has its own version of."""
    module, title = path.split(".")
    mine, theirs = (getattr(getattr(root, module), title) for root in (ours, scipy))
    return rows(f"scipy.{path}", ours=through(mine), reference=through(reference or theirs))


replaced("special.polygamma", reference=as_our_dtype(scipy.special.polygamma))(
    lambda d: call(d.int(0, 2), d.array(None, 1, 4))
)
replaced(
    "special.multigammaln",
    reference=lambda a, d: np.asarray(scipy.special.multigammaln(a, d), a.dtype)[()],
)(lambda d: call(d.array(None, 2, 4), d.int(1, 3)))
for title in ("softmax", "log_softmax"):
    replaced(f"special.{title}")(lambda d: call(a := d.filled(1), d.axis_or_none(a)))


@replaced("special.logsumexp")
def _(d):
    a, signed = d.filled(1), d.flag()
    b = d.pick(None, d.array(a.shape[-1:], 0.5, 2) * (-1 if signed else 1))
    return call(a, d.axis_or_none(a), b, keepdims=d.flag(), return_sign=signed)


def matrix(d, n=None):
    n = n or d.int(1, 3)
    return d.array((n, n), -0.3, 0.3) + np.diag(np.arange(n) + 1.5)


def right_side(d, n):
    return d.array(d.pick((n,), (n, 2)))


replaced("linalg.solve_triangular")(
    lambda d: call(
        a := matrix(d), right_side(d, len(a)), d.pick(0, 1, "T", "C"), d.flag(), d.flag()
    )
)
replaced("linalg.cholesky")(lambda d: call(matrix(d), d.flag()))
replaced(
    "linalg.cho_factor",  # SciPy leaves anything in the other triangle
    lambda f: lambda a, lower: (np.tril if lower else np.triu)(f(a, lower)[0]),
)(lambda d: call(matrix(d), d.flag()))
replaced("linalg.cho_solve")(lambda d: call((a := matrix(d), d.flag()), right_side(d, len(a))))
replaced("linalg.expm")(lambda d: call(d.matrices() - 1))
replaced("linalg.sqrtm")(lambda d: call(matrix(d)))
replaced("linalg.solve_sylvester")(
    lambda d: call(a := matrix(d), b := matrix(d), d.array((len(a), len(b))))
)


@replaced("linalg.solve_banded")
def _(d):
    below, above = d.int(0, 2), d.int(0, 1)
    ab = d.array((below + above + 1, 4), -0.5, 0.5)
    ab[above] += 2
    return call((below, above), ab, right_side(d, 4))


def signals(d):
    shapes = d.pick([(5,), (2,)], [(2,), (4,)], [(4, 3), (2, 2)], [(2, 1), (3, 4)])
    return call(*map(d.array, shapes), d.pick("full", "same", "valid"), d.pick("auto", "fft"))


replaced("signal.convolve")(signals)
replaced("signal.correlate")(signals)


def by_method(distribution):
    def evaluate(x, *parameters, method, frozen):
        if frozen:
            return getattr(distribution(*parameters), method)(x)
        return getattr(distribution, method)(x, *parameters)

    return evaluate


def in_double(function):
    """We compute in float64. SciPy returns it, but rounds to float32 on the way."""
    return lambda *args, **kwargs: function(
        *[x + np.float64(0) if hasattr(x, "dtype") else x for x in args], **kwargs
    )


def distribution(title):
    mine, theirs = getattr(ours.stats, title), getattr(scipy.stats, title)
    return rows(
        f"scipy.stats.{title}", ours=by_method(mine), reference=in_double(by_method(theirs))
    )


TAILS = ("cdf", "sf", "logcdf", "logsf")


def continuous(shapes, low):
    def arguments(d):
        z, loc, scale, *others = (d.array(d.pick((), (2,)), 0.8, 3) for _ in range(3 + shapes))
        x = loc + scale * d.array(z.shape, low, 0.9 if low > 0 else 3)
        method = d.pick("logpdf", "pdf", *TAILS, "ppf", "isf")
        x = d.array(z.shape, 0.1, 0.9) if method in ("ppf", "isf") else x
        return call(x, *others, loc, scale, method=method, frozen=d.flag())

    return arguments


for names, shapes, low in [
    ("norm cauchy laplace logistic", 0, -3),
    ("t", 1, -3),
    ("uniform expon halfnorm halfcauchy", 0, 0.2),
    ("gamma chi2 invgamma lognorm weibull_min", 1, 0.2),
    ("beta", 2, 0.2),
]:
    for title in names.split():
        distribution(title)(continuous(shapes, low))


def discrete(most, *fixed):
    def arguments(d):
        k, method = d.integers(d.pick((), (2,)), 0, most), d.pick("logpmf", "pmf", *TAILS)
        p = d.array(d.pick((), (2,)), 0.2, 0.8)
        shapes = [d.array((), 1, 3) if x is None else x for x in fixed]
        return call(k, *shapes, p, method=method, frozen=d.flag())

    return arguments


distribution("poisson")(discrete(5))
distribution("bernoulli")(discrete(2))
distribution("binom")(discrete(5, 4))
distribution("nbinom")(discrete(5, None))


@distribution("multivariate_normal")
def _(d):
    n = d.int(1, 3)
    cov = d.pick(matrix(d, n), d.array((n,), 1, 2), d.array((), 1, 2))
    x = d.array((*d.shape(0, 2, empty=False), n))
    singular = d.pick((), (True,))
    return call(x, d.array((n,)), cov, *singular, method=d.pick("logpdf", "pdf"), frozen=d.flag())


@distribution("dirichlet")
def _(d):
    x = d.array((2, *d.shape(0, 1, empty=False)), 0.1, 0.4)
    return call(x, d.array((3,), 0.5, 3), method=d.pick("logpdf", "pdf"), frozen=d.flag())


@rows("sparse_product", ours=(_times := lambda x, product: product(x)), reference=_times)
def _(d):
    dense = with_zeros(d, d.array((3, 3))).astype(np.float32)[: d.int(2, 3)]
    kind = d.pick("csr_array", "csc_matrix", "coo_array", "dia_matrix", "lil_array")
    matrix = getattr(scipy.sparse, kind)(dense)
    if d.flag():
        return call(d.array(d.pick(3, (3, 2), (3, 1))), product=lambda x: matrix @ x)
    return call(d.array((*d.shape(0, 1), len(dense))), product=lambda x: x @ matrix)
