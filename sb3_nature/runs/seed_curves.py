"""The figure that compares settings: the mean and the range of their seeds, with a panel for each env."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sb3_nature import reference
from sb3_nature.protocol import game_name
from sb3_nature.runs.curves import STYLE, X_AXES, draw_references, label_x
from sb3_nature.runs.logs import WINDOW
from sb3_nature.runs.results import Entry

_POINTS = 400
_DASHES: Any = ("-", "--", ":", "-.")  # for the settings after the tenth, whose colours repeat


def add_legend(figure: Figure, names: Sequence[str], *more: Line2D, columns: int = 1) -> None:
    lines = [  # a leading underscore would hide a label
        Line2D([], [], color=f"C{index}", linestyle=_DASHES[index // 10 % 4], linewidth=3, label=f" {name[:110]}")
        for index, name in enumerate(names)
    ]
    figure.legend(handles=[*lines, *more], loc="upper left", frameon=False, ncols=columns)


def _draw_band(axes: Axes, entry: Entry, index: int, x: str = "steps") -> None:
    """Draw the mean and range of the seeds.

    An unfinished seed counts until its last game. A finished one keeps its last value: the seeds whose last game
    ends latest are those with short games, and the line would swerve to them.
    """
    curves = [(r.curve, None if r.score is not None else np.nan) for r in entry.results if r.curve is not None]
    if not curves:
        return
    column, colour = X_AXES[x].column, f"C{index}"
    xs = np.linspace(min(c[column].iloc[0] for c, _ in curves), max(c[column].iloc[-1] for c, _ in curves), _POINTS)
    seeds = np.ma.masked_invalid([np.interp(xs, c[column], c.rolling_reward, right=after) for c, after in curves])
    marker = "o" if xs[0] == xs[-1] else ""
    axes.plot(xs, seeds.mean(axis=0), color=colour, linestyle=_DASHES[index // 10 % 4], marker=marker)
    axes.fill_between(xs, seeds.min(axis=0), seeds.max(axis=0), color=colour, alpha=0.18, linewidth=0)


def _with_seeds(setting: str, entries: list[Entry]) -> str:
    counts = [sum(r.curve is not None for r in each.results) for each in entries if each.setting == setting]
    least, most = min(counts), max(counts)
    return f"{setting[:90]} ({f'{least} to ' * (least < most)}{most} seed{'s' * (most != 1)})"


def seed_curves(entries: list[Entry], window: int = WINDOW, x: str = "steps", published: bool = False) -> Figure:
    """:param window: the games in the entries' rolling means, for the axis's label
    :param published: add IQN's and Rainbow's curves, which are by steps
    """
    envs, settings = (list(dict.fromkeys(getattr(entry, name) for entry in entries)) for name in ("env", "setting"))
    columns = min(len(envs), 2 if len(envs) <= 4 else 4)
    rows, panel = math.ceil(len(envs) / columns), 3.9 if columns <= 2 else 2.2
    names = [_with_seeds(setting, entries) for setting in settings]
    width = 8 if len(envs) == 1 and max(map(len, names)) < 80 else 11
    across = max(min(int(width * 11 / (max(map(len, names)) + 8)), len(names)), 1)
    others = {env: reference.later_agents_curves(game_name(env)) if published else {} for env in envs}
    legend = 0.5 + 0.22 * math.ceil((len(names) + max(map(len, others.values()))) / across)
    height = legend + rows * panel
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(width, height))
        # Fixed margins: an automatic layout of 49 panels takes longer than the rest of a report.
        margins = {"left": 0.85 / width, "right": 0.98, "top": 1 - legend / height, "bottom": 0.6 / height}
        grid = figure.add_gridspec(rows, columns, hspace=0.42, wspace=0.28, **margins)
        panels = {env: figure.add_subplot(grid[index]) for index, env in enumerate(envs)}
        for entry in entries:
            _draw_band(panels[entry.env], entry, settings.index(entry.setting), x)
        drawn: dict[Any, Line2D] = {}
        for env, axes in panels.items():
            drawn |= {line.get_label(): line for line in draw_references(axes, None, others[env])}
            axes.set_title(env, fontsize="medium", y=1)
            label_x(axes, x)
            axes.set_xlabel("")
            axes.locator_params(nbins=8 if columns == 1 else 4)
        under = f"{X_AXES[x].label} (line: the mean over seeds; band: their range)"
        figure.supxlabel(under, y=0.08 / height, fontsize="medium")
        figure.supylabel(f"Training score, last {window} games", x=0.08 / width, fontsize="medium")
        add_legend(figure, names, *drawn.values(), columns=across)
        return figure
