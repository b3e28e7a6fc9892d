"""An SVM as the output layer, beside softmax, on MNIST.

After Yichuan Tang, "Deep Learning using Linear Support Vector Machines" (2013): two hidden layers
on 70 principal components, with strong input noise that fades as training goes on.
"""

import experiment
import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim

args = experiment.parser(__doc__, seeds=3, mnist=True).parse_args()
(X, y), (X_test, y_test) = experiment.digits(args)
width, epochs, seeds = (64, 10, 1) if args.quick else (512, 200, args.seeds)
BATCH = 200
steps = epochs * len(X) // BATCH

mean = X.mean(axis=0)
components = np.linalg.eigh((X - mean).T @ (X - mean)).eigenvectors[:, -70:]
X, X_test = (X - mean) @ components, (X_test - mean) @ components


class Network(nn.Module):
    def __init__(self):
        # A State, since compiled code changes it at each step.
        self.noise = nn.GaussianNoise(mg.State(1.0))
        self.mlp = nn.MLP(70, [width, width, 10], "relu", dtype="float32")

    def forward(self, x):
        x = self.noise(x)
        if self.training:
            self.noise.std.data -= 1 / steps
        return self.mlp(x)


def train(seed, loss, rate):
    """The test error after each epoch."""
    mg.seed(seed)
    model, errors = Network(), []
    # An epoch of warm-up: at the full rate, the hinge's first steps kill most of the second layer.
    schedule = optim.Warmup(optim.LinearDecay(rate, steps - steps // epochs), steps // epochs)
    mg.fit(
        model,
        X,
        y,
        loss=loss,
        optimizer=optim.SGD(model.parameters(), schedule, momentum=0.9),
        epochs=epochs,
        batch_size=BATCH,
        penalty=lambda model, x: 0.0005 * losses.l2(model.mlp.layers[-1].weight),
        callbacks=[lambda _: errors.append(experiment.error_rate(model, X_test, y_test))],
    )
    return errors


print(f"test error after {epochs} epochs, by output layer")
curves = {}
for head, loss, rate in [
    ("SVM", losses.squared_hinge, 0.02),
    ("softmax", losses.cross_entropy, 0.1),
]:
    errors = np.array([train(seed, loss, rate) for seed in range(seeds)])
    experiment.report(head, errors[:, -1])
    curves[head] = 100 * errors.mean(axis=0)

experiment.keep(mg.plot.history(curves), "Test error in percent", args.out / "tang.png")
