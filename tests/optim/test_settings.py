"""A setting that is assigned to an optimizer acts, or is refused."""

import pytest

from minigrad import Value, optim


@pytest.mark.parametrize("name", ["learning_rate", "momentum", "beta1", "scheduler"])
def test_a_setting_that_nothing_reads_is_refused(name):
    with pytest.raises(AttributeError, match="Its settings are lr, betas"):
        setattr(optim.Adam([Value(1.0)]), name, 0.5)


def test_parameters_cannot_be_added():
    optimizer = optim.SGD([Value(1.0)], 0.1)
    with pytest.raises(AttributeError, match="Make a new optimizer"):
        optimizer.params += (Value(2.0),)


def test_a_subclass_may_use_any_name():
    class Own(optim.SGD):
        def update(self, w, g, t, velocity):
            return w - self.learning_rate, velocity

    optimizer = Own([w := Value(1.0)], 0.1)
    optimizer.learning_rate = 0.25
    optimizer.step()
    assert w.item() == 0.75
