"""The classic-control tutorial's reward for MountainCar."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.classic_control import MountainCarEnv

from sb3_nature import settings
from sb3_nature.errors import UserError
from sb3_nature.wrappers.base import Step, TrainingRewardWrapper


class MountainCarShaping(TrainingRewardWrapper):
    """The classic-control tutorial's reward, (position + 0.5)^2, plus a bonus at the flag.

    :param env: MountainCar-v0
    :param flag_bonus: paid on reaching the flag. With 0, the tutorial's reward, the flag only ends a stream of
        positive rewards, and the best policy avoids it.
    """

    def __init__(self, env: gym.Env, flag_bonus: float = 100.0) -> None:
        if not isinstance(env.unwrapped, MountainCarEnv):
            raise UserError(f"MountainCarShaping needs MountainCar-v0, not {env.unwrapped}. Remove the wrapper.")
        super().__init__(env)
        gym.utils.RecordConstructorArgs.__init__(self, flag_bonus=flag_bonus)
        self.flag_bonus = settings.number()("flag_bonus", flag_bonus)
        self._score = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._score = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: int) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._score += float(reward)
        info["score_so_far"] = self._score
        if terminated or truncated:
            info["game_score"] = self._score
        if self.training:
            reward = (float(observation[0]) + 0.5) ** 2 + self.flag_bonus * terminated
        return observation, reward, terminated, truncated, info
