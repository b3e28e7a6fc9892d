"""What other libraries call things, and how we spell them.

Errors quote this table, and docs/coming-from.md repeats it. None of these names is an alias: each
is missing, and its error says what to write.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import partial, wraps
from inspect import getattr_static
from opcode import opmap
from types import ModuleType
from typing import Any, NoReturn, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")

# By library: its names, separated by spaces, and ours. `v` is a Value and `model` a Module.
HABITS = {
    "micrograd": {
        "v._prev": "`v.parents`",
        "v._op": "`v.op`; `mg.draw(v)` draws the graph",
        "v._backward": "`v.backward()`; `mg.primitive` gives a new operation its derivative",
        "nn.Neuron": "`nn.Layer(n_in, 1)`",
        "mg.engine": "`from minigrad import Value`",
    },
    "PyTorch": {
        "dim=": "`axis=`",
        "keepdim=": "`keepdims=`",
        "unbiased=": "`ddof=1`",
        "gradient=": "`grad=`",
        "retain_graph=": "plain `backward()`, which keeps the graph",
        "create_graph=": "`mg.grad`, whose result can be differentiated again",
        "set_to_none=": "plain `zero_grad()`",
        "mg.tensor mg.Tensor nn.Parameter": "`mg.Value(x)`; plain arrays are the constants",
        "mg.from_numpy mg.as_tensor": "the array itself",
        "mg.cat": "`np.concatenate`",
        "mg.manual_seed": "`mg.seed`",
        "mg.randn mg.rand mg.randint": "`mg.random.normal`, `uniform` or `integers`",
        "mg.randn_like mg.rand_like": "`mg.random.normal_like` or `uniform_like`",
        "mg.compile": "`mg.jit`",
        "mg.autograd": "`mg.grad`, `mg.jacobian`, `mg.hessian` or `mg.primitive`",
        "mg.inference_mode": "`mg.no_grad()`",
        "mg.utils": "`mg.fit`, which takes arrays, or PyTorch's own `DataLoader`",
        "v.numpy": "`v.data`",
        "v.unsqueeze": "`np.expand_dims(v, axis)` or `v[:, None]`",
        "v.view v.view_as v.reshape_as v.unflatten": "`v.reshape(shape)`",
        "v.permute v.t": "`v.transpose(axes)` or `v.T`",
        "v.expand v.expand_as": "`np.broadcast_to(v, shape)`",
        "v.dim v.numel": "`v.ndim` or `v.size`",
        "v.clone v.contiguous": "`v.copy()`",
        "v.float v.double v.long v.int v.bool v.type_as": "`v.astype(dtype)`",
        "v.cpu v.cuda": '`v.to("cpu")` or `v.to("cuda")`',
        "v.abs v.pow v.square": "`abs(v)` or `v ** n`",
        "v.add v.sub v.mul v.div": "`+`, `-`, `*` or `/`",
        "v.matmul v.mm v.bmm": "`a @ b`",
        "v.add_ v.sub_ v.mul_ v.div_": "`v += x` and so on; for a parameter, under `mg.no_grad()`",
        "v.zero_ v.fill_ v.copy_": "`v[...] = x`; for a parameter, under `mg.no_grad()`",
        "v.clamp": "`v.clip(low, high)`",
        "v.norm": "`np.linalg.norm(v)`",
        "v.softmax v.log_softmax v.logsumexp": "`mg.softmax(v)` and so on",
        "v.masked_fill": "`np.where(mask, x, v)`",
        "v.gather": "`np.take_along_axis(v, index, axis)`",
        "v.scatter_add v.scatter_add_ v.index_add v.index_add_": "`v.at[index].add(x)`",
        "v.new_zeros v.new_ones": "`np.zeros_like(v, shape=shape)` or `np.ones_like`",
        "v.chunk v.split v.unbind": "`np.split(v, parts, axis)` or `np.unstack(v)`",
        "v.topk": "`np.sort` or `np.argsort`, and a slice",
        "v.requires_grad_": "`v.requires_grad = True`",
        "v.retain_grad": "`v.grad`, which every node keeps",
        "v.grad_fn v.is_leaf": "`v.op`, which is None for a leaf",
        "nn.Linear": "`nn.Layer`, whose weight is `(in, out)`",
        "nn.ReLU nn.LeakyReLU": "the function `mg.relu` or `mg.leaky_relu`",
        "nn.GELU nn.SiLU": "`mg.gelu` or `mg.silu`",
        "nn.Sigmoid nn.Tanh nn.Softplus": "`mg.sigmoid`, `np.tanh` or `mg.softplus`",
        "nn.Softmax nn.LogSoftmax": "`mg.softmax` or `mg.log_softmax`",
        "nn.Identity": "`lambda x: x`",
        "nn.BatchNorm1d nn.BatchNorm2d": "`nn.BatchNorm`",
        "nn.AdaptiveAvgPool2d": "`x.mean(axis=(2, 3))` for one number a channel",
        "nn.MaxPool1d nn.AvgPool1d": "`nn.MaxPool2d((1, k))` or `AvgPool2d`, on `x[:, :, None]`",
        "nn.RNNCell nn.GRUCell nn.LSTMCell": "`nn.LSTM` and so on, on one step: `x[:, None]`",
        "nn.Transformer nn.TransformerEncoder nn.TransformerEncoderLayer": (
            "a module of `nn.MultiheadAttention`, `nn.LayerNorm` and `nn.MLP`"
        ),
        "nn.Unflatten": "`lambda x: x.reshape(len(x), *shape)`",
        "nn.ModuleList nn.ModuleDict nn.ParameterList": "a plain list or dict",
        "nn.MSELoss losses.mse_loss": "`losses.mse`",
        "nn.L1Loss losses.l1_loss": "`losses.mae`",
        "nn.HuberLoss nn.SmoothL1Loss": "`losses.huber`",
        "nn.CrossEntropyLoss nn.NLLLoss losses.nll_loss": "`losses.cross_entropy`, on logits",
        "nn.BCEWithLogitsLoss nn.BCELoss losses.binary_cross_entropy_with_logits": (
            "`losses.binary_cross_entropy`, on logits"
        ),
        "nn.functional": "the functions in `mg`, `losses` and NumPy",
        "nn.init": "`layer.weight.data = array`",
        "nn.utils": "`optim.clip_grad_norm` or `optim.clip_grad_value`",
        "optim.lr_scheduler": "a schedule as the rate: `lr=optim.CosineDecay(...)`, in steps",
        "optim.clip_grad_norm_": "`optim.clip_grad_norm`",
        "model.modules model.children model.named_children model.apply": (
            "a loop over `model.named_modules()`"
        ),
        "model.cpu model.cuda": '`model.to("cpu")` or `model.to("cuda")`',
        "model.float model.double": '`model.astype("float32")` or `"float64"`',
        "model.requires_grad_": "`model.freeze()` or `model.unfreeze()`",
        "model.register_buffer": "an attribute that is an `mg.State`",
        "model.register_parameter model.add_module": "a plain attribute",
    },
    "JAX": {
        "mg.jacfwd mg.jacrev": "`mg.jacobian`",
        "mg.lax": "`mg.scan`, `mg.while_loop`, `np.where` or `v.detach()`",
        "mg.stop_gradient": "`v.detach()`",
        "mg.custom_vjp mg.custom_jvp": "`mg.primitive`",
        "mg.remat": "`mg.checkpoint`",
        "mg.tree mg.tree_util mg.tree_map": (
            "a comprehension over the dict or list; `mg.flatten` makes one vector of a model"
        ),
        "mg.device_put": '`v.to("cuda")`',
        "random.PRNGKey random.key": "`mg.seed(n)` once; draws take no key",
        "v.block_until_ready": "`v` itself",
        "nn.Dense": "`nn.Layer(n_in, n_out)`",
        "nn.relu nn.gelu nn.sigmoid nn.softmax nn.log_softmax": "`mg.relu` and so on",
        "nn.one_hot": "`labels[..., None] == np.arange(classes)`",
        "optim.adam optim.adamw optim.sgd": "`optim.Adam(model.parameters())` and so on",
    },
}

# Calls of names that NumPy has too, by what NumPy or Python then says.
CALLS = {
    "'int' object is not callable": " For PyTorch's size(axis), use `v.shape[axis]`.",
    "order must be str, not int": " For PyTorch's flatten(1), use `v.reshape(len(v), -1)`.",
    r"sub-type of ndarray|interpret '-?\d+' as a": " For PyTorch's view, use `v.reshape(shape)`.",
}


def hint(name: str) -> str:
    """A sentence to add to an error about `name`, such as "v.numpy" or "dim=". It may be empty."""
    for library, habits in HABITS.items():
        for theirs, ours in habits.items():
            if name in theirs.split():
                return f" For {library}'s {name.rpartition('.')[2]}, use {ours}."
    return ""


def advise(error: Exception) -> None:
    """Add a note if Python or NumPy has refused a habit, as on a model's plain input."""
    text = str(error)
    advice = [ours for symptom, ours in CALLS.items() if re.search(symptom, text)]
    advice += [hint(f"{name}=") for name in re.findall(r"keyword argument '(\w+)'", text)]
    if isinstance(error, AttributeError) and hasattr(error.obj, "ndim"):
        advice.append(hint(f"v.{error.name}"))
    if (note := "".join(advice).strip()) not in text + "".join(getattr(error, "__notes__", ())):
        error.add_note(note)


