"""A cross-validated search over a pipeline, with our estimators and with scikit-learn's.

The section covers the digits that come with scikit-learn. For three public tables as well, run
`python -m benchmarks.search --data DIR` on a folder that holds the files named in `TABLES`.

The wine data is by Cortez, Cerdeira, Almeida, Matos and Reis (2009). The cars are Quinlan's version
of StatLib's data, as tidied by seaborn. The penguins were measured by Kristen Gorman and the Palmer
Station programme.
"""

import argparse
import warnings
from importlib import import_module
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any

from .timing import OURS, Bench, call_in_new_process, duration, heading, line, timed

PEER = "scikit-learn"
MODULES = {OURS: "minigrad.sklearn", PEER: "sklearn.neural_network"}
GRID = {
    "mlp__hidden_layer_sizes": [(50,), (100,)],
    "mlp__alpha": [0.0001, 0.01, 1.0],
    "mlp__learning_rate_init": [0.001, 0.01],
}
# The file, its separator, the target and the estimator.
TABLES = {
    "penguins": ("penguins.csv", ",", "species", "MLPClassifier"),
    "wine": ("winequality-red.csv", ";", "quality", "MLPRegressor"),
    "mpg": ("mpg.csv", ",", "mpg", "MLPRegressor"),
}


def problem(name: str, folder: str) -> tuple[Any, Any, Any, str]:
    """Inputs, targets, the step that prepares the inputs, and the estimator's name."""
    from sklearn.compose import make_column_transformer
    from sklearn.datasets import load_digits
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    if name == "digits":
        return *load_digits(return_X_y=True), StandardScaler(), "MLPClassifier"

    import pandas

    file, separator, target, estimator = TABLES[name]
    X = pandas.read_csv(Path(folder, file), sep=separator).drop(columns="name", errors="ignore")
    y = X.pop(target)
    prepare = make_column_transformer(
        (OneHotEncoder(sparse_output=False), list(X.select_dtypes(exclude="number"))),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    return X, y, prepare, estimator


def search(library: str, name: str, folder: str, seed: int) -> tuple[float, float]:
    """The seconds that the whole search takes, compiling included, and its best mean score."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.pipeline import Pipeline

    warnings.simplefilter("ignore", ConvergenceWarning)
    X, y, prepare, estimator = problem(name, folder)
    mlp = getattr(import_module(MODULES[library]), estimator)(random_state=seed)
    pipeline = Pipeline([("prepare", prepare), ("mlp", mlp)])
    folds = KFold(5, shuffle=True, random_state=0)
    seconds, result = timed(GridSearchCV(pipeline, GRID, cv=folds, error_score="raise").fit, X, y)
    return seconds, float(result.best_score_)


def grid(bench: Bench, folder: str = "") -> None:
    """Each round is another seed, and each search has a new process."""
    columns = [OURS, PEER, "ratio", f"{OURS}'s score", f"{PEER}'s score"]
    heading("A grid search: 12 settings, 5 folds", columns)
    for name in bench.chosen(["digits", *TABLES] if folder else ["digits"]):
        rounds = [
            [call_in_new_process(search, library, name, folder, seed) for library in MODULES]
            for seed in range(bench.rounds)
        ]
        times, scores = zip(*[zip(*results) for results in zip(*rounds)])
        ours, theirs = map(median, times)
        spreads = [f"{mean(s):.4f}" + (f" ± {stdev(s):.4f}" if s[1:] else "") for s in scores]
        line(name, duration(ours), duration(theirs), f"**{theirs / ours:.3g}**", *spreads)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the tables")
    parser.add_argument("--rows", default="", help="only rows that match this regular expression")
    parser.add_argument("--rounds", type=int, default=3, help="seeds, each timed once")
    options = parser.parse_args()
    from .search import grid as importable  # a new process finds `search` by its module's name

    importable(Bench(options.rows, options.rounds, 0), str(options.data.resolve()))
