"""The base of callbacks that look at the network every so many steps."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_nature import settings
from sb3_nature.arena import Arena
from sb3_nature.dqn import NatureDQN
from sb3_nature.vec_envs.scoring import Game


class PeriodicCallback(BaseCallback):
    """Does its work between rollouts, once per `period` agent steps. Work that a stop cut short is done on resuming."""

    model: NatureDQN

    def __init__(self, period: int, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.period = settings.whole(1)("period", period)
        self.last_step: int | None = None

    @abstractmethod
    def _on_period(self) -> bool:
        """Do the work, and return whether it was completed."""

    def _is_due(self, step: int) -> bool:
        assert self.last_step is not None
        return step // self.period > self.last_step // self.period

    def _on_training_start(self) -> None:
        if self.last_step is None or self.last_step > self.model.num_timesteps:
            self.last_step = self.model.num_timesteps
        self._on_rollout_end()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if self._is_due(step := self.model.num_timesteps):
            self.model.finish_updates()
            if self._on_period():
                self.last_step = step

    def state_dict(self) -> dict[str, Any]:
        return {"last_step": self.last_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class PlayingCallback(PeriodicCallback):
    """A periodic callback that plays games of its own."""

    def __init__(self, make_env: Callable[[], GymEnv], period: int, verbose: int = 0) -> None:
        super().__init__(period, verbose)
        self._arena = Arena(make_env)

    def _play(self, n_games: int, epsilon: float, stream: int) -> list[Game] | None:
        """Return new games, seeded by the run's seed, its step and `stream`, or None if a signal came meanwhile."""
        model = self.model
        return self._arena.play(
            model,
            n_games,
            epsilon,
            seed=[model.seed or 0, model.num_timesteps, stream],
            watch=lambda _: model.stop_signal is None,
            normalized_like=model.env,
        )

    def on_learn_exit(self) -> None:
        self._arena.close()
