"""Programs that run on minigrad 0.1.0 and today. On 0.1.0, `write()` made fixtures/0.1.0."""

import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim

FOLDER = Path(__file__).parent / "fixtures" / "0.1.0"
X = (np.arange(66) ** 2 % 17).reshape(22, 3) / 8 - 1
y = X.argmax(axis=1)


class Projected(nn.Module):
    """A user's own model, with a plain array and a `State`."""

    def __init__(self):
        self.basis = np.arange(9.0).reshape(3, 3) % 4 - 1
        self.shift = mg.State(np.zeros(3))
        self.head = nn.Layer(3, 3)

    def forward(self, x):
        if self.training:
            self.shift.data = 0.5 * self.shift.data + 0.5 * x.mean(axis=0)
        return self.head((x - self.shift.data) @ self.basis)


class RandomFeatures(Projected):
    """0.1.0 left the random array out of its files, so only the same seed brings it back."""

    def __init__(self):
        super().__init__()
        self.basis = mg.random.normal((3, 3))


def normalized():
    layers = nn.Layer(3, 4, bias=False), nn.BatchNorm(4), mg.relu, nn.Dropout(0.2), nn.Layer(4, 3)
    return nn.Sequential(*layers)


def every_layer():
    return nn.Sequential(
        np.abs,
        np.floor,
        nn.Embedding(2, 16),
        nn.LayerNorm(16),
        as_images,
        nn.Conv2d(3, 2, 2),
        nn.MaxPool2d(2, 1),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.GaussianNoise(0.1),
        nn.RBM(2, 3),
    )


def as_images(x):
    return x.reshape(-1, 3, 4, 4)


DESIGNS = {
    "mlp": (lambda: nn.MLP(3, [4, 3], "relu"), lambda p: optim.SGD(p, 0.1, momentum=0.9)),
    "float32": (lambda: nn.MLP(3, [4, 3], dtype="float32"), lambda p: optim.RMSprop(p, 0.01)),
    "batch_norm": (normalized, lambda p: optim.Adam(p, optim.CosineDecay(0.1, 50))),
    "layers": (every_layer, lambda p: optim.AdamW(p, optim.Warmup(optim.StepDecay(0.1, 0.5), 8))),
    "own": (Projected, lambda p: optim.LaggedSGD(p, 0.1, 0.5)),
    "random": (RandomFeatures, lambda p: optim.SGD(p, 0.1)),
}


def build(name, seed):
    mg.seed(seed)
    make_model, make_optimizer = DESIGNS[name]
    model = make_model()
    return model, make_optimizer(model.parameters())


def train(model, optimizer, epochs=2, **settings):
    settings = {"loss": "cross_entropy", "batch_size": 8, "jit": False} | settings
    return mg.fit(model, X, y, optimizer=optimizer, epochs=epochs, **settings)


def outputs(model):
    return mg.predict(model, X[:3]).ravel().tolist()


def as_scores(outputs, labels):
    """One design ends in an RBM, whose probabilities 0.1.0 took for scores."""
    return losses.cross_entropy(1 * outputs, labels)


def go_on(model, optimizer):
    mg.seed(5)
    return train(model, optimizer, loss=as_scores).loss + outputs(model)


def stopped_early(epochs, checkpoint):
    """A schedule, and a best epoch that lies before the checkpoint's."""
    model, optimizer = build("batch_norm", 0)
    held_out = {"validation": (X[:6], y[5::-1]), "early_stopping": 6, "metrics": ["accuracy"]}
    history = train(model, optimizer, epochs, checkpoint=checkpoint, **held_out)
    return [history.best_epoch, *history.loss, *history.curves["val_loss"], *outputs(model)]


def steered(epochs, checkpoint):
    """A callback ends the schedule and changes a layer, and the loss has a parameter."""
    model, scale = build("batch_norm", 0)[0], mg.Value(1.0)
    optimizer = optim.Adam([*model.parameters(), scale], optim.LinearDecay(0.1, 50))

    def steer(history):
        if history.epochs == 2:
            optimizer.lr, model[3].p = 0.01, 0.1

    def loss(scores, labels):
        return losses.cross_entropy(scale * scores, labels)

    history = train(model, optimizer, epochs, loss=loss, callbacks=[steer], checkpoint=checkpoint)
    return [scale.item(), *history.loss, *outputs(model)]