def hinting(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, with advice when it is given another library's keyword."""

    @wraps(function)
    def hinted(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            advise(error)
            raise

    return hinted


def missing(module: str, name: str) -> Exception:
    """The error for a name that one of our modules lacks, for its `__getattr__` to raise."""
    short = "mg" if module == "minigrad" else module.rpartition(".")[2]
    advice = hint(f"{short}.{name}")
    if not advice and short == "mg" and name in np.__all__ and not name.startswith("_"):
        advice = f" Use NumPy's own `np.{name}`, which works with Values."
    # An import statement would put its own words in place of an AttributeError's.
    is_import = advice and _is_importing() and f"{module}.{name}" not in sys.modules
    text = f"module {module!r} has no attribute {name!r}{'.' * bool(advice)}{advice}"
    return ImportError(text) if is_import else AttributeError(text)


def _is_importing() -> bool:
    """Whether a `from ... import` statement asked our caller's caller for a name."""
    frame = sys._getframe(2).f_back
    return frame is not None and frame.f_code.co_code[frame.f_lasti] == opmap["IMPORT_FROM"]


class Missing:
    """An attribute that is not there. A `__getattr__` would slow down all those that are."""

    def __init__(self, kind: type, name: str) -> None:
        self.kind, self.name = kind, name

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        attribute, later = self.name.partition(".")[2], super(self.kind, instance)
        if hasattr(later, attribute):  # a user's mixin has it
            return getattr(later, attribute)
        raise AttributeError(f"{owner.__name__} has no attribute {attribute!r}.{hint(self.name)}")


def explain(*modules: ModuleType, **classes: type) -> None:
    """Give hints to the errors of these modules, and of these classes, by their names in HABITS."""
    for module in modules:
        vars(module)["__getattr__"] = partial(_refuse, module.__name__)
    for name in " ".join(theirs for habits in HABITS.values() for theirs in habits).split():
        owner, _, attribute = name.partition(".")
        if owner in classes and not hasattr(classes[owner], attribute):
            setattr(classes[owner], attribute, Missing(classes[owner], name))
    for kind in classes.values():
        kind.__dir__ = _present  # type: ignore[method-assign,assignment]


def _refuse(module: str, name: str) -> NoReturn:
    raise missing(module, name)


def _present(self: Any) -> list[str]:
    """What completion offers."""
    return [k for k in object.__dir__(self) if type(getattr_static(self, k, None)) is not Missing]
