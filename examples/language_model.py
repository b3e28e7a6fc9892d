"""A character-level transformer that learns to write sums, and so to add.

Its text is lines such as `27+58=085`. It is then asked for the sums that it has never seen.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim

ALPHABET = "0123456789+="
WIDTH, HEADS, DTYPE = 48, 4, "float32"


class Block(nn.Module):
    def __init__(self):
        self.norms = [nn.LayerNorm(WIDTH, dtype=DTYPE) for _ in range(2)]
        self.project = nn.Layer(WIDTH, 3 * WIDTH, dtype=DTYPE)
        self.mix = nn.Layer(WIDTH, WIDTH, dtype=DTYPE)
        self.mlp = nn.MLP(WIDTH, [4 * WIDTH, WIDTH], "gelu", dtype=DTYPE)

    def attend(self, x):
        """Each place takes a weighted mean over itself and the places before it."""
        batch, length, _ = x.shape
        parts = self.project(x).reshape(batch, length, 3, HEADS, -1)
        queries, keys, values = parts.transpose(2, 0, 3, 1, 4)
        scores = queries @ keys.mT / (WIDTH / HEADS) ** 0.5
        weights = mg.softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf))
        return self.mix((weights @ values).swapaxes(1, 2).reshape(x.shape))

    def forward(self, x):
        x = x + self.attend(self.norms[0](x))
        return x + self.mlp(self.norms[1](x))


class Transformer(nn.Module):
    """From characters (batch, length) to scores for the next ones (batch, length, alphabet)."""

    def __init__(self, longest):
        self.characters = nn.Embedding(len(ALPHABET), WIDTH, dtype=DTYPE)
        self.places = nn.Embedding(longest, WIDTH, dtype=DTYPE)
        self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH, dtype=DTYPE))
        self.head = nn.Layer(WIDTH, len(ALPHABET), dtype=DTYPE)

    def forward(self, text):
        x = self.characters(text) + self.places(np.arange(text.shape[1]))
        return self.head(self.blocks(x))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="add numbers below 20, not 100")
below, steps = (20, 800) if parser.parse_args().quick else (100, 3000)

mg.seed(0)
lines = [f"{a:02}+{b:02}={a + b:03}" for a in range(below) for b in range(below)]
text = mg.random.permutation(np.array([[ALPHABET.index(c) for c in line] for line in lines]))
unseen, seen = np.split(text, [len(text) // 10])

model = Transformer(longest=text.shape[1] - 1)
rate = optim.Warmup(optim.CosineDecay(0.005, steps - 100), 100)
opt = optim.AdamW(model.parameters(), lr=rate, weight_decay=0.1)


@mg.jit
def step(text):
    batch = text[mg.random.integers(len(text), shape=64)]
    opt.zero_grad()
    loss = losses.cross_entropy(model(batch[:, :-1]), batch[:, 1:])
    loss.backward()
    optim.clip_grad_norm(model.parameters(), 1.0)
    opt.step()
    return loss


for done in range(1, steps + 1):
    loss = step(seen)
    if done % 200 == 0:
        print(f"step {done:4}  loss {loss:.3f}")  # never 0: nobody can foresee the question

written = unseen[:, :-3]
for _ in range(3):
    written = np.column_stack([written, mg.predict(model, written)[:, -1].argmax(axis=1)])
print(*("".join(ALPHABET[i] for i in line) for line in written[:5]), sep="\n")
print(f"test accuracy {np.mean((written == unseen).all(axis=1)):.2%}")
