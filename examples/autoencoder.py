"""A convolutional variational autoencoder (Kingma and Welling, 2014) on MNIST's gray levels.

Its test loss is 103.85 nats a digit, and PyTorch's 103.39: see benchmarks/examples_in_torch.py.
"""

from math import ceil

import experiment
import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim

EPOCHS, BATCH, RATE, LATENT = 10, 100, 0.005, 16


class Autoencoder(nn.Module):
    def __init__(self):
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 8, 4, stride=2, padding=1),
            mg.silu,
            nn.Conv2d(8, 16, 4, stride=2, padding=1),
            mg.silu,
            nn.Flatten(),
            nn.Layer(16 * 7 * 7, 2 * LATENT),
        )
        self.decoder = nn.Sequential(
            nn.Layer(LATENT, 16 * 7 * 7, "silu"),
            lambda x: x.reshape(-1, 16, 7, 7),
            nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1),
            mg.silu,
            nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1),
        )

    def forward(self, x):
        """The negative evidence lower bound: the cost of a code, and of the pixels given it."""
        mean, log_variance = np.split(self.encoder(x), 2, axis=1)
        code = mean + np.exp(log_variance / 2) * mg.random.normal_like(mean)
        pixels = losses.binary_cross_entropy(self.decoder(code), x, reduction="sum")
        divergence = (mean**2 + np.exp(log_variance) - log_variance - 1).sum() / 2
        return (pixels + divergence) / len(x)


if __name__ == "__main__":
    args = experiment.parser(__doc__, mnist=True).parse_args()
    X, X_test = [X.reshape(-1, 1, 28, 28) for X, _ in experiment.digits(args)]
    mg.seed(0)
    model = Autoencoder().astype("float32")
    opt = optim.Adam(model.parameters(), optim.CosineDecay(RATE, EPOCHS * ceil(len(X) / BATCH)))

    @mg.jit
    def step(x):
        opt.zero_grad()
        model(x).backward()
        opt.step()

    for epoch in range(1, EPOCHS + 1):
        for rows in mg.random.permutation(len(X)).reshape(-1, BATCH):
            step(X[rows])
        with mg.no_grad():
            print(f"epoch {epoch}: test loss {model(X_test).item():.2f}", flush=True)
