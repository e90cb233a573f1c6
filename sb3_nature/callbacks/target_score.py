"""Stopping at a score, and ending with the best network: DQN on small problems often collapses late."""

import copy
import math
from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import GymEnv

from sb3_nature import settings
from sb3_nature.callbacks.periodic import PlayingCallback

_STAGES = (3, 20)  # games after which a test that is behind gives up
_STATISTICS: dict[str, Callable[[list[float]], float]] = {"mean": fmean, "min": min}


class TargetScoreCallback(PlayingCallback):
    """Ends training once the network reaches a score. If it never does, the model ends with the best one tested.

    A test plays a few games first, and goes on only while they reach the score.

    :param make_env: makes one env as the agent sees it
    :param check_freq: agent steps between tests
    :param statistic: `mean` of the games, or `min` to ask the score of every game
    :param n_games: the games of a whole test
    """

    def __init__(
        self,
        make_env: Callable[[], GymEnv],
        target_score: float,
        check_freq: int = 1000,
        statistic: str = "mean",
        n_games: int = 100,
        epsilon: float = 0.0,
        verbose: int = 1,
    ) -> None:
        super().__init__(make_env, check_freq, verbose)
        self.target_score = settings.number()("target_score", target_score)
        self.statistic = settings.one_of(*_STATISTICS)("statistic", statistic)
        self.n_games = settings.whole(1)("n_games", n_games)
        self.epsilon = epsilon
        self.reached = False
        self.best_score = -math.inf
        self.best_step = 0
        self.best_weights: dict[str, th.Tensor] | None = None

    def _on_training_start(self) -> None:
        self.model.stop_requested |= self.reached
        super()._on_training_start()

    def _is_due(self, step: int) -> bool:
        return self.model._n_updates > 0 and super()._is_due(step)

    def _on_period(self) -> bool:
        scores: list[float] = []
        for total in sorted({min(stage, self.n_games) for stage in (*_STAGES, self.n_games)}):
            if (games := self._play(total - len(scores), self.epsilon, stream=total)) is None:
                return False
            scores += [game.score for game in games]
            if _STATISTICS[self.statistic](scores) < self.target_score:
                break
        else:
            self.reached = True
        if self.reached or fmean(scores) > self.best_score:
            self.best_score, self.best_step = fmean(scores), self.model.num_timesteps
            self.best_weights = dict(copy.deepcopy(self.model.policy.state_dict()))
        self.model.stop_requested |= self.reached
        return True

    def _on_training_end(self) -> None:
        if self.best_weights is None:
            return
        self.model.finish_updates()
        self.model.policy.load_state_dict(self.best_weights)
        self.model.stop_requested = True  # no further update may touch these weights
        if self.verbose:
            verb = "Reached" if self.reached else "Did not reach"
            print(
                f"{verb} the target score. Keeping the network of step {self.best_step:,}: mean {self.best_score:.1f}."
            )

    def state_dict(self) -> dict[str, Any]:
        own = ("reached", "best_score", "best_step", "best_weights")
        return {**super().state_dict(), **{name: getattr(self, name) for name in own}}
