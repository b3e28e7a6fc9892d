"""The networks with no dropout and no convolution."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from ..timing import Run
from ..workloads import MOMENTUM, Workload


def epochs(w: Workload, x: np.ndarray, y: np.ndarray) -> Run:
    warnings.simplefilter("ignore", ConvergenceWarning)
    model = (MLPClassifier if w.classifies else MLPRegressor)(
        hidden_layer_sizes=w.sizes[1:-1],
        activation=w.activation,
        solver="adam" if w.adam else "sgd",
        # It descends half the squared error summed over the outputs; the others take the mean.
        learning_rate_init=w.lr if w.classifies else w.lr * 2 / w.sizes[-1],
        momentum=MOMENTUM,
        nesterovs_momentum=False,
        alpha=0.0,
        batch_size=w.batch,
        shuffle=len(x) > w.batch,
        n_iter_no_change=10**9,
        warm_start=True,
        max_iter=1,
    )
    y = y.ravel() if w.sizes[-1] == 1 else y
    model.fit(x, y)  # only a fitted model takes weights
    model.coefs_, model.intercepts_ = w.weights()[::2], w.weights()[1::2]
    factor = 1 if w.classifies else 2
    return lambda n: factor * float(model.set_params(max_iter=n).fit(x, y).loss_)
