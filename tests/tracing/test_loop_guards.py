"""The guards see into loops and other transforms."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim

pytest.importorskip("llvmlite")
EFFECTS = [
    "nonlocal count; count += 1",
    "nonlocal last; last = c",
    "seen.append(c)",
    "table['n'] = table.get('n', 0) + 1",
    "array[0] += 1",
    "c = c + next(items)",
    "c = c + rng.normal()",
]
SCRIPT = """
def f(x):
    count, last, seen, table, array = 0, x, [], {{}}, np.zeros(1)
    items, rng = iter(range(9)), np.random.default_rng(0)
    def body(c):
        {}
        return c + 1
    return {}
"""
LOOPS = [
    "mg.scan(lambda c, _: (body(c), None), x, length=5)[0]",
    "mg.while_loop(lambda c: c < 5, body, x)",
]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("effect", EFFECTS)
def test_a_side_effect_in_a_body_is_refused(effect, loop):
    exec(SCRIPT.format(effect, loop), script := {"np": np, "mg": mg})
    with pytest.raises(mg.TraceError, match="body of a compiled loop"):
        mg.jit(script["f"])(0.0)


def batched_by_a_rule(f):
    rule = lambda batched, x: f(x)  # noqa: E731
    return mg.vmap(mg.primitive(None, batching_rule=rule)(lambda x: x))


WRAPPERS = {
    "vmap": mg.vmap,
    "scan": lambda f: lambda x: mg.scan(lambda c, row: (c, f(row)), 0.0, x)[1],
    "while_loop": lambda f: (
        lambda x: mg.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, f(s[1])), (0, x), 2)[1]
    ),
    "checkpoint": mg.checkpoint,
    "jvp": lambda f: lambda x: mg.jvp(f, [x], [x])[1],
    "batching_rule": batched_by_a_rule,
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapped_function_is_guarded_and_compiles_under_fit(name):
    settings, x = {"k": 2.0}, np.ones((4, 2))
    wrapped = WRAPPERS[name](lambda x: x * settings["k"])
    f = mg.jit(lambda x: wrapped(x).sum())
    assert f(x) == 16
    settings["k"] = 3.0
    assert f(x) == 24

    class Model(nn.Module):
        def __init__(self):
            self.layer = nn.Layer(2, 1)

        def forward(self, x):
            return self.layer(wrapped(x))

    opt = optim.SGD((model := Model()).parameters(), lr=0.01)
    assert mg.fit(model, x, x[:, :1], loss="mse", optimizer=opt, epochs=2, jit=True).compiled
