"""A network learns a damped spring's motion from its equation alone, with no data.

    u'' + 2 u' + 26 u = 0,   u(0) = 1,   u'(0) = -1,   whose solution is u = exp(-t) cos(5 t).

The loss holds the network's first and second derivatives by time.
"""

import numpy as np

import minigrad as mg
from minigrad import nn, optim

STEPS = 10_000

mg.seed(0)
network = nn.MLP(1, [24, 24, 1])
optimizer = optim.Adam(network.parameters(), lr=0.01)


def position(t):
    """(n, 1) times to (n, 1) positions. It starts as required whatever the weights are."""
    return 1 - t + np.tanh(3 * t) ** 2 * network(2 * t - 2)


def rate_of(f):
    """Each row depends on its own time only, so the gradient of the sum holds every slope."""
    return mg.grad(lambda t: f(t).sum())


velocity = rate_of(position)
acceleration = rate_of(velocity)


@mg.jit
def step(t):
    optimizer.zero_grad()
    loss = np.mean((acceleration(t) + 2 * velocity(t) + 26 * position(t)) ** 2)
    loss.backward()
    optimizer.step()
    return loss


times = np.linspace(0, 2, 64)[:, None]
for i in range(STEPS):
    optimizer.lr = 0.01 * 0.01 ** (i / STEPS)
    loss = step(times)
    if i % 2000 == 0:
        print(f"step {i:4}  loss {loss:.2e}")

t = np.linspace(0, 2, 501)[:, None]
error = abs(position(t).data - np.exp(-t) * np.cos(5 * t)).max()
print(f"largest error against the known solution: {error:.5f}")
