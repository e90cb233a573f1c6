"""Running the zoo's command for us and for stock SB3, and printing tables."""

import os
import statistics
import sys
from pathlib import Path

from sb3_nature.system import machine

HERE = Path(__file__).resolve().parent


def train_command(env_id, folder, *more):
    return [sys.executable, "-m", "rl_zoo3.train", "--algo", "dqn", "--env", env_id, "-f", str(folder), *map(str, more)]


def environment(stock, **more):
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "SB3_NATURE": "off" if stock else "on", **more}


def spread(values, digits=0):
    """Return the median, with the range where there are several values."""
    median = f"{statistics.median(values):,.{digits}f}"
    return median if len(values) == 1 else f"{median} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names):
    print(f"\n{machine.usable_cores()} cores, {machine.processor_kind()}\n")
    row(*names)
    print("|" + "---|" * len(names))
