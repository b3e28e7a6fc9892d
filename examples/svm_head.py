"""A loss of your own: an SVM as the output layer of a network that tells three spirals apart."""

import numpy as np

import minigrad as mg
from minigrad import nn, optim


def svm_loss(scores, labels):
    """Each class against the rest: its score should be above 1 or below -1."""
    signs = np.where(labels[:, None] == np.arange(scores.shape[1]), 1.0, -1.0)
    return (np.maximum(0, 1 - signs * scores) ** 2).sum(axis=1).mean()


def spirals(n):
    labels, radius = mg.random.integers(3, shape=n), 0.1 + mg.random.uniform(n)
    angle = 2 * np.pi * labels / 3 + 5 * radius + 0.2 * mg.random.normal(n)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1), labels


mg.seed(0)
(X, y), (X_test, y_test) = spirals(300), spirals(1000)
model = nn.MLP(2, [32, 32, 3], "relu")
opt = optim.Adam(model.parameters(), lr=0.01)

for step in range(301):
    opt.zero_grad()
    # Small output weights mean a wide margin.
    loss = svm_loss(model(X), y) + 0.001 * (model.layers[-1].weight ** 2).sum()
    loss.backward()
    opt.step()
    if step % 50 == 0:
        print(f"step {step:3}  loss {loss:.4f}")

print(f"test accuracy {np.mean(model(X_test).data.argmax(axis=1) == y_test):.2%}")
