"""Write the reference from the docstrings. With --check, only say whether it is current.

pdoc finds the members, their signatures and their docstrings, and this sets them in Markdown.
"""

import inspect
import pkgutil
import re
import sys
import warnings
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pdoc.doc import Class, Doc, Function, Module

import minigrad

HERE = Path(__file__).parent
# Public, although `import minigrad` does not export them: each mirrors the library of its name.
MIRRORS = {"numpy", "scipy", "sklearn"}
INDEX = """# Reference

Every public name. `python docs/reference/regenerate.py` writes these pages from the docstrings, so
make your changes there.

| module | |
|---|---|
"""


def is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == "minigrad"


def modules(module: ModuleType) -> Iterator[Module]:
    """This module and those that it exports."""
    # This also loads the lazy names, which pdoc would not see.
    exported = [getattr(module, name) for name in getattr(module, "__all__", [*vars(module)])]
    yield Module(module)
    for inner in sorted(filter(inspect.ismodule, exported), key=lambda inner: inner.__name__):
        if inner.__name__.startswith(f"{module.__name__}."):
            yield from modules(inner)


def members(parent: Module | Class) -> Iterator[Doc]:
    """The public members that are ours, and not NumPy's or scikit-learn's."""
    for name, member in sorted(parent.members.items()):
        if name.startswith("_") or isinstance(member, Module):
            continue
        item = getattr(parent.obj, name, None)
        if isinstance(item, minigrad.habits.Missing):
            continue
        if isinstance(parent, Module) and not callable(item) and is_ours(type(item).__module__):
            # An object with methods, such as a distribution.
            member = Class(member.modulename, member.qualname, type(item), member.taken_from)
            home = type(item).__module__
        elif callable(item):
            home = getattr(item, "__module__", None) or ""
            if not isinstance(member, Class):  # to pdoc, a primitive is a variable
                member = Function(member.modulename, member.qualname, item, member.taken_from)
        else:
            home = member.taken_from[0] if member.docstring else ""
        if is_ours(home):
            yield member


def call(member: Doc) -> str:
    """How to call it, without annotations, and with functions that are defaults by their names."""
    function = member.members.get("__init__") if isinstance(member, Class) else member
    if not isinstance(function, Function):
        return ""
    parameters = function.signature.parameters.values()
    bare = inspect.Signature(
        [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    )
    return re.sub(r"<(?:function |class ')(?:\w+\.)*(\w+)[^>]*>", r"\1", f"`{member.name}{bare}`")


def markdown(docstring: str) -> str:
    """Docstrings are Markdown already, but for paragraphs that are aligned in columns."""
    paragraphs = docstring.split("\n\n")
    return "\n\n".join(f"```text\n{p}\n```" if "  " in p else p for p in paragraphs)


def entry(member: Doc, level: str) -> list[str]:
    return [f"{level} {member.qualname}", call(member), markdown(member.docstring)]


def page(module: Module) -> str:
    paragraphs = [f"# {module.fullname}", markdown(module.docstring)]
    classes = [member for member in members(module) if isinstance(member, Class)]
    for member in members(module):
        paragraphs += entry(member, "##")
        if isinstance(member, Class):
            bases = [base for base in classes if base.obj in member.obj.__mro__[1:]]
            paragraphs += [f"It inherits from [{b.name}](#{b.name.lower()})." for b in bases]
            inherited = {inner.taken_from for base in bases for inner in members(base)}
            for inner in members(member):
                if inner.taken_from not in inherited:
                    paragraphs += entry(inner, "###")
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def pages() -> dict[str, str]:
    """The text of each file, by its name."""
    present = MIRRORS & {info.name for info in pkgutil.iter_modules(minigrad.__path__)}
    texts = {"README.md": INDEX}
    for root in [minigrad, *(import_module(f"minigrad.{name}") for name in sorted(present))]:
        for module in modules(root):
            name, summary = module.fullname, module.docstring.partition("\n")[0]
            texts[f"{name}.md"] = page(module)
            texts["README.md"] += f"| [{name}]({name}.md) | {summary} |\n"
    return texts


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Error parsing type annotation")  # we show none
    warnings.filterwarnings("ignore", "Found .* but it does not resolve")  # SciPy's own names
    old, new = {file.name: file.read_text("utf-8") for file in HERE.glob("*.md")}, pages()
    stale = sorted(name for name in old | new if old.get(name) != new.get(name))
    if stale and "--check" in sys.argv:
        sys.exit(f"Out of date: {', '.join(stale)}. Run: python docs/reference/regenerate.py")
    for name in stale:
        if name in new:
            (HERE / name).write_text(new[name], "utf-8", newline="\n")
        else:
            (HERE / name).unlink()
