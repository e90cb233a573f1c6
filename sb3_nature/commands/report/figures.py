"""The report's two figures, as PNG bytes."""

import io
import math
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, StrMethodFormatter

from sb3_nature import reference
from sb3_nature.commands.report.aggregates import HUMAN_LEVEL
from sb3_nature.commands.report.results import Entry
from sb3_nature.runs.curves import STYLE

_POINTS = 200


def _png(figure: Figure) -> bytes:
    figure.savefig(data := io.BytesIO(), format="png", dpi=100)
    return data.getvalue()


def _legend(figure: Figure, settings: list[str], *more: Line2D) -> None:
    lines = [
        Line2D([], [], color=f"C{index}", linewidth=4, label=f" {name[:110]}") for index, name in enumerate(settings)
    ]
    figure.legend(handles=[*lines, *more], loc="upper left", frameon=False, fontsize="small")


def _draw_band(axes: Axes, entry: Entry, colour: str) -> None:
    """Draw the mean and range of the seeds.

    An unfinished seed counts until its last game. A finished one keeps its last value: the seeds whose last game
    ends latest are those with short games, and the line would swerve to them.
    """
    curves = [(r.curve, None if r.score is not None else np.nan) for r in entry.results if r.curve is not None]
    if not curves:
        return
    steps = np.linspace(min(c.step.iloc[0] for c, _ in curves), max(c.step.iloc[-1] for c, _ in curves), _POINTS)
    seeds = np.ma.masked_invalid([np.interp(steps, c.step, c.rolling_reward, right=after) for c, after in curves])
    axes.plot(steps, seeds.mean(axis=0), color=colour, marker="o" if steps[0] == steps[-1] else "")
    axes.fill_between(steps, seeds.min(axis=0), seeds.max(axis=0), color=colour, alpha=0.18, linewidth=0)


def learning_curves(entries: list[Entry], settings: list[str]) -> bytes:
    envs = list(dict.fromkeys(entry.env for entry in entries))
    columns = min(len(envs), 2 if len(envs) <= 4 else 4)
    rows, panel = math.ceil(len(envs) / columns), 3.6 if columns <= 2 else 2.2
    legend = 0.45 + 0.2 * len(settings)
    height = legend + rows * panel
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(11, height))
        # Fixed margins: an automatic layout of 49 panels takes longer than the rest of the report.
        margins = {"left": 0.07, "right": 0.98, "top": 1 - legend / height, "bottom": 0.55 / height}
        grid = figure.add_gridspec(rows, columns, hspace=0.42, wspace=0.28, **margins)
        panels = {env: figure.add_subplot(grid[index]) for index, env in enumerate(envs)}
        for entry in entries:
            _draw_band(panels[entry.env], entry, f"C{settings.index(entry.setting)}")
        for env, axes in panels.items():
            axes.set_title(env, fontsize="medium", y=1)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.locator_params(nbins=4)
        figure.supxlabel("Agent steps", y=0.05 / height, fontsize="medium")
        figure.supylabel("Training score, last 100 games", x=0.003, fontsize="medium")
        _legend(figure, settings)
        return _png(figure)


def human_level_bars(entries: list[Entry], settings: list[str]) -> bytes | None:
    """Draw Figure 3 of the 2015 paper for these runs, or return None if none is of its games."""
    entries = [entry for entry in entries if entry.normalized]
    if not entries:
        return None
    envs = list(dict.fromkeys(entry.env for entry in sorted(entries, key=lambda entry: -fmean(entry.normalized))))[::-1]
    thickness, legend = 0.8 / len(settings), 0.6 + 0.2 * len(settings)
    height = legend + 0.9 + len(envs) * (0.12 + 0.09 * len(settings))
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(11, height))
        axes = figure.subplots(
            gridspec_kw={"left": 0.25, "right": 0.98, "top": 1 - legend / height, "bottom": 0.6 / height}
        )
        for index, setting in enumerate(settings):
            own = [entry for entry in entries if entry.setting == setting]
            places = [envs.index(entry.env) + 0.4 - (index + 0.5) * thickness for entry in own]
            axes.barh(places, [fmean(entry.normalized) for entry in own], thickness, color=f"C{index}")
        papers = {entry.env: reference.scores()[entry.game]["dqn_normalized_pct"] for entry in entries}
        (marks,) = axes.plot([papers[env] for env in envs], range(len(envs)), "k|", label="The paper's DQN")
        level = axes.axvline(
            HUMAN_LEVEL, color="0.3", linestyle="--", linewidth=1, label=f"Human level ({HUMAN_LEVEL}%)"
        )
        axes.set_xscale("symlog", linthresh=100, linscale=2)
        axes.set_xticks(
            [
                t
                for t in (-1000, -100, -50, 0, 25, 50, 75, 100, 300, 1000, 3000)
                if axes.get_xlim()[0] <= t <= axes.get_xlim()[1]
            ]
        )
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}%"))
        axes.set_yticks(range(len(envs)), envs, fontsize="small")
        axes.set_ylim(-0.6, len(envs) - 0.4)
        axes.set_xlabel("Human-normalised score (logarithmic above 100%)")
        _legend(figure, settings, marks, level)
        return _png(figure)
