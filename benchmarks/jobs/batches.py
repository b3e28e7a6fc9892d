"""What each job is, with the settings and the batch that every contestant gets."""

import numpy as np

ADAM_RATE, SGD_RATE = 0.001, 0.1
DISCOUNT, TAU = 0.99, 0.01  # dqn: of future rewards, and how fast the target network follows
USERS, ITEMS = 100_000, 20_000
CLIP, NOISE = 1.0, 0.01  # dpsgd: the longest gradient of a sample, and the noise on their mean
WORDS, HEADS = 100, 4

_rng = np.random.default_rng(1)


def _normal(*shape: int) -> np.ndarray:
    return _rng.normal(size=shape).astype("float32")


def _below(n: int, *shape: int) -> np.ndarray:
    return _rng.integers(n, size=shape)


_noise = _normal(64, 64), _normal(64), _normal(64, 10), _normal(10)
BATCHES: dict[str, tuple[np.ndarray, ...]] = {
    # Double DQN, 4-64-64-2: states, actions, rewards, next states, and whether the game goes on.
    "dqn": (_normal(64, 4), _below(2, 64), _normal(64), _normal(64, 4), _normal(64) > -1),
    # The next word, from an embedding of 32 and 64 units.
    "lstm": (_below(WORDS, 32, 64), _below(WORDS, 32, 64)),
    # Six 3 x 3 convolutions of 16 and 32 channels with BatchNorm, in two residual blocks.
    "resnet": (_normal(32, 1, 28, 28), _below(10, 32)),
    # A rating is the product of two embeddings of 64. Plain SGD.
    "recsys": (_below(USERS, 512), _below(ITEMS, 512), _normal(512)),
    # 64-64-10 with each sample's gradient clipped. Plain SGD. The noise is given, so all agree.
    "dpsgd": (_normal(64, 64), _below(10, 64), *_noise),
    # The next word, from two causal blocks of width 64.
    "transformer": (_below(WORDS, 16, 32), _below(WORDS, 16, 32)),
    # Colour images through 24 and 40 channels and back, by strided and transposed convolutions.
    "autoencoder": (_normal(16, 3, 32, 32),),
}
