"""What a `OneHotEncoder` gives."""

import tracemalloc

import numpy as np
import pytest

pytest.importorskip("sklearn")
from sklearn.preprocessing import OneHotEncoder

from minigrad.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_sparse_rows_give_what_dense_ones_do(kind):
    categories = np.random.default_rng(0).integers(0, 5, (60, 3))
    X, y, weight = OneHotEncoder().fit_transform(categories), categories[:, 0] % 2, np.arange(60)
    settings = {"max_iter": 4, "batch_size": 16, "early_stopping": True, "random_state": 0}
    sparse, dense = (kind(8, **settings).fit(rows, y, weight) for rows in (X, X.toarray()))
    np.testing.assert_allclose(sparse.coefs_[0], dense.coefs_[0])
    np.testing.assert_allclose(sparse.predict(X.tocsc()), dense.predict(X.toarray()))


def test_only_a_batch_is_ever_dense():
    categories = np.arange(10_000)[:, None] % 1000
    X = OneHotEncoder().fit_transform(categories)
    tracemalloc.start()
    try:
        MLPClassifier(4, max_iter=1).fit(X, categories[:, 0] % 2).predict(X)
        assert tracemalloc.get_traced_memory()[1] < 8 * 10_000 * 1000 / 4
    finally:
        tracemalloc.stop()
