"""The learning-curve figure, drawn with no display."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from sb3_nature.errors import UserError
from sb3_nature.system.files import replacing

_MOST_POINTS = 4000  # per line; a figure has fewer pixels across
#: Names that users chose are drawn as they are, not as formulas
STYLE = {
    "text.parse_math": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class XAxis(NamedTuple):
    column: str
    label: str


X_AXES = {"steps": XAxis("step", "Agent steps"), "minutes": XAxis("minutes", "Minutes of training")}


class Curves(NamedTuple):
    label: str
    games: pd.DataFrame  #: rows of `rolling.csv`
    held_out_q: pd.DataFrame | None = None


def thinned(table: pd.DataFrame) -> pd.DataFrame:
    """Return evenly spaced rows, the last among them."""
    return table.iloc[:: -(len(table) // _MOST_POINTS + 1)].iloc[::-1]


def label_x(axes: Axes, x: str) -> None:
    axes.set_xlabel(X_AXES[x].label)
    if x == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def save_figure(figure: Figure, path: Path, dpi: int = 150) -> None:
    """The suffix of `path` sets the format."""
    if (kind := path.suffix[1:].lower()) not in figure.canvas.get_supported_filetypes():
        raise UserError(f"Cannot draw {path}: end its name in .png, .svg or .pdf.")
    with matplotlib.rc_context(STYLE), replacing(path, patient=False) as scratch:  # type: ignore[arg-type]
        figure.savefig(scratch, format=kind, dpi=dpi)


def draw_references(axes: Axes, random_score: float | None, published: Mapping[str, pd.DataFrame]) -> list[Line2D]:
    """Add random play's score, and published curves as far as the runs go. Return the lines."""
    limits, before = axes.get_xlim(), len(axes.lines)
    if random_score is not None:
        axes.axhline(random_score, color="0.4", linestyle=":", label="Random play")
    for (name, curve), style in zip(published.items(), ("k--o", "k-.s"), strict=False):
        if (curve.step <= limits[1]).any():
            shown = curve[curve.step <= limits[1]]
            axes.plot(shown.step, shown.score, style, markersize=3, linewidth=1, label=name)
    axes.set_xlim(limits)
    return axes.lines[before:]


def draw_curves(
    runs: Sequence[Curves],
    path: Path,
    title: str,
    random_score: float | None = None,
    published: Mapping[str, pd.DataFrame] | None = None,
    x: str = "steps",
) -> None:
    """Draw reward, rolling loss and, where logged, held-out Q against steps or minutes."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        column, has_loss = X_AXES[x].column, any(run.games.rolling_loss.notna().any() for run in runs)
        panels = 3 if any(run.held_out_q is not None and len(run.held_out_q) for run in runs) else 1 + has_loss
        figure = Figure(figsize=(9, 1 + 2.4 * max(panels, 1.5)), layout="constrained")
        axes = figure.subplots(panels, sharex=True, height_ratios=[1.6, 1, 1][:panels], squeeze=False)[:, 0]
        for index, (label, games, held_out_q) in enumerate(runs):
            colour, marker = f"C{index}", "o" if len(games) < 30 else ""
            faintness = min(0.5, max(0.02, 12 / max(len(games), 1) ** 0.5)) / len(runs) ** 0.5
            axes[0].plot(
                games[column], games.reward, ".", color=colour, alpha=faintness, markersize=3, markeredgewidth=0
            )
            line = thinned(games)
            # A leading underscore would hide a label from the legend.
            axes[0].plot(line[column], line.rolling_reward, color=colour, marker=marker, label=f" {label}", zorder=3)
            if panels > 1:
                axes[1].plot(line[column], line.rolling_loss, color=colour, marker=marker)
            if panels == 3 and held_out_q is not None:
                xs = held_out_q.step if x == "steps" else np.interp(held_out_q.step, games.step, games[column])
                axes[2].plot(xs, held_out_q.mean_max_q, color=colour, marker="o" if len(held_out_q) < 30 else "")
        draw_references(axes[0], random_score, published or {})
        names = ("Score: each game (dots),\nrolling mean (line)", "Rolling loss", "Mean max Q,\nheld-out states")
        for each, name in zip(axes, names, strict=False):
            each.set_ylabel(name)
        label_x(axes[-1], x)
        axes[0].set_title(title)
        axes[0].legend(loc="upper left", fontsize="small")
        save_figure(figure, path, dpi=100)
