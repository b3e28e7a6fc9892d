"""A negative binomial regression by maximum likelihood, with standard errors from the Hessian.

The counts are simulated, so the fit can be repeated to see whether its intervals are honest.
"""

import argparse

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln

import minigrad as mg

TRUTH = {"intercept": 1.0, "dose": 0.5, "treated": -0.8, "log size": 0.7}
truth = np.array(list(TRUTH.values()))
rng = np.random.default_rng(0)


def simulate(n=500):
    X = np.column_stack([np.ones(n), rng.normal(size=n), rng.random(n) < 0.5])
    mean, size = np.exp(X @ truth[:-1]), np.exp(truth[-1])
    return X, rng.negative_binomial(size, size / (size + mean))


def negative_log_likelihood(parameters, X, counts):
    """A count has the mean exp(X @ coefficients), and the variance mean + mean**2 / size."""
    log_mean, log_size = X @ parameters[:-1], parameters[-1]
    size, log_total = np.exp(log_size), np.logaddexp(log_mean, log_size)
    ways = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
    return -np.sum(ways + size * (log_size - log_total) + counts * (log_mean - log_total))


# Compiled once, for all data of these shapes.
cost = mg.jit(mg.value_and_grad(negative_log_likelihood))
curvature = mg.jit(mg.hessian(negative_log_likelihood))


def fit(*data):
    """The estimates and their standard errors."""
    best = minimize(cost, np.zeros(len(truth)), data, "trust-exact", jac=True, hess=curvature).x
    return best, np.sqrt(np.diag(np.linalg.inv(curvature(best, *data))))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="100 simulations, not 2,000")
repeats = 100 if parser.parse_args().quick else 2000

estimates, errors = np.stack([fit(*simulate()) for _ in range(repeats)], axis=1)
covered = np.mean(abs(estimates - truth) < 1.96 * errors, axis=0)

print(f"{'':19}the first fit      over {repeats} fits")
print(f"{'':10} truth  estimate  error   spread  95% intervals that hold the truth")
for row in zip(TRUTH, truth, estimates[0], errors[0], estimates.std(axis=0), covered):
    print("{:10} {:5.2f}  {:8.3f}  {:5.3f}   {:6.3f}  {:.1%}".format(*row))
