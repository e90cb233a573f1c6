"""Reading a run's CSV logs."""

import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sb3_nature import reference
from sb3_nature.errors import UserError
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run

_WINDOW = 100


def read_log(path: Path, columns: Sequence[str], skip: int = 0) -> pd.DataFrame:
    """Return columns of a CSV log as numbers, less a last row that a running writer has not finished."""
    data = path.read_bytes()
    try:
        whole_rows = io.BytesIO(data[: data.rfind(b"\n") + 1])
        return pd.read_csv(whole_rows, usecols=list(columns), dtype=float, skiprows=skip)
    except ValueError as error:
        raise UserError(f"{path} is not a log with the columns {', '.join(columns)}: {error}") from error


def read_games(run: Run) -> pd.DataFrame:
    """Return `step`, `reward`, `rolling_reward` and `rolling_loss` by game. A stock run has only its monitor files."""
    if (run.folder / names.ROLLING).exists():
        return read_log(run.folder / names.ROLLING, ["step", "reward", "rolling_reward", "rolling_loss"])
    logs = [read_log(path, ["r", "l", "t"], skip=1) for path in sorted(run.folder.glob("*monitor.csv"))]
    games = pd.concat(logs).sort_values("t") if logs else pd.DataFrame(columns=["r", "l"], dtype=float)
    # On Atari, `Monitor` sits below the wrapper that repeats each action 4 times.
    atari = "NoFrameskip" in run.env_id or run.env_id.startswith("ALE/") or run.game in reference.scores()
    rolling = games.r.rolling(_WINDOW, min_periods=1).mean()
    steps = games.l.cumsum() / (4 if atari else 1)
    return pd.DataFrame({"step": steps, "reward": games.r, "rolling_reward": rolling, "rolling_loss": float("nan")})
