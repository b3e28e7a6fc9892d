"""Python numbers that a constructor drew are saved, and settings are not."""

import random

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn


def jitter():
    return random.gauss(0, 1)


class Drawing(nn.Module):
    def __init__(self, p):
        self.weight = Value(mg.random.normal(3))
        self.width = len(self.weight)
        self.keep = 1 - p
        self.p, self.scale = p, float(mg.random.normal())
        rng = np.random.default_rng()
        self.order = rng.permutation(20).tolist()
        self.grid = [
            [p * random.random() for _ in range(2)]  # on lines of its own
            for _ in range(3)
        ]
        shift = jitter()
        self.named = {"shift": shift, "name": "a"}
        self.subset = [i for i in range(300) if random.random() < 0.5]
        self.grown = []
        for _ in range(2):
            self.grown.append(rng.beta(1, 2))
        self.shuffled = list(range(20))
        random.shuffle(self.shuffled)
        self.reset()
        self.half = p / 2

    def reset(self):
        self.phase = random.uniform(0, 6)


DRAWN = ["scale", "order", "grid", "named", "subset", "grown", "shuffled", "phase"]


def test_draws_are_loaded_and_settings_are_kept(tmp_path):
    saved, loaded = Drawing(0.5), Drawing(0.25)
    mg.save(tmp_path / "file", nn.Sequential(saved))
    mg.load(tmp_path / "file", nn.Sequential(loaded))
    assert set(saved.state_dict()) == {"weight", *[f"{name}:array" for name in DRAWN]}
    for name in DRAWN:
        assert repr(getattr(loaded, name)) == repr(getattr(saved, name))
    assert (loaded.p, loaded.keep, loaded.half) == (0.25, 0.75, 0.125)


def test_draws_that_do_not_fit_change_nothing():
    model = Drawing(0.5)
    scale = model.scale
    with pytest.raises(ValueError, match="grid holds 6 drawn numbers"):
        model.load_state_dict(Drawing(0.5).state_dict() | {"grid:array": np.ones(2)})
    assert model.scale == scale


@pytest.mark.parametrize("bits", [62, 128])
def test_a_long_seed_comes_back_exactly(bits, tmp_path):
    class Seeded(nn.Module):
        def __init__(self):
            self.drawn = random.randrange(2 ** (bits - 1), 2**bits) | 1, random.random()

    mg.save(tmp_path / "model", saved := Seeded())
    mg.load(tmp_path / "model", loaded := Seeded())
    assert loaded.drawn == saved.drawn
