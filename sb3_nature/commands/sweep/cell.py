"""One cell, in a process of its own: train or resume, then evaluate. Its worker holds the other end of its stdin."""

import json
import os
import runpy
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import filelock

from sb3_nature import cli
from sb3_nature.errors import UserError, one_line_errors
from sb3_nature.runs import names
from sb3_nature.runs.study import Cell

_HANDOVER_SECONDS = 30  # for the process of a worker that was just lost to end


def _follow_worker() -> None:
    """Checkpoint and stop at a byte from the worker. Die at once with the worker, since Dask reruns the cell."""
    while os.read(sys.stdin.fileno(), 1):
        signal.raise_signal(signal.SIGTERM)
    os._exit(1)


def _train(cell: Cell, study: Path, options: dict[str, Any]) -> None:
    run = cell.run(study)
    if (run.folder / names.CHECKPOINT).exists():
        machine = ["--device", options["device"], "--num-threads", str(options["threads"])]
        return cli.main(["resume", str(run.folder), "-n", str(cell.steps), *machine])
    if run.state() != "finished":  # it ended before its first checkpoint, or it is stock DQN, which has none
        shutil.rmtree(run.folder, ignore_errors=True)
    words = ["--algo", "dqn", "--env", cell.env, "--seed", cell.seed, "-n", cell.steps, "-f", cell.log_folder(study)]
    words += ["--device", options["device"], "--num-threads", options["threads"]]
    words += ["--eval-freq", options["eval_freq"], "--save-freq", options["save_freq"]]
    words += ["-conf", cell.conf] if cell.conf else []
    words += ["-params", *(f"{key}:{value!r}" for key, value in cell.params.items())] if cell.params else []
    sys.argv = ["rl_zoo3.train", *map(str, words)]
    runpy.run_module("rl_zoo3.train", run_name="__main__")


def run_cell(cell: Cell, study: Path, options: dict[str, Any]) -> None:
    run = cell.run(study)
    try:
        lock = filelock.FileLock(cell.log_file(study).with_suffix(".lock")).acquire(timeout=_HANDOVER_SECONDS)
    except filelock.Timeout as error:
        raise UserError(f"Another sweep is working on {run.folder}. Let it finish, or stop it.") from error
    with lock:
        if not cell.is_trained(study):
            _train(cell, study, options)
        if not options["keep_replay"] and (run.folder / names.CHECKPOINT).exists():
            from sb3_nature.checkpoints import drop_replay

            drop_replay(run.folder)
        cli.main(["evaluate", str(run.folder), "--episodes", str(options["episodes"])])


if __name__ == "__main__":
    threading.Thread(target=_follow_worker, daemon=True).start()
    job = json.loads(sys.argv[1])
    with one_line_errors():
        run_cell(Cell(**job["cell"]), Path(job["study"]), job["options"])
