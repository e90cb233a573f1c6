"""Whole games and their real scores, from a vector env whose episodes and rewards may be the learner's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, is_vecenv_wrapped


class Game(NamedTuple):
    score: float  #: all lives, unclipped, unshaped
    steps: int
    frames: int  #: emulator frames; the steps, outside Atari


class Scorekeeper:
    """Follows the steps of a vector env and reports each game as it ends."""

    def __init__(self, env: VecEnv) -> None:
        # Our wrappers come first: a Monitor outside them would count each life as a game.
        self._ours = env.has_attr("play_real_games")
        self._monitored = is_vecenv_wrapped(env, VecMonitor) or env.env_is_wrapped(Monitor)[0]
        self.steps = np.zeros(env.num_envs, np.int64)
        self.rewards = np.zeros(env.num_envs)

    def step(self, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> list[Game]:
        self.steps += 1
        self.rewards += rewards
        games = []
        for env in dones.nonzero()[0]:
            info = infos[env]
            if self._ours:
                score = info.get("game_score")
            else:
                score = info.get("episode", {}).get("r") if self._monitored else self.rewards[env]
            if score is not None:
                steps = int(self.steps[env])
                games.append(Game(float(score), steps, int(info.get("episode_frame_number", steps))))
                self.steps[env] = self.rewards[env] = 0
        return games
