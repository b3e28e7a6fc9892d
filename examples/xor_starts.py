"""XOR on a 2-2-1 network, from many starts and at several rates.

At a low rate some starts get stuck in a local minimum, and at a high one the error shakes.
"""

import experiment
import numpy as np

import minigrad as mg
from minigrad import nn, optim

args = experiment.parser(__doc__, seeds=50).parse_args()
starts, epochs = (3, 150) if args.quick else (args.seeds, 2000)
X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])


def train(seed, rate):
    """Each epoch's error, and the model."""
    mg.seed(seed)
    model = nn.MLP(2, [2, 1], output="tanh", bias=[True, False])
    opt = optim.LaggedSGD(model.parameters(), lr=rate, momentum=0.1)
    history = mg.fit(
        model, X, y, loss="half_sse", optimizer=opt, epochs=epochs, batch_size=1, progress=False
    )
    return len(X) * np.array(history.loss), model


def solves(model):
    return np.array_equal(mg.predict(model, X)[:, 0] > 0.5, y)


def shake(errors):
    """How far the error climbs from one epoch to the next, on average, in the second half."""
    return np.maximum(np.diff(errors[epochs // 2 :]), 0).mean()


print(f"{starts} starts, {epochs} epochs each; error and shake are medians")
print(" rate   solved   final error     shake")
runs = {}
for rate in (0.02, 0.1, 0.5, 1.0, 2.0):
    runs[rate] = [train(seed, rate) for seed in range(starts)]
    solved = sum(solves(model) for _, model in runs[rate])
    final, shaking = np.median([(errors[-1], shake(errors)) for errors, _ in runs[rate]], axis=0)
    print(f"{rate:5}  {solved:7}  {final:12.2g}  {shaking:8.2g}")

by_error = sorted(runs[0.1], key=lambda run: run[0][-1])
curves = {"error, best start": by_error[0][0], "error, worst start": by_error[-1][0]}
experiment.keep(mg.plot.history(curves), "Two starts at rate 0.1", args.out / "xor_starts.png")
worst = mg.plot.boundary(by_error[-1][1], X, y, threshold=0.5)
experiment.keep(worst, "Where the worst start ends", args.out / "xor_minimum.png")

best = min(range(starts), key=lambda seed: runs[0.1][seed][0][-1])
curves = {f"error, rate {rate}": runs[rate][best][0][:300] for rate in (1.0, 0.5, 0.1)}
experiment.keep(mg.plot.history(curves), "One start at three rates", args.out / "xor_rates.png")
