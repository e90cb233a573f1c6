"""Loops that Numba turns into machine code for this processor on first use. They release the GIL.

`README.md` in this folder explains the method and its words.
"""

import signal
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import config
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _Cache(FunctionCache):
    """Kept machine code only saves time. If it is damaged it is made again, and if it cannot be written it is not."""

    def load_overload(self, *args: Any) -> Any:
        try:
            return super().load_overload(*args)
        except Exception:  # damage can surface as almost any exception of pickle or LLVM
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *args: Any) -> None:
        with suppress(Exception):
            super().save_overload(*args)


class _WhileCompiling(event.Listener):
    """Sees to two things while one of our kernels compiles.

    A Ctrl-C waits until the function in hand is done, since LLVM would print it and carry on. And `NUMBA_DISABLE_JIT`,
    which is for debugging one's own code, is set aside: the kernels' vectors exist only as machine code.
    """

    def __init__(self) -> None:
        self._depth, self._disabled, self._deferring, self._interrupted = 0, False, False, False

    @staticmethod
    def _is_ours(happening: Any) -> bool:
        return happening.data["dispatcher"].py_func.__module__.startswith(__name__)

    def on_start(self, happening: Any) -> None:
        if not self._is_ours(happening):
            return
        self._depth += 1
        if self._depth == 1:
            self._disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
            on_main = threading.current_thread() is threading.main_thread()
            self._deferring = on_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
            if self._deferring:
                signal.signal(signal.SIGINT, lambda *_: setattr(self, "_interrupted", True))

    def on_end(self, happening: Any) -> None:
        if not self._is_ours(happening):
            return
        self._depth -= 1
        if not self._depth:
            config.DISABLE_JIT = self._disabled
            if self._deferring:
                signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._interrupted:
            self._interrupted = False
            raise KeyboardInterrupt


event.register("numba:compile", _WhileCompiling())


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function when it is first called. A public one's machine code is kept for later processes."""
    # The code includes its callees', but Numba would notice a change only in the function's own file.
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled = CPUDispatcher(
        function, targetoptions={"nopython": True, "nogil": True, "error_model": "numpy", **options}
    )
    if not function.__name__.startswith("_"):
        with suppress(RuntimeError):  # no folder can be written to, as in some containers
            compiled._cache = _Cache(function)
    return compiled


def waits_to_be_cached(compiled: Any) -> bool:
    """Return whether a kernel has never been compiled on this machine, and would be kept if it were."""
    with suppress(Exception):  # a damaged index, which `_Cache` mends when the kernel is called
        cache = compiled._cache
        return isinstance(cache, _Cache) and not (compiled.signatures or cache._cache_file._load_index())
    return False
