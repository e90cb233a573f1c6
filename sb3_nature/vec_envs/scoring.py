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
        self.steps = [0] * env.num_envs
        self.rewards = [0.0] * env.num_envs

    def step(self, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> list[Game]:
        games = []
        for env, (reward, done) in enumerate(zip(rewards.tolist(), dones.tolist(), strict=True)):
            self.steps[env] += 1
            self.rewards[env] += reward
            if done and (score := self._score(env, infos[env])) is not None:
                steps = self.steps[env]
                games.append(Game(float(score), steps, int(infos[env].get("episode_frame_number", steps))))
                self.steps[env], self.rewards[env] = 0, 0.0
        return games

    def cut_short(self, env: int) -> Game:
        """End a game that the env has not ended."""
        game = Game(self.rewards[env], self.steps[env], self.steps[env])
        self.steps[env], self.rewards[env] = 0, 0.0
        return game

    def _score(self, env: int, info: dict[str, Any]) -> float | None:
        """Return the game's score, or None if only a life has ended."""
        if self._ours:  # a time limit outside our wrapper ends the game too
            return info.get("game_score", info.get("score_so_far") if info.get("TimeLimit.truncated") else None)
        if self._monitored and ("episode" in info or "lives" in info):
            return info.get("episode", {}).get("r")
        return self.rewards[env]  # there is no monitor, or a wrapper outside it has ended the game
