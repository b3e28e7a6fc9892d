"""Pre-train on all the digits without labels, then fine-tune on a few that have them."""

import copy

import experiment

import minigrad as mg
from minigrad import nn, optim

args = experiment.parser(__doc__, seeds=3, mnist=True).parse_args()
(X, y), (X_test, y_test) = experiment.digits(args)
labelled, width, epochs, seeds = (100, 64, 5, 1) if args.quick else (500, 256, 10, args.seeds)

STARTS = {
    "random": None,
    "RBM": {"method": "rbm"},
    "denoising autoencoder": {"method": "autoencoder", "noise": 0.3},
    "sparse autoencoder": {"method": "autoencoder", "sparsity": 0.05},
}


def train(seed, pretraining):
    """The test error, and the first layer as it was before it saw any label."""
    mg.seed(seed)
    few = mg.random.permutation(len(X))[:labelled]
    model = nn.MLP(784, [width, width, 10], "sigmoid", dtype="float32")
    if pretraining:
        mg.pretrain(model, X, epochs=epochs, batch_size=100, **pretraining)
    first = copy.deepcopy(model.layers[0])
    opt = optim.Adam(model.parameters(), lr=0.003)
    mg.fit(
        model,
        X[few],
        y[few],
        loss="cross_entropy",
        optimizer=opt,
        epochs=10 * epochs,
        batch_size=50,
    )
    return experiment.error_rate(model, X_test, y_test), first


print(f"test error with {labelled} labels, by start")
filters = {}
for start, pretraining in STARTS.items():
    errors, layers = zip(*(train(seed, pretraining) for seed in range(seeds)))
    experiment.report(start, errors)
    filters[start] = layers[0].weight[:, :72]

for start, weights in filters.items():
    path = args.out / f"filters_{start.split()[0].lower()}.png"
    experiment.keep(mg.plot.weights(weights), f"First-layer filters: {start}", path)
