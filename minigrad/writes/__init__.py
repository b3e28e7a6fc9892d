"""Writing in place, with NumPy's aliasing, although the graph and the transforms never do.

A write computes a new array, and leaves a pointer to it in the old one's `successor`. Whoever is
given the old one from then on follows the pointer, while the nodes that used it keep it as it was.
`successors.py` holds that idea, `log.py` makes many small writes cheap, and `functions.py` has
NumPy's ways to write.
"""

from . import functions  # noqa: F401 (importing it registers them)
