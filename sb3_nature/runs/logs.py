"""Reading a run's CSV logs."""

import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sb3_nature.errors import UserError
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run

_WINDOW = 100
#: The wrappers that repeat each action, and their argument for how often. Each has 4 by default.
_REPEATING = {
    **dict.fromkeys(("AtariWrapper", "AtariPreprocessing", "NatureAtari"), "frame_skip"),
    **dict.fromkeys(("MaxAndSkipEnv", "MaxAndSkipObservation", "FrameSkip"), "skip"),
}


def read_log(path: Path, columns: Sequence[str], skip: int = 0) -> pd.DataFrame:
    """Return columns of a CSV log as numbers, less a last row that a running writer has not finished."""
    data = path.read_bytes()
    try:
        whole_rows = io.BytesIO(data[: data.rfind(b"\n") + 1])
        return pd.read_csv(whole_rows, usecols=list(columns), dtype=float, skiprows=skip)
    except ValueError as error:
        raise UserError(f"{path} is not a log with the columns {', '.join(columns)}: {error}") from error


def _repeats(run: Run) -> int:
    """Return how many of the steps that `Monitor` counts make one of the agent's. It sits below the env's wrappers."""
    wrappers, total = run.settings.get("env_wrapper") or [], 1
    for entry in wrappers if isinstance(wrappers, list) else [wrappers]:
        name, arguments = next(iter(entry.items())) if isinstance(entry, dict) else (entry, {})
        if argument := _REPEATING.get(str(name).rpartition(".")[2]):
            total *= int(arguments.get(argument, 4))
    return total


def read_games(run: Run) -> pd.DataFrame:
    """Return `step`, `reward`, `rolling_reward` and `rolling_loss` by game. A stock run has only its monitor files."""
    if (run.folder / names.ROLLING).exists():
        return read_log(run.folder / names.ROLLING, ["step", "reward", "rolling_reward", "rolling_loss"])
    logs = [read_log(path, ["r", "l", "t"], skip=1) for path in sorted(run.folder.glob("*monitor.csv"))]
    games = pd.concat(logs).sort_values("t") if logs else pd.DataFrame(columns=["r", "l"], dtype=float)
    rolling = games.r.rolling(_WINDOW, min_periods=1).mean()
    steps = games.l.cumsum() / _repeats(run)
    return pd.DataFrame({"step": steps, "reward": games.r, "rolling_reward": rolling, "rolling_loss": float("nan")})
