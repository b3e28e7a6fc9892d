"""The tables in docs/numpy.md say what the library does."""

import math
import re
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.arrays import FUNCTIONS

PAGE = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text(encoding="utf-8")


def table_under(heading):
    """The code spans in each row that has some."""
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("|")][2:]
    return [re.findall("`(.+?)`", row) for row in rows]


def test_the_list_of_functions_is_the_registry():
    names = [name for row in table_under("Supported functions") for name in row]
    newer = ["matvec", "vecmat", "unstack", "cumulative_sum", "cumulative_prod"]  # than NumPy 2.0
    names = set(names) - {name for name in newer if not hasattr(np, name)}
    listed = {reduce(getattr, name.split("."), np) for name in names}
    assert listed == {key for key in FUNCTIONS if not isinstance(key, str)}


def run(code, v):
    names = {"np": np, "mg": mg, "math": math, "v": v, "a": v[0] / 2, "b": v[1]}
    names |= {"A": np.array([[1.0, 2], [3, 4]]), "x": np.array([0.0, 5]), "out": np.zeros(2)}
    if target := re.match(r"(\w+)\S* \+?= ", code):
        exec(code, names)
        return names[target[1]]
    return eval(code, names)


@pytest.mark.parametrize("idiom, remedy", table_under("What NumPy does not dispatch"))
def test_each_idiom_raises_and_its_remedy_works(idiom, remedy):
    point = np.array([1.0, 3.0])
    with pytest.raises((TypeError, ValueError)) as caught:
        run(idiom, mg.Value(point))
    assert "Value" in f"{caught.value} {caught.value.__cause__}" or "graph" in str(caught.value)
    np.testing.assert_allclose(run(remedy, mg.Value(point)).data, run(idiom, point.copy()))
    mg.gradcheck(lambda v: run(remedy, v), point)
