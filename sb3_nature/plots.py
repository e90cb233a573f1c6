"""`sb3-nature plot`: the curves of one run, or of several on one figure."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sb3_nature import layout, reference
from sb3_nature.curves import Curves, draw_curves, read_log
from sb3_nature.errors import UserError
from sb3_nature.runs import Run

_WINDOW = 100


def read_games(run: Run) -> pd.DataFrame:
    """Return `step`, `reward`, `rolling_reward` and `rolling_loss` by game. A stock run has only its monitor files."""
    if (run.folder / layout.ROLLING).exists():
        return read_log(run.folder / layout.ROLLING, ["step", "reward", "rolling_reward", "rolling_loss"])
    logs = [read_log(path, ["r", "l", "t"], skip=1) for path in sorted(run.folder.glob("*monitor.csv"))]
    games = pd.concat(logs).sort_values("t") if logs else pd.DataFrame(columns=["r", "l"], dtype=float)
    # On Atari, `Monitor` sits below the wrapper that repeats each action 4 times.
    atari = "NoFrameskip" in run.env_id or run.env_id.startswith("ALE/") or run.game in reference.scores()
    rolling = games.r.rolling(_WINDOW, min_periods=1).mean()
    steps = games.l.cumsum() / (4 if atari else 1)
    return pd.DataFrame({"step": steps, "reward": games.r, "rolling_reward": rolling, "rolling_loss": float("nan")})


def plot(runs: Sequence[Run], path: Path) -> None:
    names = [run.folder.resolve().name for run in runs]
    labels = names if len(set(names)) == len(names) else [str(run.folder) for run in runs]
    curves = []
    for run, label in zip(runs, labels, strict=True):
        if (games := read_games(run)).empty:
            raise UserError(f"{run.folder} has finished no game yet, so there is nothing to plot.")
        held_out = run.folder / layout.HELD_OUT_Q
        curves.append(Curves(label, games, read_log(held_out, ["step", "mean_max_q"]) if held_out.exists() else None))
    title = ", ".join(dict.fromkeys(run.game for run in runs))  # with several games, it matches no published one
    draw_curves(curves, path, title, reference.random_score(title), reference.published_curves(title))
