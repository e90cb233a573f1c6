"""Scores over many games, with stratified bootstrap intervals (Agarwal et al. 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

HUMAN_LEVEL = 75  # percent; the 2015 paper's line
_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None  #: 95%; None where no game has two seeds


class Aggregate(NamedTuple):
    games: int
    median: Estimate  #: over games, of each game's mean
    interquartile_mean: Estimate  #: of the middle half of all runs
    at_human_level: int


def _statistics(games: list[np.ndarray]) -> np.ndarray:
    """Return (2, samples) medians and interquartile means, from each game's (samples, seeds) scores."""
    runs = np.sort(np.hstack(games), axis=1)
    cut = runs.shape[1] // 4
    return np.array(
        [np.median([game.mean(axis=1) for game in games], axis=0), runs[:, cut : runs.shape[1] - cut].mean(axis=1)]
    )


def aggregate(scores: Sequence[Sequence[float]]) -> Aggregate:
    """:param scores: per game, the human-normalised score of each seed. Seeds are resampled within their game."""
    rng = np.random.default_rng(0)
    values = _statistics([np.array([game]) for game in scores])[:, 0].tolist()
    resampled = _statistics([rng.choice(game, (_RESAMPLES, len(game))) for game in scores])
    intervals = np.percentile(resampled, [2.5, 97.5], axis=1).T.tolist()
    several = any(len(game) > 1 for game in scores)
    median, middle = (
        Estimate(value, tuple(ends) if several else None) for value, ends in zip(values, intervals, strict=True)
    )
    return Aggregate(len(scores), median, middle, sum(int(np.mean(game) >= HUMAN_LEVEL) for game in scores))
