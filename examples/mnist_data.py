"""The MNIST digits of LeCun, Cortes and Burges, for the examples that train on them."""

import argparse
import gzip
import zlib
from pathlib import Path

import numpy as np


def parser(description):
    """A command line that takes `--data DIR`, to which an example adds its own options."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="a folder with MNIST's four idx files (default: download with scikit-learn)",
    )
    return parser


def load(folder=None):
    """`(X, y), (X_test, y_test)`: float32 pixels in [0, 1], shaped (N, 784), and int64 digits."""
    parts = download() if folder is None else [read_part(folder, p) for p in ("train", "t10k")]
    return [(X.reshape(len(X), -1).astype(np.float32) / 255, y.astype(np.int64)) for X, y in parts]


def download():
    try:
        from sklearn.datasets import fetch_openml

        X, y = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
    except (ImportError, OSError) as error:
        raise SystemExit(
            f"Could not download MNIST: {error}. That needs the internet and scikit-learn "
            '(pip install ".[sklearn]"). If you have the idx files, pass --data DIR.'
        ) from error
    return (X[:60_000], y[:60_000]), (X[60_000:], y[60_000:])


def read_part(folder, part):
    images, labels = read_idx(folder, f"{part}-images", 3), read_idx(folder, f"{part}-labels", 1)
    if len(images) != len(labels):
        raise SystemExit(f"{folder} has {len(images)} {part} images but {len(labels)} labels.")
    return images, labels


def read_idx(folder, name, ndim):
    """An idx file, gzipped or not: a type code, the size of each axis, then one byte an element."""
    paths = [
        path for path in sorted(Path(folder).glob(f"{name}?idx{ndim}-ubyte*")) if path.is_file()
    ]
    if not paths:
        raise SystemExit(f"{folder} holds no {name}-idx{ndim}-ubyte, with or without .gz.")
    try:
        raw = paths[0].read_bytes()
        raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
        code, *shape = np.frombuffer(raw, ">u4", 1 + ndim)
        if code != 0x800 + ndim:
            raise ValueError("it has another header")
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * ndim).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SystemExit(f"{paths[0]} is not a whole idx file: {error}.") from error
