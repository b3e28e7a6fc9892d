"""The functions that NumPy itself writes in terms of others, without converting their arguments."""

import numpy as np

from ..arrays import implements

_NAMES = {
    np: "hstack vstack dstack hsplit vsplit dsplit unstack flip ptp "
    "diag_indices_from tril_indices_from triu_indices_from flatnonzero argwhere "
    "unique_all unique_counts unique_inverse unique_values union1d allclose",
    np.linalg: "diagonal trace",
}

for module, names in _NAMES.items():
    for name in names.split():
        if function := getattr(module, name, None):  # some are new in NumPy 2.1
            implements(function)(function.__wrapped__)
