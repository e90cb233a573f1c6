"""Showing the game once the agent is good, as the classic-control tutorial does."""

import math
import time
from collections.abc import Callable

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_nature.arena import Arena
from sb3_nature.dqn import NatureDQN
from sb3_nature.protocol import EVALUATION_EPSILON
from sb3_nature.vec_envs.scoring import Scorekeeper


class ShowGameCallback(BaseCallback):
    """Plays a game in a window while the average score is above a threshold. The run itself is not changed.

    :param make_env: makes one env with `render_mode="human"`
    :param threshold: for the exponential average of the real score (0.95 old, 0.05 new)
    :param pause_seconds: of training between two shown games
    """

    model: NatureDQN

    def __init__(
        self,
        make_env: Callable[[], GymEnv],
        threshold: float,
        epsilon: float = EVALUATION_EPSILON,
        pause_seconds: float = 10,
    ) -> None:
        super().__init__()
        self._arena = Arena(make_env)
        self.threshold, self.epsilon, self.pause_seconds = threshold, epsilon, pause_seconds
        self.average: float | None = None
        self._shown_at = -math.inf

    def _on_training_start(self) -> None:
        self._keeper = Scorekeeper(self.training_env)

    def _on_step(self) -> bool:
        model = self.model
        for game in self._keeper.step(self.locals["rewards"], self.locals["dones"], self.locals["infos"]):
            self.average = game.score if self.average is None else 0.95 * self.average + 0.05 * game.score
            if self.average > self.threshold and time.monotonic() > self._shown_at + self.pause_seconds:
                print(f"The average score is {self.average:.1f}: showing a game.", flush=True)
                self._arena.play(model, 1, self.epsilon, [self.num_timesteps], lambda _: model.stop_signal is None)
                self._shown_at = time.monotonic()
        return True

    def on_learn_exit(self) -> None:
        self._arena.close()
