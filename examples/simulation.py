"""Fit a simulation to data. It is written in loops and slices, with no autodiff in mind.

Heat spreads along a rod whose left end is held hot, and leaks into the air. From three noisy
thermometers, find how fast it spreads, how fast it leaks and how hot that end is.
"""

from scipy.optimize import least_squares

import minigrad as mg
import minigrad.numpy as np  # in place of NumPy: the one line that the simulation needs changed

TRUE = {"diffusion": 0.3, "leak": 0.02, "heater": 80.0}
STEPS, CELLS, THERMOMETERS = 100, 12, [1, 3, 6]


def simulate(diffusion, leak, heater):
    u = np.zeros((STEPS + 1, CELLS))
    u[:, 0] = heater
    for t in range(STEPS):
        now, after = u[t], u[t + 1]
        after[1:-1] = now[1:-1] + diffusion * (now[2:] - 2 * now[1:-1] + now[:-2])
        after[1:] *= 1 - leak
        after[-1] = after[-2]  # the right end is insulated
    return u[:, THERMOMETERS]


measured = simulate(**TRUE) + np.random.default_rng(0).normal(0, 0.3, (STEPS + 1, 3))


def residuals(p):
    return (simulate(*p) - measured).ravel()


limits = ([0, 0, 0], [0.5, 1, 200])  # beyond a diffusion of 0.5 the steps are unstable
fit = least_squares(residuals, [0.1, 0.1, 50.0], jac=mg.jacobian(residuals), bounds=limits)

noise = fit.fun @ fit.fun / (fit.fun.size - fit.x.size)
errors = np.sqrt(noise * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
for (name, true), found, error in zip(TRUE.items(), fit.x, errors):
    print(f"{name:10} {found:.5f} +- {error:.5f}   true {true}")
