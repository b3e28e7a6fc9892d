"""Small writes to a large array, kept aside so that none of them copies the whole."""

from itertools import pairwise

import numpy as np

from ..arrays import Array
from ..ops.indexing import pick
from ..ops.shapes import concatenate, reshaped


class Log:
    """An array as the pieces that were written to it. The first is all that it held before.

    The element at flat position `i` is element `offset[i]` of the piece numbered `piece[i]`.
    Pieces are read with ordinary primitives, so every transform sees a program of linear size.
    """

    def __init__(self, whole: Array) -> None:
        self.pieces = [whole]
        self.places = np.arange(whole.size).reshape(whole.shape)
        self.piece, self.offset = np.zeros(whole.size, int), np.arange(whole.size)

    def write(self, places: np.ndarray, values: Array) -> None:
        """`values` has the shape of `places`. Of a place that is repeated, the last counts."""
        self.piece[places] = len(self.pieces)
        self.offset[places] = np.arange(places.size).reshape(places.shape)
        self.pieces.append(values)

    def read(self, places: np.ndarray) -> Array:
        """The elements at these places, of which there is at least one."""
        piece, offset = self.piece[places].ravel(), self.offset[places].ravel()
        if (piece == piece[0]).all():
            return _take(self.pieces[piece[0]], offset.reshape(places.shape))
        order = np.argsort(piece, kind="stable")
        piece, offset = piece[order], offset[order]
        ends = [0, *np.flatnonzero(np.diff(piece)) + 1, len(piece)]
        parts = [_take(self.pieces[piece[i]], offset[i:j]) for i, j in pairwise(ends)]
        return _take(concatenate(*parts, axis=0), np.argsort(order).reshape(places.shape))


def _take(x: Array, offsets: np.ndarray) -> Array:
    """`x.flat[offsets]`. Flattening `x` itself would give each read a gradient of its full size."""
    flat = offsets.ravel()
    if flat.size == x.size and (flat == np.arange(flat.size)).all():
        return reshaped(x, offsets.shape)
    if not x.shape:
        return np.broadcast_to(x, offsets.shape)
    if not offsets.shape:
        return pick(x, np.unravel_index(offsets, x.shape))
    index = np.unravel_index(flat, x.shape)
    box = tuple(slice(int(i[0]), int(i[-1]) + 1) for i in index)
    sizes = [part.stop - part.start for part in box]
    if min(sizes) > 0 and np.prod(sizes) == flat.size:  # slices are quicker, and compile better
        within = np.unravel_index(np.arange(flat.size), sizes)
        if all((i - i[0] == j).all() for i, j in zip(index, within)):
            return reshaped(pick(x, box), offsets.shape)
    return reshaped(pick(x, index), offsets.shape)
