"""The file format: named arrays and a few notes in one safetensors file, written atomically."""

from __future__ import annotations

import errno
import json
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

FilePath = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]

VERSION = 2
DAMAGED = (
    "{} is truncated, damaged or not a safetensors file ({}). "
    "Use a complete file that mg.save wrote."
)

# A model's own names start with an attribute's, so they cannot start like these.
OPTIMIZER, OUTSIDE, FIT = RESERVED = "optimizer/", "outside/", "fit/"


def write(path: FilePath, arrays: Mapping[str, Any], **notes: str) -> None:
    """Replace the file in one move: whatever happens, it holds the old contents or the new."""
    import safetensors.numpy  # not at the top: `fit` must work where it is missing

    # safetensors takes an array's memory as it lies, so a transposed one would be scrambled.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    notes = {"format": "minigrad", "version": str(VERSION), **notes}
    if paired := [name for name, array in contiguous.items() if array.dtype.kind == "c"]:
        notes["complex"] = json.dumps(paired)  # safetensors has no complex128
        contiguous |= {n: contiguous[n][..., None].view(contiguous[n].real.dtype) for n in paired}
    contents = safetensors.numpy.save(contiguous, notes | {"crc32": _checksum(contiguous, notes)})
    target = _file(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: create the folder {target.parent} first.")
    _check_writable(target)
    draft = _hidden(target, f"{os.urandom(8).hex()}.partial")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: FilePath) -> tuple[Arrays, dict[str, str]]:
    """The arrays and the notes of a file that `write` made."""
    from safetensors import SafetensorError, safe_open

    source = _file(path)
    source.open("rb").close()  # safetensors says "No such file" for whatever it cannot open
    try:
        with safe_open(source, framework="np") as file:
            notes = file.metadata() or {}
            _check_version(path, notes)
            names = file.keys()
            arrays = {name: np.array(file.get_tensor(name)) for name in names}
    except SafetensorError as error:
        raise ValueError(DAMAGED.format(path, error)) from None
    has_checksum = "crc32" in notes or notes["version"] != "1"
    if has_checksum and notes.pop("crc32", None) != _checksum(arrays, notes):
        raise ValueError(DAMAGED.format(path, "its checksum is wrong"))
    for name in json.loads(notes.pop("complex", "[]")):
        arrays[name] = arrays[name].view(np.result_type(arrays[name], 1j))[..., 0]
    return arrays, notes


@contextmanager
def reserved(path: FilePath) -> Iterator[Path]:
    """Make the caller this file's only writer, and give a path that a change of folder keeps.

    The operating system holds the lock, so it ends with the process, however that ends.
    """
    from filelock import FileLock, Timeout  # not at the top: it is slow to import

    target = _file(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    _check_writable(target)
    lock = FileLock(_hidden(target, "lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise RuntimeError(
            f"Another run is using the checkpoint {target}. Wait until it ends, or give each run a "
            "path of its own. Processes that train one model together need comm=."
        ) from None
    try:
        for draft in target.parent.glob(_hidden(target, "*.partial").name):  # of killed writers
            draft.unlink(missing_ok=True)
        yield target
    finally:
        with suppress(OSError):  # Windows deletes no open file
            os.unlink(lock.lock_file)
        lock.release()


def section(arrays: Mapping[str, Any], prefix: str) -> Arrays:
    """The arrays whose names start with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """The inverse of `section`."""
    return {prefix + name: array for name, array in arrays.items()}


def _file(path: FilePath) -> Path:
    file = Path(os.path.expanduser(path)).resolve()
    if file.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the path of a file.")
    if file.exists() and not file.is_file():  # a rename would replace the device itself
        raise ValueError(f"{path} is a device or a pipe. Give the path of a file.")
    return file


def _hidden(target: Path, ending: str) -> Path:
    # Of one length, since the target's own name may be as long as a name can be.
    return target.with_name(f".{zlib.crc32(os.fsencode(target.name)):08x}.{ending}")


def _check_writable(target: Path) -> None:
    """A rename asks only the folder's permission, and would replace a read-only file."""
    for path in (target.parent, target):
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def _checksum(arrays: Arrays, notes: Mapping[str, str]) -> str:
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    crc = zlib.crc32(json.dumps([notes, layout], sort_keys=True).encode())
    for _, array in sorted(arrays.items()):
        crc = zlib.crc32(array.astype(array.dtype.newbyteorder("<"), copy=False).data, crc)
    return f"{crc:08x}"


def _check_version(path: FilePath, notes: Mapping[str, str]) -> None:
    version = notes.get("version", "")
    if notes.get("format") != "minigrad" or not version.isdecimal():
        raise ValueError(
            f"{path} is a safetensors file, but not one that minigrad wrote. To use its weights, "
            "read them with safetensors and pass them to model.load_state_dict."
        )
    if int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than the version {VERSION} that this "
            "minigrad reads. Upgrade minigrad to load it."
        )
