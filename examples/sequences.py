"""An LSTM reads each MNIST digit from left to right. A 1 is a short sequence, and a 0 a long one.

It gets 98.67% of the test digits right, as PyTorch does: see benchmarks/examples_in_torch.py.
"""

from math import ceil

import experiment
import numpy as np

import minigrad as mg
from minigrad import nn, optim

EPOCHS, BATCH, RATE = 6, 64, 0.01


def inked_columns(X):
    """(N, steps, 28): each image's columns that are not blank, and then zeros as padding."""
    columns = X.reshape(-1, 28, 28).swapaxes(1, 2)
    inked = columns.any(axis=2)
    order = np.argsort(~inked, axis=1, kind="stable")[:, : inked.sum(axis=1).max()]
    return np.take_along_axis(columns, order[..., None], axis=1)


class Reader(nn.Module):
    def __init__(self):
        self.lstm, self.head = nn.LSTM(28, 64), nn.Layer(64, 10)

    def forward(self, x):
        _, (h, _) = self.lstm(x, lengths=(x.max(axis=2) > 0).sum(axis=1))
        return self.head(h[-1])


if __name__ == "__main__":
    args = experiment.parser(__doc__, mnist=True).parse_args()
    (X, y), (X_test, y_test) = [(inked_columns(X), y) for X, y in experiment.digits(args)]
    mg.seed(0)
    model = Reader().astype("float32")
    opt = optim.Adam(model.parameters(), optim.CosineDecay(RATE, EPOCHS * ceil(len(X) / BATCH)))
    mg.fit(model, X, y, loss="cross_entropy", optimizer=opt, epochs=EPOCHS, batch_size=BATCH)
    print(f"test accuracy {1 - experiment.error_rate(model, X_test, y_test):.2%}")
