"""Published scores and curves. `README.md` beside this file credits them."""

import csv
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

FOLDER = Path(__file__).parent
_SOURCES = {"nnabla-rl": "nnabla-rl (Nature settings, evaluation)", "dopamine": "Dopamine (sticky actions, training)"}


@cache
def scores(table: str = "nature_scores") -> dict[str, dict[str, float]]:
    """Return a table's columns by game: `nature_scores`, `nips2013_scores` or `nature_ablation`."""
    rows = csv.DictReader((FOLDER / f"{table}.csv").read_text().splitlines())
    return {row["game"]: {name: float(value) for name, value in row.items() if name != "game"} for row in rows}


def human_normalized(game: str, score: float) -> float | None:
    """Return the score in percent of the way from random play to the 2015 paper's human, for its 49 games."""
    paper = scores().get(game)
    return None if paper is None else 100 * (score - paper["random"]) / (paper["human"] - paper["random"])


def share(game: str, score: float) -> float | None:
    """Return the part of the way from random play to the 2015 paper's DQN, in the games where that beat random play."""
    paper = scores().get(game)
    if paper is None or paper["dqn"] <= paper["random"]:
        return None
    return (score - paper["random"]) / (paper["dqn"] - paper["random"])


@cache
def _curve_table(name: str) -> pd.DataFrame:
    import pandas as pd

    return pd.read_csv(FOLDER / f"{name}.csv")


def published_curves(game: str) -> dict[str, pd.DataFrame]:
    """Return other DQN implementations' mean `score` by agent `step`, by the name to show."""
    table = _curve_table("curves").assign(step=lambda table: table.frames // 4)
    return {_SOURCES[str(source)]: curve for source, curve in table[table.game == game].groupby("source", sort=False)}


def later_agents_curves(game: str) -> dict[str, pd.DataFrame]:
    """Return the same for Dopamine's IQN and Rainbow, which learn much sooner than DQN."""
    table = _curve_table("early_curves").rename(columns={"steps": "step"})
    return {f"Dopamine's {agent}": curve for agent, curve in table[table.game == game].groupby("agent")}


def random_score(game: str) -> float | None:
    """Return the mean score of uniformly random play: the 2015 paper's, or for classic control that of 10,000 games."""
    return scores()[game]["random"] if game in scores() else {"CartPole": 22.2, "MountainCar": -200.0}.get(game)
