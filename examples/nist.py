"""Fit NIST's 27 nonlinear regression problems with SciPy and `mg.jacobian`, and count the digits.

--data names a folder with the .dat files of the Statistical Reference Datasets for nonlinear
regression, published by the US National Institute of Standards and Technology.
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np
from numpy import cos, exp, pi, sin
from scipy.optimize import least_squares

import minigrad as mg

DIGITS = 5


def saturation(b, x):
    return b[0] * (1 - exp(-b[1] * x))


def damped_hyperbola(b, x):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def decays(b, x):
    return exp(-np.outer(x, b[1::2])) @ b[::2]


def peaks(b, x):
    heights, centres, widths = b[2:].reshape(2, 3).T
    return decays(b[:2], x) + exp(-(((x[:, None] - centres) / widths) ** 2)) @ heights


def rational(b, x):
    top, bottom = np.split(b, [len(b) // 2 + 1])
    return np.polyval(top[::-1], x) / (1 + x * np.polyval(bottom[::-1], x))


def cycles(b, x):
    waves = [(12, b[1], b[2]), b[3:6], b[6:9]]
    return b[0] + sum(c * cos(2 * pi * x / T) + s * sin(2 * pi * x / T) for T, c, s in waves)


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": damped_hyperbola,
    "Chwirut2": damped_hyperbola,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": cycles,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": peaks,
    "Gauss2": peaks,
    "Gauss3": peaks,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": decays,
    "Lanczos2": decays,
    "Lanczos3": decays,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * exp(-b[2] * x2),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational,
}


def read(path):
    """The second starting point, the certified parameters, and the data's columns."""
    text = path.read_text("utf-8")
    table = np.loadtxt(re.findall(r"^ *b\d+ *=(.*)$", text, re.MULTILINE))
    rows = text.rpartition("Data:")[2].splitlines()[1:]
    return table[:, 1], table[:, 2], np.loadtxt(rows).T


def correct_digits(name, path):
    """Of the parameter that is furthest from its certified value."""
    start, certified, (y, *x) = read(path)
    target = np.log(y) if name == "Nelson" else y

    def residuals(b):
        return MODELS[name](b, *x) - target

    tolerances = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    fit = least_squares(residuals, start, mg.jacobian(residuals), method="lm", **tolerances)
    return -np.log10(max(abs(fit.x / certified - 1).max(), 1e-11))  # 11 digits are certified


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    paths = {name: parser.parse_args().data / f"{name}.dat" for name in MODELS}
    if missing := [str(path) for path in paths.values() if not path.is_file()]:
        parser.error(f"{len(missing)} file(s) are missing, such as {missing[0]}")

    reached = 0
    for name, path in paths.items():
        digits = correct_digits(name, path)
        reached += digits >= DIGITS
        print(f"{name:10}{digits:5.1f} digits")
    print(f"{reached} of {len(MODELS)} reach {DIGITS} digits")
    sys.exit(0 if reached == len(MODELS) else 1)
