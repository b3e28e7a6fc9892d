"""A small convolutional network on MNIST."""

from math import ceil

import experiment

import minigrad as mg
from minigrad import nn, optim

args = experiment.parser(__doc__, seeds=3, mnist=True).parse_args()
(X, y), (X_test, y_test) = experiment.digits(args)
X, X_test = X.reshape(-1, 1, 28, 28), X_test.reshape(-1, 1, 28, 28)
epochs, seeds = (3, 1) if args.quick else (6, args.seeds)
BATCH = 64


def train(seed):
    mg.seed(seed)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 5, dtype="float32"),
        mg.relu,
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 5, dtype="float32"),
        mg.relu,
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.MLP(16 * 4 * 4, [120, 10], "relu", dtype="float32"),
    )
    rate = optim.LinearDecay(0.03, steps=epochs * ceil(len(X) / BATCH))
    opt = optim.SGD(model.parameters(), rate, momentum=0.9)
    mg.fit(model, X, y, loss="cross_entropy", optimizer=opt, epochs=epochs, batch_size=BATCH)
    return model


models = [train(seed) for seed in range(seeds)]
experiment.report("test accuracy", [1 - experiment.error_rate(m, X_test, y_test) for m in models])
experiment.keep(mg.plot.weights(models[0]), "The first filters", args.out / "convolution.png")
