"""`sb3-nature plot`: the curves of one run, or of several on one figure."""

from collections.abc import Sequence
from pathlib import Path

from sb3_nature import reference
from sb3_nature.errors import UserError
from sb3_nature.runs import names
from sb3_nature.runs.curves import Curves, draw_curves
from sb3_nature.runs.folder import Run
from sb3_nature.runs.logs import read_games, read_log


def plot(runs: Sequence[Run], path: Path) -> None:
    short = [run.folder.resolve().name for run in runs]
    labels = short if len(set(short)) == len(short) else [str(run.folder) for run in runs]
    curves = []
    for run, label in zip(runs, labels, strict=True):
        if (games := read_games(run)).empty:
            raise UserError(f"{run.folder} has finished no game yet, so there is nothing to plot.")
        held_out = run.folder / names.HELD_OUT_Q
        curves.append(Curves(label, games, read_log(held_out, ["step", "mean_max_q"]) if held_out.exists() else None))
    title = ", ".join(dict.fromkeys(run.game for run in runs))  # with several games, it matches no published one
    draw_curves(curves, path, title, reference.random_score(title), reference.published_curves(title))
