"""examples/sequences.py and examples/autoencoder.py in PyTorch, with its own initial weights.

PYTHONPATH=examples python benchmarks/examples_in_torch.py --data DIR
"""

from math import ceil

import autoencoder
import experiment
import sequences
import torch
from torch import nn
from torch.nn import functional


def train(example, modules, loss, *data):
    opt = torch.optim.Adam(nn.ModuleList(modules).parameters(), example.RATE)
    steps = example.EPOCHS * ceil(len(data[0]) / example.BATCH)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(opt, steps)
    for _ in range(example.EPOCHS):
        for rows in torch.randperm(len(data[0])).split(example.BATCH):
            opt.zero_grad()
            loss(*[part[rows] for part in data]).backward()
            opt.step()
            schedule.step()


def read_sequences(digits):
    (X, y), (X_test, y_test) = [
        (torch.tensor(sequences.inked_columns(X)), torch.tensor(y)) for X, y in digits
    ]
    lstm, head = nn.LSTM(28, 64, batch_first=True), nn.Linear(64, 10)

    def model(x):
        lengths = (x.amax(2) > 0).sum(1)
        return head(lstm(x)[0][torch.arange(len(x)), lengths - 1])

    train(sequences, [lstm, head], lambda x, y: functional.cross_entropy(model(x), y), X, y)
    print(f"sequences: test accuracy {(model(X_test).argmax(1) == y_test).float().mean():.2%}")


def autoencode(digits):
    X, X_test = [torch.tensor(X).reshape(-1, 1, 28, 28) for X, _ in digits]
    encoder = nn.Sequential(
        *(nn.Conv2d(1, 8, 4, 2, 1), nn.SiLU(), nn.Conv2d(8, 16, 4, 2, 1), nn.SiLU()),
        *(nn.Flatten(), nn.Linear(784, 2 * autoencoder.LATENT)),
    )
    decoder = nn.Sequential(
        *(nn.Linear(autoencoder.LATENT, 784), nn.SiLU(), nn.Unflatten(1, (16, 7, 7))),
        *(nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.SiLU(), nn.ConvTranspose2d(8, 1, 4, 2, 1)),
    )

    def loss(x):
        mean, log_variance = encoder(x).chunk(2, 1)
        logits = decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean))
        pixels = functional.binary_cross_entropy_with_logits(logits, x, reduction="sum")
        return (pixels + (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2) / len(x)

    train(autoencoder, [encoder, decoder], loss, X)
    print(f"autoencoder: test loss {loss(X_test).item():.2f}")


if __name__ == "__main__":
    digits = experiment.digits(experiment.parser(__doc__, mnist=True).parse_args())
    for job in (read_sequences, autoencode):
        torch.manual_seed(0)
        job(digits)
