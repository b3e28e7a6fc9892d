"""What both estimators share: scikit-learn's settings, turned into a call of `fit`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from math import ceil
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import losses, nn, optim, random
from ..core import State
from ..nn.settings import amount, choice, count, flag
from ..training import fit, predict
from ..training.data.arrays import checked_rows
from ..training.data.dataset import Dataset, as_weights, check_some_weight
from ..training.loop import HOWEVER_SHORT
from ..training.step import Loss
from .monitor import Monitor, Record
from .weights import Weights

FLOATS = (np.float64, np.float32)
# Fewer than `fit` asks for: an estimator is fitted again and again, and machine code is kept.
STEPS_WORTH_COMPILING = 200
# What the network and the optimizer are made from, besides their sizes.
DESIGN = (
    *("activation", "dropout", "solver", "learning_rate_init"),
    *("momentum", "nesterovs_momentum", "beta_1", "beta_2", "epsilon"),
)
NO_NETWORK = "This %(name)s has no network to take the weights yet. Call fit or partial_fit first."
NO_OUT_ACTIVATION = (
    "out_activation_ would do nothing here. For the last layer's raw outputs, call "
    "mg.predict(estimator.model_, X), and apply your function to them."
)


@dataclass(repr=False, eq=False)
class BaseMLP(BaseEstimator):
    """A subclass turns its targets into numbers, and chooses the loss and the outputs."""

    hidden_layer_sizes: Any = (100,)
    activation: str | Callable[[Any], Any] = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: int = 10
    dropout: float = 0.0

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, (inputs, outputs). Changing them changes the network."""
        return Weights("coefs_", [layer.weight for layer in self.model_.layers])

    @coefs_.setter
    def coefs_(self, arrays: Any) -> None:
        check_is_fitted(self, "model_", msg=NO_NETWORK)
        self.coefs_[:] = arrays

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases, (outputs,). Changing them changes the network."""
        biases = [layer.bias for layer in self.model_.layers if layer.bias is not None]
        return Weights("intercepts_", biases)

    @intercepts_.setter
    def intercepts_(self, arrays: Any) -> None:
        check_is_fitted(self, "model_", msg=NO_NETWORK)
        self.intercepts_[:] = arrays

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __setattr__(self, name: str, setting: Any) -> None:
        if name == "out_activation_":  # it would change the predictions of scikit-learn's
            raise AttributeError(NO_OUT_ACTIVATION)
        super().__setattr__(name, setting)

    def _targets(self, y: Any, weight: Any, fresh: bool, **options: Any) -> tuple[Any, Any, int]:
        """The targets as numbers, each row's weight or None, and the number of outputs."""
        raise NotImplementedError

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _score(self, outputs: np.ndarray, y: np.ndarray, weight: Any) -> float:
        """What `score` would give, for targets that are already numbers."""
        raise NotImplementedError

    def _strata(self, y: np.ndarray) -> Any:
        return None

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        X = validate_data(self, X, reset=False, dtype=FLOATS, accept_sparse="csr")
        return predict(self.model_, X)

    def _learn(self, X: Any, y: Any, weight: Any, partial: bool, **options: Any) -> None:
        self._check_settings(partial)
        fresh = not (hasattr(self, "model_") and (partial or self.warm_start))
        with _unchanged_on_error(self):
            X, y = validate_data(
                self, X, y, reset=fresh, dtype=FLOATS, multi_output=True, accept_sparse="csr"
            )
            weight = None if weight is None else as_weights(weight, X.shape[0])
            if weight is not None and weight.ndim > 1:
                raise ValueError(f"sample_weight needs one number a row, not shape {weight.shape}.")
            check_some_weight(weight)
            y, weight, self.n_outputs_ = self._targets(y, weight, fresh, **options)
            check_some_weight(weight, "class_weight")
            data = Dataset(X, checked_rows(y, "y")[:], weight)  # a sparse X stays so
            if data.weight is not None:  # so that a row of weight 0 is the same as no row
                data = data.take(np.flatnonzero(data.weight))

            if fresh:
                self._generator = check_random_state(self.random_state)
                self.t_, self._mean_weight = 0, 1.0
                self.loss_curve_: list[float] = []
            with _own_random_stream() as stream:
                self._build(X, fresh, partial)
                data, held_out = self._split(data) if self.early_stopping else (data, None)
                stream.data = self._generator.randint(2**63, size=1, dtype=np.uint64)
                self._train(data, held_out, partial)

    def _build(self, X: np.ndarray, fresh: bool, partial: bool) -> None:
        """The network and the optimizer. `partial_fit` keeps those that still fit the settings."""
        hidden = self.hidden_layer_sizes
        hidden = [count("hidden_layer_sizes", n) for n in (hidden if np.ndim(hidden) else [hidden])]
        sizes = [*hidden, self.n_outputs_]
        design = [sizes, *[getattr(self, name) for name in DESIGN]]
        if fresh or not partial or design != self._design:
            self.model_: nn.MLP = self._network(X, sizes, None if fresh else self.model_)
            self.optimizer_, self._record = self._optimizer(), Record()
            self._design: list[Any] = design

    def _train(self, data: Dataset, held_out: Dataset | None, partial: bool) -> None:
        model, rows, epochs = self.model_, data.X.shape[0], 1 if partial else self.max_iter
        size = min(rows, 200 if self.batch_size == "auto" else int(self.batch_size))
        # A loss is a weighted mean, in which a lone row's weight would cancel. So the rows of one
        # partial_fit count by how their weight compares with that of all rows so far.
        mean = 1.0 if data.weight is None else float(data.weight.mean())
        earlier = self.t_ / (self.t_ + rows) if partial else 0
        self._mean_weight = mean + earlier * (self._mean_weight - mean)
        loss = _scaled(self._loss(), mean / self._mean_weight)
        compiling = epochs * ceil(rows / size) >= STEPS_WORTH_COMPILING

        monitor = Monitor(self, rows, held_out)
        history = fit(
            model,
            data.X,
            data.y,
            loss=loss,
            optimizer=self.optimizer_,
            epochs=epochs,
            batch_size=size,
            shuffle=self.shuffle,
            sample_weight=None if data.weight is None else data.weight / mean,
            penalty=_Penalty(0.5 * self.alpha / self._mean_weight) if self.alpha else None,
            callbacks=[monitor],
            jit=HOWEVER_SHORT if compiling else False,  # type: ignore[arg-type]
            progress=bool(self.verbose),
        )

        if monitor.best_state:
            model.load_state_dict(monitor.best_state)
        self.loss_curve_ = self.loss_curve_ + history.loss
        self.loss_, self.n_iter_ = history.loss[-1], history.epochs
        self.n_layers_ = len(model.layers) + 1
        self.best_loss_ = None if monitor.scores else min(self.loss_curve_)
        self.validation_scores_ = monitor.scores or None
        self.best_validation_score_ = max(monitor.scores, default=None)
        if not partial and not monitor.converged:
            message = f"Training had not converged after max_iter={epochs} epochs. Allow more."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _network(self, X: np.ndarray, sizes: list[int], before: nn.MLP | None) -> nn.MLP:
        """A network with the weights of the one before, or with Glorot's uniform ones."""
        activation = "sigmoid" if self.activation == "logistic" else self.activation
        model = nn.MLP(X.shape[1], sizes, activation, dropout=self.dropout, dtype=X.dtype)
        if before is not None:
            if [layer.n_out for layer in before.layers] != sizes:
                raise ValueError(f"For layers of sizes {sizes}, set warm_start=False and call fit.")
            model.load_state_dict(before.state_dict())
            for new, old in zip(model.parameters(), before.parameters()):
                new.requires_grad = old.requires_grad
            return model
        for layer in model.layers:
            bound = ((2 if activation == "sigmoid" else 6) / (layer.n_in + layer.n_out)) ** 0.5
            for parameter in layer.parameters():
                parameter.data = self._generator.uniform(-bound, bound, parameter.shape)
        return model

    def _optimizer(self) -> optim.Optimizer:
        parameters, rate = self.model_.parameters(), self.learning_rate_init
        if self.solver == "adam":
            return optim.Adam(parameters, rate, (self.beta_1, self.beta_2), self.epsilon)
        nesterov = self.nesterovs_momentum and self.momentum > 0
        return optim.SGD(parameters, rate, self.momentum, nesterov)

    def _split(self, data: Dataset) -> tuple[Dataset, Dataset]:
        training, held_out = train_test_split(
            np.arange(data.X.shape[0]),
            test_size=self.validation_fraction,
            random_state=self._generator,
            stratify=self._strata(data.y),
        )
        if len(held_out) < 2:
            raise ValueError("Early stopping needs 2 or more rows. Raise validation_fraction.")
        return data.take(training), data.take(held_out)

    def _check_settings(self, partial: bool) -> None:
        choice("solver", self.solver, ("adam", "sgd"))
        choice("learning_rate", self.learning_rate, ("constant", "invscaling", "adaptive"))
        for name in ("alpha", "tol", "power_t", "learning_rate_init", "epsilon"):
            amount(name, getattr(self, name))
        for name in ("validation_fraction", "beta_1", "beta_2", "dropout"):
            amount(name, getattr(self, name), below=1)
        for name in ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"):
            flag(name, getattr(self, name))
        if not self.learning_rate_init:
            raise ValueError("learning_rate_init must be above 0.")
        amount("momentum", self.momentum, most=1)
        count("max_iter", self.max_iter)
        if self.n_iter_no_change != np.inf:
            count("n_iter_no_change", self.n_iter_no_change)
        if self.batch_size != "auto":
            count("batch_size", self.batch_size)
        if partial and self.early_stopping:
            raise ValueError("partial_fit runs one epoch, so it needs early_stopping=False.")


class _Penalty:
    """scikit-learn's. Its strength is a `State`, so that another needs no new trace."""

    def __init__(self, strength: float) -> None:
        self.strength = State(float(strength))

    def __call__(self, model: nn.MLP, x: Any) -> Any:
        return self.strength.data / len(x) * losses.l2([layer.weight for layer in model.layers])


def _scaled(loss: Loss, factor: float) -> Loss:
    @wraps(loss)  # `fit` looks for the argument `weight`
    def scaled(*args: Any, **kwargs: Any) -> Any:
        return factor * loss(*args, **kwargs)

    return loss if factor == 1 else scaled


@contextmanager
def _unchanged_on_error(estimator: BaseMLP) -> Iterator[None]:
    before = dict(vars(estimator))
    parts = [before[name] for name in ("model_", "optimizer_") if name in before]
    states = [part.state_dict() for part in parts]  # partial_fit trains these very ones
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        for part, state in zip(parts, states):
            part.load_state_dict(state)
        raise


@contextmanager
def _own_random_stream() -> Iterator[Any]:
    """The state of `mg.random`, which is put back afterwards."""
    stream = random.counter()
    before = stream.data.copy()
    try:
        yield stream
    finally:
        stream.data = before
