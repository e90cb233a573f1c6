"""One cell, in a process of its own: train or resume, then evaluate. Its worker holds the other end of its stdin."""

import itertools
import json
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from sb3_nature.checkpoints import drop_replay
from sb3_nature.commands.evaluate import evaluate
from sb3_nature.commands.sweep.plan import block_of, fingerprint
from sb3_nature.errors import UserError, one_line_errors
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run
from sb3_nature.runs.study import Cell
from sb3_nature.system.locks import holding
from sb3_nature.zoo import launch
from sb3_nature.zoo.config_files import import_packages
from sb3_nature.zoo.resume import resume

_POLL_SECONDS = 0.1
_HANDOVER_SECONDS = 30  # for the process of a worker that was just lost to end


def _follow_worker() -> None:
    """Checkpoint and stop at a byte from the worker. Die at once with the worker, since Dask reruns the cell."""
    os.set_blocking(sys.stdin.fileno(), False)  # on Windows, a read that waits can hang the import of any library
    while True:
        try:
            if not os.read(sys.stdin.fileno(), 1):
                os._exit(1)
            signal.raise_signal(signal.SIGTERM)
        except BlockingIOError:
            time.sleep(_POLL_SECONDS)


def _train(cell: Cell, study: Path, options: dict[str, Any]) -> None:
    run = cell.run(study)
    if (run.folder / names.CHECKPOINT).exists():
        return resume(run, cell.steps, options["device"], options["threads"])
    if fingerprint(block_of(cell.env, cell.conf, cell.params, cell.steps)) != cell.fingerprint:
        raise UserError(f"The settings of `{cell}` have changed since the sweep began. Undo that, or give another -f.")
    # It ended before its first checkpoint, or has lost that, or it is stock DQN, which has none.
    if any(run.folder.glob("*.zip")):
        spare = (run.folder.with_name(f"{run.folder.name}_earlier_{number}") for number in itertools.count(1))
        print(
            f"Starting again. The earlier run is kept as {run.folder.rename(next(p for p in spare if not p.exists()))}."
        )
    shutil.rmtree(run.folder, ignore_errors=True)
    given = {"algo": "dqn", "env": cell.env, "seed": cell.seed, "conf_file": cell.conf, "n_timesteps": cell.steps}
    given |= {name: options[name] for name in ("device", "eval_freq", "save_freq", "gym_packages")}
    launch.train(cell.params | given | {"log_folder": cell.log_folder(study), "num_threads": options["threads"]})


def run_cell(cell: Cell, study: Path, options: dict[str, Any]) -> None:
    import_packages(options["gym_packages"])
    run = cell.run(study)
    taken = f"Another sweep is working on {run.folder}. Let it finish, or stop it."
    with holding(cell.log_file(study).with_suffix(".lock"), _HANDOVER_SECONDS, taken):
        if not cell.is_trained(study):
            _train(cell, study, options)
        if not options["keep_replay"] and (run.folder / names.CHECKPOINT).exists():
            drop_replay(run.folder)
        evaluate(Run(run.folder), options["episodes"], enough_games=options["episodes"])


if __name__ == "__main__":
    threading.Thread(target=_follow_worker, daemon=True).start()
    job = json.loads(sys.argv[1])
    with one_line_errors():
        run_cell(Cell(**job["cell"]), Path(job["study"]), job["options"])
