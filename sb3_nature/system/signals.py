"""The signals that ask a run to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

#: Windows sends SIGBREAK for Ctrl-Break, and when the console is closed
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def noting_signals(note: Callable[[int], None]) -> Iterator[None]:
    """Hand each of them to `note` meanwhile. Only the main thread can; elsewhere this does nothing."""
    with ExitStack() as stack:
        for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # `nohup` keeps its effect
                stack.callback(signal.signal, number, signal.signal(number, lambda number, _: note(number)))
        yield


def ignore_signals() -> None:
    """For a worker process. A terminal or a scheduler signals every process, and the parent's checkpoint needs it."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
