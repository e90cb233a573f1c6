"""Writes that leave either the old file or the whole new one, and name the file when they fail."""

import glob
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """Add the file's name to a failed write: a full disk is reported by `write`, which does not know it."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"Could not write {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, and move it to `path` once the block has filled it and it is on the disk."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with naming_failures(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
    finally:
        if scratch.exists():
            scratch.unlink()


@contextmanager
def replacing_file(path: str | Path | io.BufferedIOBase, default_suffix: str) -> Iterator[io.BufferedIOBase]:
    """Take a path or a file as SB3's `save` does, and replace a path's file only once the new one is whole."""
    if not isinstance(path, str | Path):
        yield path
        return
    with (
        replacing(Path(path if Path(path).suffix else f"{path}{default_suffix}")) as scratch,
        scratch.open("wb") as file,
    ):
        yield file


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def append_text(path: Path, text: str) -> None:
    with naming_failures(path), path.open("a", encoding="utf-8", newline="") as file:
        file.write(text)


def remove_partial_files(folder: Path, name: str = "") -> None:
    """Delete the scratch files that killed writers left in `folder`: those of one file, or all."""
    for scratch in folder.glob(f".{glob.escape(name)}*{PARTIAL_SUFFIX}"):
        scratch.unlink()
