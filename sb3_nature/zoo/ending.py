"""What a run leaves behind, and says, when it ends early."""

import errno
import sys
from contextlib import suppress

from sb3_nature.errors import Interrupted, RunStopped
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run, command_line
from sb3_nature.system.notebook import in_notebook

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def watch_command(run: Run, env_id: str, packages: list[str] | None) -> str:
    if in_notebook():
        return f"sb3_nature.Run({str(run.folder)!r}).video()"
    stem, _, number = run.folder.name.rpartition("_")
    if stem != run.params_folder.name or not number.isdigit() or run.folder.parent.name != "dqn":
        return command_line("sb3-nature", "video", run.folder)  # `enjoy` finds only folders named in the zoo's way
    words = ["--algo", "dqn", "--env", env_id, "-f", run.folder.parent.parent, "--exp-id", number]
    return command_line("python", "-m", "rl_zoo3.enjoy", *words, *(["--gym-packages", *packages] if packages else []))


def _needs_its_program(run: Run) -> bool:
    """Return whether the run's settings name a class that only the script which started it has."""
    with suppress(OSError):
        return b"__main__." in (run.params_folder / "config.yml").read_bytes()
    return False


def record_early_end(run: Run, step: int, error: BaseException, watch: str) -> None:
    """Note in `run.json` why training ended, and tell the user how to go on."""
    resume = command_line("sb3-nature", "resume", run.folder)
    if in_notebook() or _needs_its_program(run):
        resume = f"sb3_nature.Run({str(run.folder)!r}).resume()"
    status = {"state": "stopped"}
    if not isinstance(error, RunStopped | KeyboardInterrupt):
        status = {"state": "failed", "error": str(error) or type(error).__name__}
    with suppress(OSError):  # the disk may be what failed
        run.set_status(steps=step, **status)
    if isinstance(error, RunStopped | Interrupted):
        print(f"Stopped at step {step:,}. To watch it:\n  {watch}\nTo go on:\n  {resume}")
    elif (run.folder / names.CHECKPOINT).exists():
        print(f"The last checkpoint is kept. To go on from it:\n  {resume}", file=sys.stderr)
    else:
        print(f"There is no checkpoint. The models and logs in {run.folder} are kept.", file=sys.stderr)


def with_file_named(run: Run, error: BaseException) -> BaseException:
    """Our own writes name their file when the disk is full. SB3's do not."""
    if isinstance(error, OSError) and error.errno in _NO_ROOM and error.__cause__ is None:
        return OSError(error.errno, f"Could not write the monitor or TensorBoard log of {run.folder}: {error.strerror}")
    return error
