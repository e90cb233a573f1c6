"""Writes that leave either the old file or the whole new one, and name the file when they fail."""

import errno
import glob
import io
import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_SUFFIX = ".partial"
#: How long to wait for another program to let go of a file. On Windows, any reader keeps it from being replaced.
PATIENCE_SECONDS = 30.0
_RETRY_SECONDS = 0.1
_SILENT_TRIES = 10  # a virus scanner or a viewer lets go within a second


class InUse(PermissionError):
    """A file could not be replaced in time. Its new content lies beside it."""


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """Add the file's name to a failed write: a full disk is reported by `write`, which does not know it."""
    try:
        yield
    except InUse:
        raise
    except OSError as error:
        hint = ". If it is open in another program, close that" if isinstance(error, PermissionError) else ""
        raise OSError(error.errno, f"Could not write {path}: {error.strerror or error}{hint}") from error


def waiting_for(path: Path) -> Path:
    """Return where a file's new content is kept while another program holds the file."""
    return path.with_name(f"{path.name}.waiting")


def newest(path: Path) -> Path:
    """Return the file, or the newer one that waits to take its place."""
    with suppress(FileNotFoundError):
        if waiting_for(path).stat().st_mtime_ns >= path.stat().st_mtime_ns:
            return waiting_for(path)
    return path


def _replace_patiently(scratch: Path, path: Path) -> None:
    deadline, spare = time.monotonic() + PATIENCE_SECONDS, waiting_for(path)
    for tries in itertools.count():
        try:
            scratch.replace(path)
            break
        except PermissionError as error:
            if time.monotonic() > deadline:
                scratch.replace(spare)
                fix = f"Its new content is in {spare.name}: close that program, and give this the file's name."
                raise InUse(error.errno, f"Another program holds {path}. {fix}") from error
            if tries == _SILENT_TRIES:
                print(f"Waiting up to {PATIENCE_SECONDS:.0f} s for another program to close {path}.", flush=True)
            time.sleep(_RETRY_SECONDS)
    with suppress(OSError):
        spare.unlink()  # it is older than the file now


@contextmanager
def replacing(path: Path, patient: bool = True) -> Iterator[Path]:
    """Yield a scratch path, and move it to `path` once the block has filled it and it is on the disk.

    :param patient: if `path` is in use, wait, and in the end keep the new content under another name
    """
    scratch = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with naming_failures(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            _replace_patiently(scratch, path) if patient else scratch.replace(path)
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


def write_text(path: Path, text: str, patient: bool = True) -> None:
    with replacing(path, patient) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def append_text(path: Path, text: str) -> None:
    """Add all of the text or, if the disk fills up meanwhile, none."""
    with naming_failures(path), path.open("ab", buffering=0) as file:
        end, data = file.tell(), text.encode()
        if file.write(data) < len(data):
            file.truncate(end)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Leniency:
    """`with` this around writes that can be made up for later. A failure is printed, once, and not raised."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        if isinstance(error, OSError) and (text := str(error.strerror or error).rstrip(".")) not in self._said:
            self._said.add(text)
            print(f"{text}. The run goes on.", flush=True)
        return isinstance(error, OSError)


def remove_partial_files(folder: Path, name: str = "") -> None:
    """Delete the scratch files that killed writers left in `folder`: those of one file, or all."""
    for scratch in folder.glob(f".{glob.escape(name)}*{PARTIAL_SUFFIX}"):
        scratch.unlink()
