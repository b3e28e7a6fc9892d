"""Rosenblatt's perceptron finds a line for AND. For XOR there is none, and it never settles."""

import experiment
import numpy as np

import minigrad as mg
from minigrad import nn, optim

args = experiment.parser(__doc__).parse_args()
X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
GATES = {"AND": np.array([-1, -1, -1, 1]), "XOR": np.array([-1, 1, 1, -1])}


def train(y):
    """With one row a step and a rate of 1, SGD on this loss is the perceptron rule."""
    mg.seed(0)
    model = nn.Layer(2, 1)
    history = mg.fit(
        model,
        X,
        y,
        loss="perceptron",
        optimizer=optim.SGD(model.parameters(), lr=1),
        epochs=30 if args.quick else 1000,
        batch_size=1,
        shuffle=False,
        metrics=["accuracy"],
        callbacks=[lambda history: history.curves["accuracy"][-1] == 1],
    )
    return model, history.curves["accuracy"]


for gate, y in GATES.items():
    model, accuracy = train(y)
    outcome = "solved after" if accuracy[-1] == 1 else "still unsolved after"
    summary = (
        f"{gate}: {outcome} {len(accuracy)} epochs, at best {4 * max(accuracy):.0f} of 4 right"
    )
    print(summary)
    experiment.keep(mg.plot.boundary(model, X, y), summary, args.out / f"perceptron_{gate}.png")
