"""Reading a run's CSV logs."""

import base64
import io
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sb3_nature.errors import UserError
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run
from sb3_nature.runs.loose import ZipRun
from sb3_nature.system.files import newest

#: Games in a rolling mean, by default
WINDOW = 100
#: The wrappers that repeat each action, and their argument for how often. Each has 4 by default.
_REPEATING = {
    **dict.fromkeys(("AtariWrapper", "AtariPreprocessing", "NatureAtari"), "frame_skip"),
    **dict.fromkeys(("MaxAndSkipEnv", "MaxAndSkipObservation", "FrameSkip"), "skip"),
}


def read_log(path: Path, columns: Sequence[str], skip: int = 0) -> pd.DataFrame:
    """Return columns of a CSV log as numbers, less a last row that a running writer has not finished."""
    data = newest(path).read_bytes()
    try:
        whole_rows = io.BytesIO(data[: data.rfind(b"\n") + 1])
        return pd.read_csv(whole_rows, usecols=list(columns), dtype=float, skiprows=skip)
    except ValueError as error:
        raise UserError(f"{path} is not a log with the columns {', '.join(columns)}: {error}") from error


def _repeats(run: Run) -> int:
    """Return how many of the steps that `Monitor` counts make one of the agent's. It sits below the env's wrappers."""
    wrappers, total = run.settings.get("env_wrapper") or [], 1
    if isinstance(run, ZipRun) and not wrappers and run.is_atari:
        return 4
    for entry in wrappers if isinstance(wrappers, list) else [wrappers]:
        name, arguments = next(iter(entry.items())) if isinstance(entry, dict) else (entry, {})
        if argument := _REPEATING.get(str(name).rpartition(".")[2]):
            total *= int(arguments.get(argument, 4))
    return total


class _OnlyNumbers(pickle.Unpickler):
    """Reads SB3's list of recent games, and refuses any pickle that could run code."""

    def find_class(self, module: str, name: str) -> Any:
        numbers = module.startswith("numpy") and name in ("scalar", "dtype")
        if numbers or (module, name) == ("collections", "deque"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"it holds {module}.{name}")


def _recent_games(run: ZipRun) -> pd.DataFrame:
    """Return the last games of training, which SB3 keeps in a zip. Their steps are counted back from its last."""
    pickled = (run.saved.get("ep_info_buffer") or {}).get(":serialized:")
    try:
        rows = list(_OnlyNumbers(io.BytesIO(base64.b64decode(pickled))).load()) if pickled else []
    except pickle.UnpicklingError as error:
        raise UserError(f"The games in {run.model_zip} cannot be read: {error}. Plot its run's folder.") from error
    games = pd.DataFrame(rows, columns=["r", "l", "t"], dtype=float)
    steps = games.l.cumsum() / _repeats(run)
    return games.assign(step=steps + max(run.saved.get("num_timesteps", 0) - steps.max(), 0))


def _monitored_games(run: Run) -> pd.DataFrame:
    logs = [read_log(path, ["r", "l", "t"], skip=1) for path in sorted(run.folder.glob("*monitor.csv"))]
    games = pd.concat(logs).sort_values("t") if logs else pd.DataFrame(columns=["r", "l", "t"], dtype=float)
    return games.assign(step=games.l.cumsum() / _repeats(run))


def read_games(run: Run, window: int | None = None) -> pd.DataFrame:
    """Return `step`, `minutes`, `reward`, `rolling_reward` and `rolling_loss` by game.

    :param window: games in the rolling mean of the reward, in place of the log's own
    """
    if run.file(names.ROLLING).exists():
        games = read_log(run.file(names.ROLLING), ["step", "seconds", "reward", "rolling_reward", "rolling_loss"])
    else:  # a stock run has only its monitor files
        games = _recent_games(run) if isinstance(run, ZipRun) else _monitored_games(run)
        games = pd.DataFrame({"step": games.step, "seconds": games.t, "reward": games.r, "rolling_loss": float("nan")})
        window = window or WINDOW
    if window:
        games["rolling_reward"] = games.reward.rolling(window, min_periods=1).mean()
    return games.assign(minutes=games.seconds / 60).drop(columns="seconds").reset_index(drop=True)
