"""A trained model with the means to play it."""

from collections.abc import Callable
from typing import NamedTuple

from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecEnv

from sb3_nature.dqn import EVALUATION_EPSILON


class Agent(NamedTuple):
    model: DQN
    make_env: Callable[..., VecEnv]  #: makes one env, capped as the paper's evaluation is; takes `env_kwargs`
    atari: bool

    @property
    def epsilon(self) -> float:
        """The paper's 0.05 on Atari, and greedy elsewhere."""
        return EVALUATION_EPSILON if self.atari else 0.0
