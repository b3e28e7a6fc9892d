from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, func, nn
from torch.nn import functional

from ..timing import Run, repeated
from . import batches as b
from .in_minigrad import first_weights


def mlp(n_in: int, *sizes: int, activation: Any = nn.ReLU) -> nn.Module:
    layers = [(nn.Linear(*pair), activation()) for pair in zip((n_in, *sizes), sizes)]
    return nn.Sequential(*sum(layers, ())[:-1])


class DQN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.online, self.target = mlp(4, 64, 64, 2), mlp(4, 64, 64, 2)

    def forward(self, state: Any, action: Any, reward: Any, after: Any, going: Any) -> Tensor:
        with torch.no_grad():
            future = self.target(after).gather(1, self.online(after).argmax(1, keepdim=True))
            wanted = reward + b.DISCOUNT * future[:, 0] * going
        return functional.mse_loss(self.online(state).gather(1, action[:, None])[:, 0], wanted)


class LSTM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(b.WORDS, 32)
        self.lstm, self.head = nn.LSTM(32, 64, batch_first=True), nn.Linear(64, b.WORDS)

    def forward(self, words: Tensor, following: Tensor) -> Tensor:
        logits = self.head(self.lstm(self.embed(words))[0])
        return functional.cross_entropy(logits.flatten(0, 1), following.flatten())


class ResNet(nn.Module):
    def __init__(self) -> None:
        def unit(n_in: int, n_out: int, stride: int = 1) -> nn.Module:
            convolution = nn.Conv2d(n_in, n_out, 3, stride, 1, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(n_out))

        super().__init__()
        self.wide = nn.ModuleList([unit(1, 16), unit(16, 16), unit(16, 16)])
        self.deep = nn.ModuleList([unit(16, 32, 2), unit(32, 32), unit(32, 32)])
        self.head = nn.Linear(32, 10)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        for entry, first, second in self.wide, self.deep:
            x = entry(x).relu_()
            x = (x + second(first(x).relu_())).relu_()
        return functional.cross_entropy(self.head(x.mean((2, 3))), labels)


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users = nn.Embedding(b.USERS, 64, sparse=True)
        self.items = nn.Embedding(b.ITEMS, 64, sparse=True)

    def forward(self, user: Tensor, item: Tensor, rating: Tensor) -> Tensor:
        return functional.mse_loss((self.users(user) * self.items(item)).sum(1), rating)


class Block(nn.Module):
    def __init__(self, n: int) -> None:
        super().__init__()
        self.first, self.project, self.out = nn.LayerNorm(n), nn.Linear(n, 3 * n), nn.Linear(n, n)
        self.second, self.mlp = nn.LayerNorm(n), mlp(n, 4 * n, n)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(self.first(x)).unflatten(2, (3, b.HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second(x))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.places = nn.Embedding(b.WORDS, 64), nn.Embedding(32, 64)
        self.rest = nn.Sequential(Block(64), Block(64), nn.Linear(64, b.WORDS))

    def forward(self, words: Tensor, following: Tensor) -> Tensor:
        logits = self.rest(self.embed(words) + self.places.weight)
        return functional.cross_entropy(logits.flatten(0, 1), following.flatten())


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 24, 5, 1, 2), nn.MaxPool2d(2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(24, 40, 3, 2, 1), nn.ReLU(inplace=True)),
            *(nn.ConvTranspose2d(40, 24, 4, 2, 1), nn.ReLU(inplace=True)),
            nn.ConvTranspose2d(24, 3, 4, 2, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return functional.mse_loss(self.layers(x), x)


MODELS: dict[str, Callable[[], Any]] = {
    "dqn": DQN,
    "lstm": LSTM,
    "resnet": ResNet,
    "recsys": Recommender,
    "dpsgd": lambda: mlp(64, 64, 10, activation=nn.Tanh),
    "transformer": Transformer,
    "autoencoder": Autoencoder,
}


def first_model(job: str) -> Any:
    model = MODELS[job]()
    for (name, parameter), array in zip(model.named_parameters(), first_weights(job), strict=True):
        owner = model.get_submodule(name.rpartition(".")[0])
        flipped = isinstance(owner, nn.Linear) and "project" not in name
        parameter.data = torch.from_numpy((array.T if flipped else array).copy())
    return model.to(memory_format=torch.channels_last)


def private_step(model: nn.Module, x: Tensor, labels: Tensor, *noise: Tensor) -> Tensor:
    def loss_of(params: dict[str, Tensor], x: Tensor, label: Tensor) -> Tensor:
        return functional.cross_entropy(func.functional_call(model, params, x), label)

    params = {name: parameter.detach() for name, parameter in model.named_parameters()}
    grads, loss = func.vmap(func.grad_and_value(loss_of), (None, 0, 0))(params, x, labels)
    norms = torch.stack([g.flatten(1).norm(dim=1) for g in grads.values()]).norm(dim=0)
    shares = (b.CLIP / norms).clamp(max=1) / len(x)
    for parameter, g, z in zip(params.values(), grads.values(), noise):
        parameter.sub_(torch.tensordot(shares, g, 1).add_(z.t(), alpha=b.NOISE), alpha=b.SGD_RATE)
    return loss.mean()


def step_of(job: str) -> Callable[..., Tensor]:
    model = first_model(job)
    if job == "dpsgd":
        return lambda *batch: private_step(model, *batch)
    params = list((model.online if job == "dqn" else model).parameters())
    followers = list(model.target.parameters()) if job == "dqn" else []
    opt: torch.optim.Optimizer
    if job == "recsys":
        opt = torch.optim.SGD(params, b.SGD_RATE)
    else:
        opt = torch.optim.Adam(params, b.ADAM_RATE, fused=True)

    def step(*batch: Tensor) -> Tensor:
        opt.zero_grad()
        loss = model(*batch)
        loss.backward()
        opt.step()
        if followers:
            with torch.no_grad():
                torch._foreach_lerp_(followers, params, b.TAU)
        return loss.detach()

    return step


def steps(job: str) -> Run:
    step, batch = step_of(job), [torch.from_numpy(array) for array in b.BATCHES[job]]
    batch = [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in batch]
    return repeated(lambda: step(*batch), float)
