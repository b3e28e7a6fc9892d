"""A parameter search on a Dask cluster of two processes, on loopback."""

import numpy as np
import pytest

distributed = pytest.importorskip("distributed")
pytest.importorskip("sklearn")

import joblib  # noqa: E402
from sklearn.datasets import load_iris  # noqa: E402
from sklearn.model_selection import GridSearchCV  # noqa: E402

from minigrad.sklearn import MLPClassifier  # noqa: E402


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_search_on_a_cluster_finds_what_it_finds_here():
    def own_loss(scores, labels):  # travels by value, as one from a notebook would
        return np.mean((scores - (labels[:, None] == np.arange(3))) ** 2)

    X, y = load_iris(return_X_y=True)
    model = MLPClassifier(8, dropout=0.1, batch_size=25, max_iter=50, random_state=0)
    grid = {"learning_rate_init": [0.0001, 0.01], "loss": ["log_loss", own_loss]}
    here, there = (GridSearchCV(model, grid, cv=3, error_score="raise") for _ in range(2))
    here.fit(X, y)

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **loopback) as cluster,
        distributed.Client(cluster, timeout=60) as client,
        joblib.parallel_config(backend="dask"),
    ):
        # Closing the client ends a search that hangs.
        client.loop.add_callback(client.loop.call_later, 120, client.close)
        there.set_params(n_jobs=-1).fit(X, y)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    scores = there.cv_results_["mean_test_score"]
    assert scores.tolist() == here.cv_results_["mean_test_score"].tolist()
    assert scores.max() > 0.9 > scores.min()
    assert np.array_equal(there.predict(X), here.predict(X))
