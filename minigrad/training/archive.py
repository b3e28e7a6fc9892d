"""The file format: named arrays and a few notes in one safetensors file, written atomically."""

from __future__ import annotations

import os
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

FilePath = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]

VERSION = 1


def write(path: FilePath, arrays: Mapping[str, Any], **notes: str) -> None:
    """Replace the file in one move: whatever happens, it holds the old contents or the new."""
    # safetensors takes an array's memory as it lies, so a transposed one would be scrambled.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    contents = safetensors.numpy.save(
        contiguous, {"format": "minigrad", "version": str(VERSION), **notes}
    )
    target = _file(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: create the folder {target.parent} first.")
    draft = target.with_name(_draft_name(target, os.urandom(8).hex()))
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


def remove_drafts(path: FilePath) -> None:
    """Delete what writers of this file left behind when they were killed."""
    target = Path(path).resolve()
    for draft in target.parent.glob(_draft_name(target, "*")):
        draft.unlink(missing_ok=True)


def _draft_name(target: Path, writer: str) -> str:
    # Of one length, since the target's own name may be as long as a name can be.
    return f".{zlib.crc32(os.fsencode(target.name)):08x}.{writer}.partial"


def read(path: FilePath) -> tuple[Arrays, dict[str, str]]:
    """The arrays and the notes of a file that `write` made."""
    try:
        with safe_open(_file(path), framework="np") as file:
            notes = file.metadata() or {}
            _check_version(path, notes)
            names = file.keys()
            return {name: np.array(file.get_tensor(name)) for name in names}, notes
    except SafetensorError as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a safetensors file ({error}). "
            "Use a complete file that mg.save wrote."
        ) from None


def section(arrays: Mapping[str, Any], prefix: str) -> Arrays:
    """The arrays whose names start with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """The inverse of `section`."""
    return {prefix + name: array for name, array in arrays.items()}


def _file(path: FilePath) -> Path:
    if Path(path).is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the path of a file.")
    return Path(path)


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
