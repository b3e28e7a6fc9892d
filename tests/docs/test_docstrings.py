"""Every public name says what it is."""

import inspect
from importlib import import_module

import pytest

NAMESPACES = ["", ".random", ".nn", ".losses", ".optim", ".plot", ".sklearn"]


def public_names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        name
        for name, item in vars(module).items()
        if not name.startswith("_") and getattr(item, "__module__", "") == module.__name__
    ]


def public_methods(cls):
    """With properties, and with what it inherits from our own classes."""
    return {
        name
        for base in cls.__mro__
        if base.__module__.startswith("minigrad")
        for name, member in vars(base).items()
        if not name.startswith("_")
        and hasattr(member, "__get__")
        and not inspect.ismemberdescriptor(member)
    }


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_no_docstring_is_missing(namespace):
    if namespace == ".sklearn":
        pytest.importorskip("sklearn")
    module, docstrings = import_module(f"minigrad{namespace}"), {}
    for name in public_names(module):
        item = getattr(module, name)
        docstrings[name] = item.__doc__
        for method in public_methods(item) if inspect.isclass(item) else ():
            docstrings[f"{name}.{method}"] = inspect.getdoc(getattr(item, method))
    assert docstrings
    assert [name for name, text in docstrings.items() if not text] == []
