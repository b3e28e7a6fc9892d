"""What the programs need of a library, under one set of names."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..timing import OURS

Function = Callable[..., Any]
Program = tuple[Function, list[Any]]  # what is to be compiled, and its arguments


class Library(NamedTuple):
    np: Any
    jit: Function
    grad: Function
    jvp: Function
    jacobian: Function
    vmap: Function
    scan: Function
    while_loop: Function
    logsumexp: Function
    sigmoid: Function
    put: Function = lambda args: args
    wait: Function = lambda results: results


def library(name: str) -> Library:
    if name == OURS:
        import minigrad as mg

        transforms = mg.jit, mg.grad, mg.jvp, mg.jacobian, mg.vmap, mg.scan, mg.while_loop
        return Library(np, *transforms, mg.logsumexp, mg.sigmoid)

    import jax

    jax.config.update("jax_enable_x64", True)
    transforms = jax.jit, jax.grad, jax.jvp, jax.jacrev, jax.vmap
    loops = jax.lax.scan, jax.lax.while_loop
    functions = jax.nn.logsumexp, jax.nn.sigmoid, jax.device_put, jax.block_until_ready
    return Library(jax.numpy, *transforms, *loops, *functions)
