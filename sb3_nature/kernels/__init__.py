"""Loops that Numba turns into machine code for this processor on first use. They release the GIL."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function when it is first called. A public one's machine code is kept for later processes."""
    # The code includes its callees', but Numba would notice a change only in the function's own file.
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled = njit(nogil=True, error_model="numpy", **options)(function)
    if not function.__name__.startswith("_"):
        with suppress(RuntimeError):  # no folder can be written to, as in some containers
            compiled.enable_caching()
    return compiled
