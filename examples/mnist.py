"""Train a 784-128-10 network on MNIST, with each step compiled to native code."""

import mnist_data
import numpy as np
from tqdm import trange

import minigrad as mg
from minigrad import losses, nn, optim

parser = mnist_data.parser(__doc__)
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()
(X, y), (X_test, y_test) = mnist_data.load(args.data)

mg.seed(0)
model = nn.MLP(784, [128, 10], dtype="float32")
opt = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


@mg.jit
def step(x, labels):
    opt.zero_grad()
    loss = losses.cross_entropy(model(x), labels)
    loss.backward()
    opt.step()
    return loss


for epoch in range(1, args.epochs + 1):
    order, total = mg.random.permutation(len(X)), 0.0
    for start in trange(0, len(X), 64, desc=f"epoch {epoch}", leave=False, disable=None):
        rows = order[start : start + 64]
        total += step(X[rows], y[rows]).item() * len(rows)
    print(f"epoch {epoch:2}  loss {total / len(X):.4f}")

with mg.no_grad():
    guesses = model(X_test).data.argmax(axis=1)
print(f"test accuracy {np.mean(guesses == y_test):.2%}")
