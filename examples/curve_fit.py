"""Fit a damped oscillation with SciPy, whose Jacobian minigrad takes from the plain NumPy model."""

import numpy as np
from scipy.optimize import least_squares

import minigrad as mg

TRUE = {"amplitude": 2.5, "decay": 0.4, "frequency": 3.0, "phase": 0.7}


def oscillation(p, t):
    amplitude, decay, frequency, phase = p
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


t = np.linspace(0, 8, 400)
measured = oscillation(TRUE.values(), t) + np.random.default_rng(0).normal(0, 0.05, t.size)


def residuals(p):
    return oscillation(p, t) - measured


fit = least_squares(residuals, [1.0, 1.0, 2.8, 0.0], jac=mg.jacobian(residuals))

# The same Jacobian gives the standard errors.
noise = fit.fun @ fit.fun / (t.size - fit.x.size)
errors = np.sqrt(noise * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
for (name, true), found, error in zip(TRUE.items(), fit.x, errors):
    print(f"{name:10} {found:.4f} +- {error:.4f}   true {true}")
