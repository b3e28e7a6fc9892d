"""Distributions of vectors."""

import math
from typing import Any

import numpy as np

from ...arrays import Array
from ...core import Primitive
from ...ops.arithmetic import detached
from ...ops.batching import aligned
from ...ops.checks import check
from ...ops.linalg import solve_triangular
from ...ops.shapes import reshaped
from .. import special
from ..borrowing import in_float64
from .base import Distribution

_LOG_TAU = math.log(math.tau)
_NEGLIGIBLE = 1e6 * np.finfo(float).eps  # SciPy's limit for an eigenvalue, beside the largest


def _parameters(mean: Any, cov: Any) -> tuple[Array, Array]:
    """A vector and a matrix. A `cov` that is a number or a vector gives the diagonal."""
    cov = in_float64(getattr(cov, "covariance", 1.0 if cov is None else cov))
    mean = np.zeros(cov.shape[:1] or 1) if mean is None else in_float64(mean)
    mean, n = mean if mean.shape else mean[None], mean.size
    if mean.ndim != 1 or cov.shape not in ((), (n,), (n, n)):
        raise ValueError(f"A mean of shape {mean.shape} does not go with a cov of {cov.shape}.")
    return mean, cov if cov.ndim == 2 else cov * np.eye(n)


def _null_space(cov: Array) -> tuple[Array, Array]:
    """The projection onto the directions that have no variance, and the largest variance."""
    values, vectors = np.linalg.eigh(detached(cov))
    top = np.where(values[-1] > 0, values[-1], 1)
    fixed = (vectors * (abs(values) <= _NEGLIGIBLE * top)) @ vectors.T
    # Eigenvectors of equal values have no derivative. This basis turns with `cov`, and has one.
    basis = np.linalg.solve((np.tril(cov) + np.tril(cov, -1).T) / top + fixed, fixed)
    return basis @ np.linalg.solve(basis.T @ basis + np.eye(len(cov)) - fixed, basis.T), top


def _centred_logpdf(columns: Array, cov: Array, factor: Array) -> Array:
    white = solve_triangular(factor, columns, lower=True)
    log_volume = np.log(factor.diagonal(0, -2, -1)).sum(-1, keepdims=True)
    return -0.5 * (white * white).sum(-2) - (log_volume + factor.shape[-1] * _LOG_TAU / 2)


def _columns_rule(g: Array, out: Array, columns: Array, cov: Array, factor: Array) -> Array:
    return -g * solve_triangular(
        factor.T, solve_triangular(factor, columns, lower=True), lower=False
    )


def _cov_rule(g: Array, out: Array, columns: Array, cov: Array, factor: Array) -> Array:
    identity = np.eye(len(cov))
    inverse = solve_triangular(factor, identity, lower=True)
    precision = inverse.T @ inverse
    pulled = inverse.T @ (inverse @ columns)
    # Each element below the diagonal also stands for its mirror image, which is not read.
    return ((pulled * g) @ pulled.T - g.sum() * precision) * (np.tri(len(cov)) - identity / 2)


# `factor` is the Cholesky factor of `cov`. Going back through it would take three times as long.
centred_logpdf = Primitive(
    _centred_logpdf,
    *(_columns_rule, _cov_rule, None),
    name="multivariate_normal.logpdf",
    inline=True,
    batching_rule=lambda op, batched, *args: op.forward(*aligned(args, batched)),
)


class MultivariateNormal(Distribution):
    def logpdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
        """The logarithm of the density, for points along the last axis of `x`."""
        x, (mean, cov) = in_float64(x), _parameters(mean, cov)
        n = len(mean)
        offsets = (x[..., None] if n == 1 and x.ndim < 2 else x) - mean
        columns = reshaped(offsets, (offsets.size // n, n)).T
        if allow_singular:  # give those directions a variance, and take it out of the result
            null, top = _null_space(cov)
            cov = cov + top * null
        out = centred_logpdf(columns, cov, np.linalg.cholesky(cov))
        if allow_singular:
            out = out + np.trace(null) * (np.log(top) + _LOG_TAU) / 2
            outside = np.linalg.norm(detached(null @ columns), axis=0) >= 1e3 * _NEGLIGIBLE * top
            out = np.where(outside & (np.trace(null) > 0.5), -np.inf, out)
        shape = tuple(size for size in offsets.shape[:-1] if size != 1)
        return reshaped(out, shape) if shape else out[0]

    def pdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
        """The density, for points along the last axis of `x`."""
        return np.exp(self.logpdf(x, mean, cov, allow_singular))

    def entropy(self, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
        """The differential entropy."""
        mean, cov = _parameters(mean, cov)
        rank = len(mean) - (np.trace(_null_space(cov)[0]) if allow_singular else 0)
        return rank / 2 - self.logpdf(mean, mean, cov, allow_singular)


class Dirichlet(Distribution):
    def logpdf(self, x: Any, alpha: Any) -> Array:
        """The logarithm of the density. The first axis of `x` holds the shares, or all but one."""
        x, alpha = in_float64(x), in_float64(alpha)
        if alpha.ndim != 1 or x.shape[:1] not in (alpha.shape, (len(alpha) - 1,)):
            raise ValueError(f"An x of shape {x.shape} does not go with an alpha of {alpha.shape}.")
        if len(x) < len(alpha):
            x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
        alpha = check(alpha, alpha > 0, message="Each alpha must be positive, not {}.")
        on_simplex = (x >= 0) & (abs(detached(x).sum(0) - 1) <= 1e-9)
        x = check(x, on_simplex, message="The shares in x must lie in [0, 1] and sum to 1: {}.")
        log_beta = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
        return np.squeeze(special.xlogy(alpha - 1, x.T).sum(-1).T - log_beta)[()]

    def pdf(self, x: Any, alpha: Any) -> Array:
        """The density. The first axis of `x` holds the shares, or all but one."""
        return np.exp(self.logpdf(x, alpha))


multivariate_normal, dirichlet = MultivariateNormal("multivariate_normal"), Dirichlet("dirichlet")
