"""A large network memorizes 1,000 digits. Do dropout or sparse activations help it on new ones?"""

import experiment
import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim

args = experiment.parser(__doc__, seeds=5, mnist=True).parse_args()
(X, y), (X_test, y_test) = experiment.digits(args)
rows, width, epochs, seeds = (100, 128, 20, 1) if args.quick else (1000, 512, 100, args.seeds)


def sparsity(model, x):
    """The L1 norm of the first hidden layer's activations, which drives most of them to zero."""
    return 0.001 * losses.l1(model.layers[0](x)) / len(x)


def train(seed, dropout=0.0, penalty=None):
    mg.seed(seed)
    few = mg.random.permutation(len(X))[:rows]
    model = nn.MLP(784, [width, width, 10], "relu", dropout=dropout, dtype="float32")
    history = mg.fit(
        model,
        X[few],
        y[few],
        loss="cross_entropy",
        optimizer=optim.SGD(model.parameters(), lr=0.03, momentum=0.9),
        epochs=epochs,
        batch_size=50,
        penalty=penalty,
        # Only to draw the curve of the first seed: nothing is chosen by it.
        validation=None if seed else (X_test[:2000], y_test[:2000]),
    )
    return history, {
        "training error": experiment.error_rate(model, X[few], y[few]),
        "test error": experiment.error_rate(model, X_test, y_test),
        "units on": np.mean(mg.predict(model.layers[0], X_test) > 0),
    }


METHODS = {"plain": {}, "dropout": {"dropout": 0.5}, "sparsity": {"penalty": sparsity}}
curves = {}
for method, settings in METHODS.items():
    histories, results = zip(*(train(seed, **settings) for seed in range(seeds)))
    for measure in results[0]:
        experiment.report(f"{method}, {measure}", [result[measure] for result in results])
    curves[f"{method} loss"] = histories[0].loss
    curves[f"val_{method} loss"] = histories[0].curves["val_loss"]

title = f"Loss on {rows} training digits and, dashed, on new ones"
experiment.keep(mg.plot.history(curves), title, args.out / "overfitting.png")
