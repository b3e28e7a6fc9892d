from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim

from ..timing import Run, repeated
from . import batches as b

F32: dict[str, Any] = {"dtype": "float32"}


class DQN(nn.Module):
    def __init__(self) -> None:
        self.online = nn.MLP(4, [64, 64, 2], "relu", **F32)
        self.target = nn.MLP(4, [64, 64, 2], "relu", **F32)

    def forward(self, state: Any, action: Any, reward: Any, after: Any, going: Any) -> Any:
        rows = np.arange(len(state))
        with mg.no_grad():
            future = self.target(after)[rows, self.online(after).argmax(axis=1)]
        return losses.mse(self.online(state)[rows, action], reward + b.DISCOUNT * future * going)


class LSTM(nn.Module):
    def __init__(self) -> None:
        self.embed = nn.Embedding(b.WORDS, 32, **F32)
        self.lstm, self.head = nn.LSTM(32, 64, **F32), nn.Layer(64, b.WORDS, **F32)

    def forward(self, words: Any, following: Any) -> Any:
        logits = self.head(self.lstm(self.embed(words))[0])
        return losses.cross_entropy(logits.reshape(-1, b.WORDS), following.reshape(-1))


class ResNet(nn.Module):
    def __init__(self) -> None:
        def unit(n_in: int, n_out: int, stride: int = 1) -> nn.Module:
            convolution = nn.Conv2d(n_in, n_out, 3, stride, 1, bias=False, **F32)
            return nn.Sequential(convolution, nn.BatchNorm(n_out, **F32))

        self.units = [unit(1, 16), unit(16, 16), unit(16, 16)]
        self.units += [unit(16, 32, 2), unit(32, 32), unit(32, 32)]
        self.head = nn.Layer(32, 10, **F32)

    def forward(self, x: Any, labels: Any) -> Any:
        for entry, first, second in self.units[:3], self.units[3:]:
            x = mg.relu(entry(x))
            x = mg.relu(x + second(mg.relu(first(x))))
        return losses.cross_entropy(self.head(x.mean(axis=(2, 3))), labels)


class Recommender(nn.Module):
    def __init__(self) -> None:
        self.users, self.items = nn.Embedding(b.USERS, 64, **F32), nn.Embedding(b.ITEMS, 64, **F32)

    def forward(self, user: Any, item: Any, rating: Any) -> Any:
        return losses.mse((self.users(user) * self.items(item)).sum(axis=1), rating)


class Block(nn.Module):
    def __init__(self, n: int) -> None:
        self.first, self.attend = nn.LayerNorm(n, **F32), nn.MultiheadAttention(n, b.HEADS, **F32)
        self.second, self.mlp = nn.LayerNorm(n, **F32), nn.MLP(n, [4 * n, n], "relu", **F32)

    def forward(self, x: Any) -> Any:
        h = self.first(x)
        x = x + self.attend(h, h, h, need_weights=False, is_causal=True)[0]
        return x + self.mlp(self.second(x))


class Transformer(nn.Module):
    def __init__(self) -> None:
        self.embed, self.places = nn.Embedding(b.WORDS, 64, **F32), nn.Embedding(32, 64, **F32)
        self.rest = nn.Sequential(Block(64), Block(64), nn.Layer(64, b.WORDS, **F32))

    def forward(self, words: Any, following: Any) -> Any:
        logits = self.rest(self.embed(words) + self.places.weight)
        return losses.cross_entropy(logits.reshape(-1, b.WORDS), following.reshape(-1))


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 24, 5, 1, 2, **F32), mg.relu, nn.MaxPool2d(2)),
            *(nn.Conv2d(24, 40, 3, 2, 1, **F32), mg.relu),
            *(nn.ConvTranspose2d(40, 24, 4, 2, 1, **F32), mg.relu),
            nn.ConvTranspose2d(24, 3, 4, 2, 1, **F32),
        )

    def forward(self, x: Any) -> Any:
        return losses.mse(self.layers(x), x)


MODELS: dict[str, Callable[[], Any]] = {
    "dqn": DQN,
    "lstm": LSTM,
    "resnet": ResNet,
    "recsys": Recommender,
    "dpsgd": partial(nn.MLP, 64, [64, 10], **F32),
    "transformer": Transformer,
    "autoencoder": Autoencoder,
}


def first_model(job: str) -> Any:
    mg.seed(0)
    return MODELS[job]()


def first_weights(job: str) -> list[np.ndarray]:
    return [parameter.data.copy() for parameter in first_model(job).parameters()]


def private_step(model: nn.Module, x: Any, labels: Any, *noise: Any) -> Any:
    def loss_of(model: nn.Module, x: Any, label: Any) -> Any:
        return losses.cross_entropy(model(x[None]), label[None])

    with mg.no_grad():
        loss, grads = mg.vmap(mg.value_and_grad(loss_of), in_axes=(None, 0, 0))(model, x, labels)
        squares = sum((g * g).reshape(len(x), -1).sum(axis=1) for g in grads.values())
        shares = np.minimum(1, b.CLIP / np.sqrt(squares)) / len(x)
        for parameter, g, z in zip(model.parameters(), grads.values(), noise):
            parameter.data -= b.SGD_RATE * (np.tensordot(shares, g, 1) + b.NOISE * z)
    return loss.mean()


def step_of(job: str) -> Callable[..., Any]:
    model = first_model(job)
    if job == "dpsgd":
        return lambda *batch: private_step(model, *batch)
    params = (model.online if job == "dqn" else model).parameters()
    followers = model.target.parameters() if job == "dqn" else []
    opt = optim.SGD(params, b.SGD_RATE) if job == "recsys" else optim.Adam(params, b.ADAM_RATE)

    def step(*batch: np.ndarray) -> mg.Value:
        opt.zero_grad()
        loss = model(*batch)
        loss.backward()
        opt.step()
        for follower, leader in zip(followers, params):
            follower.data += b.TAU * (leader.data - follower.data)
        return loss

    return step


def steps(job: str, jit: bool = True) -> Run:
    step, batch = mg.jit(step_of(job)) if jit else step_of(job), b.BATCHES[job]
    return repeated(lambda: step(*batch), lambda loss: loss.item())
