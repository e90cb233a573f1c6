"""The failures that a user can act on. The commands print each as one line, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Bad input or a failed run. The message names the cause and the fix."""


class CheckpointError(UserError):
    """A checkpoint is missing, damaged or does not fit the model."""


class Diverged(UserError):
    """The loss or the weights are no longer finite."""


class ReplayTooLarge(UserError):
    """The replay would not fit in memory once full."""


class RunStopped(SystemExit):
    """Training ended on a signal, after a checkpoint. The exit code is 128 plus the signal's number."""


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Turn a user's error or a failed file operation into exit code 1 and one line on stderr."""
    try:
        yield
    except (UserError, OSError) as error:
        raise SystemExit("sb3_nature: error: " + " ".join(str(error).split())) from error