def scaled(epochs, checkpoint):
    """Early stopping beside a parameter outside the model, with the best epoch still to come."""
    model, scale = build("mlp", 0)[0], mg.Value(1.0)
    settings = {
        "loss": lambda scores, labels: losses.cross_entropy(scale * scores, labels),
        "validation": (X, y),
        "early_stopping": 3,
    }
    optimizer = optim.SGD([scale, *model.parameters()], 0.1)
    history = train(model, optimizer, epochs, checkpoint=checkpoint, **settings)
    return [history.best_epoch, scale.item(), *history.loss, *outputs(model)]


def with_random_features(epochs, checkpoint):
    model, optimizer = build("random", 0)
    settings = {"validation": (X[:6], y[5::-1]), "early_stopping": 6, "checkpoint": checkpoint}
    return train(model, optimizer, epochs, **settings).loss + outputs(model)


def on_a_frame(epochs, checkpoint):
    import pandas as pd

    model, optimizer = build("mlp", 0)
    settings = {"loss": "hinge", "optimizer": optimizer, "epochs": epochs, "checkpoint": checkpoint}
    return mg.fit(model, pd.DataFrame(X, columns=[*"abc"]), y, **settings).loss + outputs(model)


RUNS = {run.__name__: run for run in (stopped_early, steered, scaled, with_random_features)}
RUNS["on_a_frame"] = on_a_frame


class Hiding(nn.Module):
    """0.1.0 did not count the layer in the namespace among the parameters."""

    def __init__(self):
        self.parts = SimpleNamespace(body=nn.Layer(3, 3, "tanh"))
        self.head = nn.Layer(3, 3)

    def forward(self, x):
        return self.head(self.parts.body(x))


def hiding(by_hand, frozen=False):
    mg.seed(0)
    model, scale = Hiding(), mg.Value(1.0)
    body = model.parts.body.parameters()
    for parameter in body:
        parameter.requires_grad = not frozen
    optimizer = optim.Adam([*body * by_hand, *model.parameters(), scale], 0.05)
    return model, optimizer, lambda scores, labels: losses.cross_entropy(scale * scores, labels)


def hidden_by_hand(epochs, checkpoint, by_hand=True, frozen=False):
    model, optimizer, loss = hiding(by_hand, frozen)
    return train(model, optimizer, epochs, loss=loss, checkpoint=checkpoint).loss + outputs(model)


def hidden_and_fixed(epochs, checkpoint):
    return hidden_by_hand(epochs, checkpoint, by_hand=False, frozen=True)


RUNS |= {run.__name__: run for run in (hidden_by_hand, hidden_and_fixed)}


def use_estimators(classifier, regressor):
    before = [*classifier.predict_proba(X[:2]).ravel(), *regressor.predict(X[:2])]
    classifier.partial_fit(X, y)
    regressor.partial_fit(X, X.sum(axis=1))
    return [*before, *classifier.loss_curve_, *regressor.loss_curve_]


def write():
    from minigrad.sklearn import MLPClassifier, MLPRegressor

    def keep(name, item):
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(item, protocol=4))

    FOLDER.mkdir()
    expected = {}
    for name in DESIGNS:
        model, optimizer = build(name, 0)
        train(model, optimizer)
        mg.save(FOLDER / f"{name}.safetensors", model)
        mg.save(FOLDER / f"{name}_and_optimizer.safetensors", model, optimizer)
        keep(name, (model, optimizer))
        expected[name] = {"outputs": outputs(model), "later": go_on(model, optimizer)}
    for name, run in RUNS.items():
        run(8, FOLDER / f"{name}.checkpoint")
        expected[name] = run(12, None)

    weight = mg.Value([1.0, 2.0], "weight")
    (weight**2).sum().backward()
    keep("values", (weight, mg.Value(3.0, requires_grad=False), mg.State([4.0], "count")))
    history = mg.History({"loss": [3.0, 2.0], "val_loss": [1.0, 4.0]}, best_epoch=1)
    keep("history", (history, mg.EarlyStopping(3)))
    keep("functions", (losses.mse, mg.sigmoid, mg.softmax, mg.jit(as_images)))
    estimators = (
        MLPClassifier(4, max_iter=3, random_state=0).fit(X, y),
        MLPRegressor(4, "logistic", solver="sgd", max_iter=3, random_state=0).fit(X, X.sum(axis=1)),
    )
    keep("estimators", estimators)
    expected["estimators"] = use_estimators(*estimators)
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
