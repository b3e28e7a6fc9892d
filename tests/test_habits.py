"""Each habit in the table fails with its advice, and the manual lists them all."""

import re
from pathlib import Path

import numpy as np
import pytest
from fit_cases import both_ways

import minigrad as mg
from minigrad import habits, losses, nn, optim

ROWS = [row for table in habits.HABITS.values() for row in table.items()]
OWNERS = {"mg": mg, "nn": nn, "optim": optim, "losses": losses, "random": mg.random, "np": np}
OWNERS |= {"v": mg.Value([1.0, 2.0]), "model": nn.Layer(2, 2)}


@pytest.mark.parametrize(("theirs", "ours"), ROWS)
def test_a_habit_is_no_alias_and_its_error_names_what_exists(theirs, ours):
    for name in theirs.split():
        owner, _, attribute = name.partition(".")
        if not attribute:
            for v in (mg.Value([1.0]), mg.Value([1.0], requires_grad=False)):
                with pytest.raises(TypeError, match=re.escape(ours)):
                    v.sum(**{name[:-1]: 0})
            continue
        with pytest.raises(AttributeError, match=re.escape(ours)):
            getattr(OWNERS[owner], attribute)
        if module := getattr(OWNERS[owner], "__name__", None):
            with pytest.raises(ImportError, match=re.escape(ours)):
                exec(f"from {module} import {attribute}")
        assert attribute not in dir(OWNERS[owner])
    for owner, attribute in re.findall(rf"`({'|'.join(OWNERS)})\.(\w+)", ours):
        assert hasattr(OWNERS[owner], attribute)


def test_size_is_still_a_plain_number():
    v = mg.Value([1.0, 2.0])
    assert type(v.size) is int and v.size.bit_length() == 2


def test_numpys_functions_are_looked_for_in_numpy():
    with pytest.raises(AttributeError, match=r"`np\.zeros`"):
        mg.zeros(3)


@both_ways
def test_a_model_may_use_such_a_name_for_itself(jit):
    class Scaling(nn.Module):
        def __init__(self):
            self.double = 2.0

        def forward(self, x):
            return x * self.double

    model = Scaling()
    call = mg.jit(model) if jit else model
    assert call(np.ones(1)) == 2
    model.double = 3.0
    assert call(np.ones(1)) == 3


@pytest.mark.parametrize("library", habits.HABITS)
def test_the_page_has_the_table(library):
    page = (Path(__file__).parents[1] / "docs" / "coming-from.md").read_text("utf-8")
    rows = [f"| {library}'s name | here |", "|---|---|"]
    for theirs, ours in habits.HABITS[library].items():
        names = [name.removeprefix("mg.").removeprefix("losses.") for name in theirs.split()]
        rows.append(f"| {', '.join(f'`{name}`' for name in names)} | {ours} |")
    table = "\n".join(rows)
    assert table in page, f"Paste in:\n{table}"


@pytest.mark.parametrize(
    ("habit", "ours"),
    [
        (lambda v: mg.softmax(v, dim=1), "axis="),
        (lambda v: mg.log_softmax(v, dim=1), "axis="),
        (lambda v: mg.logsumexp(v, 1, keepdim=True), "keepdims="),
        (lambda v: v.sum().backward(retain_graph=True), "keeps the graph"),
        (lambda v: optim.SGD([v], 0.1).zero_grad(set_to_none=True), "plain `zero_grad()`"),
        (lambda v: v.flatten(1), "v.reshape(*v.shape[:1], -1)"),
        (lambda v: v.transpose(1, 2), "v.swapaxes(1, 2)"),
        (lambda v: v.to("float32"), "astype"),
        (lambda v: nn.Layer(2, 2).to(np.float32), "astype"),
        (lambda v: nn.Sequential(nn.GRU(4, 2), nn.Layer(2, 2))(v), "pair[0]"),
    ],
)
def test_a_call_in_pytorchs_manner_names_ours(habit, ours):
    with pytest.raises((TypeError, ValueError), match=re.escape(ours)):
        habit(mg.Value(np.ones((2, 3, 4))))


@pytest.mark.parametrize("wrap", [np.asarray, mg.Value])
@pytest.mark.parametrize(
    ("habit", "ours"),
    [
        (lambda x: x.size(0), "v.shape[axis]"),
        (lambda x: x.view(-1), "v.reshape(shape)"),
        (lambda x: x.view(-1, 3), "v.reshape(shape)"),
        (lambda x: x.flatten(1), "v.reshape("),
        (lambda x: x.unsqueeze(1), "np.expand_dims"),
        (lambda x: x.sum(dim=1), "`axis=`"),
        (lambda x: np.concatenate([x, x], dim=1), "`axis=`"),
    ],
)
def test_a_habit_in_forward_is_told_ours_once(habit, ours, wrap):
    with pytest.raises((AttributeError, TypeError, ValueError)) as caught:
        nn.Sequential(nn.Sequential(habit))(wrap(np.ones((2, 3))))
    assert f"{caught.value}{getattr(caught.value, '__notes__', '')}".count(ours) == 1


def test_a_loader_of_two_inputs_and_a_target_is_told_to_nest_them():
    data = pytest.importorskip("torch.utils.data")

    class Sum(nn.Sequential):
        def forward(self, a, b):
            return super().forward(a + b)

    model, a = Sum(nn.Layer(3, 3)), pytest.importorskip("torch").ones(4, 3)
    settings = {"loss": "mse", "optimizer": optim.SGD(model.parameters(), 0.1), "epochs": 1}
    with pytest.raises(TypeError, match=re.escape("StackDataset(TensorDataset(a, b), y)")):
        mg.fit(model, data.DataLoader(data.TensorDataset(a, a, a), 2), **settings)
    mg.fit(model, data.DataLoader(data.StackDataset(data.TensorDataset(a, a), a), 2), **settings)
    assert settings["optimizer"].t == 2
