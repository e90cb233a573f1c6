"""Handing cells to Dask, and stopping them all cleanly."""

import json
import logging
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from distributed import Client, Event, LocalCluster, wait
from tqdm import tqdm

from sb3_nature.errors import UserError
from sb3_nature.runs.scores import read_score
from sb3_nature.runs.study import Cell
from sb3_nature.system.console import outliving_readers
from sb3_nature.system.signals import noting_signals

_POLL_SECONDS = 0.5


def supervise(cell: Cell, study: Path, options: dict[str, Any], stop: Event) -> str | None:
    """On a worker: run the cell's process to its end. Return its last line if it failed."""
    if stop.is_set():
        return "stopped"
    if not study.is_dir():
        return f"This worker does not see {study}. Give -f a folder that the cluster shares."
    log = cell.log_file(study)
    log.parent.mkdir(parents=True, exist_ok=True)
    job = json.dumps({"cell": asdict(cell), "study": str(study), "options": options})
    # Dask's workers export these for themselves. With its malloc setting, each batch would cost its page faults.
    variables = {name: value for name, value in os.environ.items() if name != "MALLOC_TRIM_THRESHOLD_"}
    variables |= {f"{library}_NUM_THREADS": str(options["threads"]) for library in ("OMP", "MKL", "OPENBLAS")}
    variables["PYTHONUNBUFFERED"] = "1"
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [sys.executable, "-m", "sb3_nature.commands.sweep.cell", job],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            bufsize=0,
            env=variables,
            # Ctrl-C reaches it through `stop` alone. The first is for POSIX, and the second for Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as process,
    ):
        assert process.stdin is not None
        asked = False
        while process.poll() is None:
            if not asked and (asked := stop.is_set()):
                with suppress(OSError):
                    process.stdin.write(b"s")
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    if process.returncode == 0:
        return None
    last_line = "".join(log.read_text(errors="replace").strip().splitlines()[-1:])
    return f"killed by signal {-process.returncode}" if process.returncode < 0 else last_line


@contextmanager
def _client(scheduler: str | None, workers: int, resources: dict[str, float]) -> Iterator[Client]:
    with ExitStack() as stack:
        # One worker inside this process is enough: its threads only wait for the cells' own processes.
        cluster = scheduler or stack.enter_context(
            LocalCluster(
                host="127.0.0.1",
                protocol="tcp://",
                scheduler_port=0,
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                processes=False,
                n_workers=1,
                threads_per_worker=workers,
                memory_limit=None,
                resources={name: amount * workers for name, amount in resources.items()},
                silence_logs=logging.ERROR,
            )
        )
        try:
            client = stack.enter_context(Client(cluster, timeout=10))
        except (OSError, ValueError) as error:
            raise UserError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        yield client


def _steps_so_far(cells: list[Cell], study: Path) -> int:
    return sum(min(cell.run(study).last_logged_step(), cell.steps) for cell in cells)


def run_cells(
    cells: list[Cell],
    study: Path,
    options: dict[str, Any],
    scheduler: str | None,
    workers: int,
    resources: dict[str, float],
) -> dict[str, str]:
    """Run the cells, and return the reason for each that failed. A signal checkpoints them all and exits."""
    failures, total = {}, sum(cell.steps for cell in cells)
    signals: list[int] = []
    with outliving_readers(), _client(scheduler, workers, resources) as client, noting_signals(signals.append):
        if not client.nthreads():
            print("The cluster has no workers yet. Waiting for them.", flush=True)
        stop = Event(f"sb3-nature-stop-{uuid.uuid4()}")
        pending = {
            client.submit(supervise, cell, study, options, stop, pure=False, priority=-index, resources=resources): cell
            for index, cell in enumerate(cells)
        }
        with tqdm(total=total, unit="step", unit_scale=True, mininterval=1 if sys.stderr.isatty() else 30) as bar:
            while pending and not signals:
                with suppress(TimeoutError):
                    wait(list(pending), timeout=max(1, len(pending) / 200), return_when="FIRST_COMPLETED")
                for future in [each for each in pending if each.done()]:
                    cell = pending.pop(future)
                    failure = future.result() if future.status == "finished" else f"lost by Dask ({future.status})"
                    if failure:
                        failures[str(cell)] = f"{failure} (see {cell.log_file(study)})"
                    outcome = f"FAILED: {failure}" if failure else f"{read_score(cell.run(study))['mean']:.1f}"
                    bar.write(f"[{len(cells) - len(pending)}/{len(cells)}] {cell}: {outcome}")
                    sys.stdout.flush()
                waiting = list(pending.values())
                bar.update(total - sum(cell.steps for cell in waiting) + _steps_so_far(waiting, study) - bar.n)
        if pending:
            print("Checkpointing the runs. Give the same command to go on.", flush=True)
            stop.set()
            pressed = len(signals)
            while not all(future.done() for future in pending) and any(client.processing().values()):
                if signal.SIGINT in signals[pressed:]:  # a second Ctrl-C. This machine's runs end with this process.
                    os._exit(128 + signal.SIGINT)
                with suppress(TimeoutError):
                    wait(list(pending), timeout=_POLL_SECONDS)
            raise SystemExit(128 + signals[0])
    return failures
