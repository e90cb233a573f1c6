"""Output that may lose its reader, as when Ctrl-C ends `tee` or a terminal closes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any


class _Tolerant:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _try(self, method: str, *args: Any) -> Any:
        try:
            return getattr(self._stream, method)(*args)
        except OSError:
            with open(os.devnull, "wb") as nowhere:  # also for what Python flushes as it exits
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def write(self, text: str) -> int:
        self._try("write", text)
        return len(text)

    def flush(self) -> None:
        self._try("flush")


@contextmanager
def outliving_readers() -> Iterator[None]:
    """Meanwhile, drop what cannot be printed: a lost line is no reason to lose a run."""
    out, errors = _Tolerant(sys.stdout), _Tolerant(sys.stderr)
    with redirect_stdout(out), redirect_stderr(errors):  # type: ignore[type-var]
        try:
            yield
        finally:
            out.flush()
