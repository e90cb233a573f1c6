"""The bar chart of games against the human level."""

from statistics import fmean

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from sb3_nature import reference
from sb3_nature.commands.report.aggregates import HUMAN_LEVEL
from sb3_nature.runs.curves import STYLE
from sb3_nature.runs.results import Entry
from sb3_nature.runs.seed_curves import add_legend


def human_level_bars(entries: list[Entry], settings: list[str]) -> Figure | None:
    """Draw Figure 3 of the 2015 paper for these runs, or return None if none is of its games."""
    entries = [entry for entry in entries if entry.normalized]
    if not entries:
        return None
    envs = list(dict.fromkeys(entry.env for entry in sorted(entries, key=lambda entry: -fmean(entry.normalized))))[::-1]
    thickness, legend = 0.8 / len(settings), 0.65 + 0.22 * len(settings)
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
        add_legend(figure, settings, marks, level)
        return figure
