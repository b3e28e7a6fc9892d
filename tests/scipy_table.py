"""More rows for the function table: SciPy's ufuncs, and `minigrad.scipy`."""

import scipy.special
from function_table import call, rows, unary

for names, arguments in [
    ("erf erfc ndtr log_ndtr expit log_expit", unary(-4, 4)),
    ("gamma gammaln psi", unary(0.5, 4)),
    ("logit", unary(0.1, 0.9)),
    ("betaln xlogy xlog1py", lambda d: call(*(d.array(s, 0.5, 4) for s in d.broadcastable(2)))),
]:
    for title in names.split():
        function = getattr(scipy.special, title)
        rows(f"scipy.special.{title}", ours=function, reference=function)(arguments)
