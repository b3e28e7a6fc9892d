"""Differentiate through an iterative solver by giving it a rule, instead of recording its loop.

Kepler's equation, M = E - e sin(E), has no closed form for E. Differentiating the equation itself
gives dE = (dM + sin(E) de) / (1 - e cos(E)), which needs only the solution.
"""

import numpy as np
from scipy.optimize import newton

import minigrad as mg


@mg.primitive(
    lambda g, E, M, e: g / (1 - e * np.cos(E)),
    lambda g, E, M, e: g * np.sin(E) / (1 - e * np.cos(E)),
    elementwise=True,
)
def eccentric_anomaly(M, e):
    """Gets plain arrays, so it may call any library."""
    return newton(lambda E: E - e * np.sin(E) - M, M + 0 * e, lambda E: 1 - e * np.cos(E))


def distance(M, e):
    """From the sun, in units of the orbit's semi-major axis."""
    return 1 - e * np.cos(eccentric_anomaly(M, e))


mg.gradcheck(distance, np.linspace(0.1, 6, 5), 0.3, order=2)
print("The rules agree with finite differences, to second order.")

# The rules are written in NumPy calls, so higher derivatives follow, and with them Newton's law.
M, e = 1.0, 0.3
r = distance(M, e)
print(f"radial acceleration      {mg.grad(mg.grad(distance))(M, e):.12f}")
print(f"centrifugal less gravity {(1 - e**2) / r**3 - 1 / r**2:.12f}")
