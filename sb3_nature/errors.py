"""The failures that a user can act on. The commands print each as one line, with no traceback."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sb3_nature.system.notebook import in_notebook


class UserError(ValueError):
    """Bad input or a failed run. The message names the cause and the fix."""


class CheckpointError(UserError):
    """A checkpoint is missing, damaged or does not fit the model."""


class Diverged(UserError):
    """The loss or the weights are no longer finite."""


class ReplayTooLarge(UserError):
    """The replay would not fit in memory once full."""


class RunStopped(SystemExit):
    """Training ended on a signal. The exit code is 128 plus the signal's number."""


class Interrupted(KeyboardInterrupt):
    """Training in a notebook has ended on an interrupt. The notebook shows the message alone."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def _print_any_letter() -> None:
    """On Windows, output that goes to a file has a narrow encoding, and a path with another letter would end a run."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Turn a user's error or a failed file operation into exit code 1 and one line on stderr, and Ctrl-C into 130."""
    _print_any_letter()
    try:
        yield
    except Interrupted:
        raise
    except KeyboardInterrupt:
        raise RunStopped(128 + signal.SIGINT) from None
    except (UserError, OSError) as error:
        raise SystemExit("sb3_nature: error: " + " ".join(str(error).split())) from error


@contextmanager
def as_exceptions() -> Iterator[None]:
    """Undo `one_line_errors` for a caller in Python, whose program or notebook should not exit."""
    _print_any_letter()
    try:
        yield
    except SystemExit as ending:
        if isinstance(cause := ending.__cause__, UserError | OSError):
            raise cause from cause.__cause__
        if isinstance(ending, RunStopped) and ending.code == 128 + signal.SIGINT and in_notebook():
            raise Interrupted("Interrupted.") from None
        raise


@contextmanager
def opening_model(path: object) -> Iterator[None]:
    """Name the cause if a model's zip needs a module that is not there."""
    try:
        yield
    except ModuleNotFoundError as error:
        fix = "Run this in the folder that holds it, or add that folder to PYTHONPATH."
        if str(error.name).partition(".")[0] == "gym":
            fix = "It was saved under the old Gym. To open it: pip install gym shimmy."
        raise UserError(f"{path} needs the module `{error.name}`, which cannot be imported. {fix}") from error
    except KeyError as error:
        if "observation_space and action_space were not given" not in str(error):
            raise
        raise UserError(
            f"The spaces in {path} cannot be read. Save it again with this Gymnasium and Python."
        ) from error
