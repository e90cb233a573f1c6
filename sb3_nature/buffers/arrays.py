"""The replay buffer for observations that are not stacked frames."""

import numpy as np

from sb3_nature.buffers.base import ColumnReplayBuffer, Columns
from sb3_nature.system.arrays import Array


class ArrayReplayBuffer(ColumnReplayBuffer):
    """Keeps both observations of each step whole, as SB3 does, and adds n-step returns and priorities."""

    def _observation_layout(self) -> dict[str, np.dtype]:
        return dict.fromkeys(
            ("observations", "next_observations"), np.dtype((self.observation_space.dtype, self.obs_shape))
        )

    def _store_observations(self, obs: np.ndarray, next_obs: np.ndarray) -> None:
        self.observations[self.pos] = obs.reshape(self.n_envs, *self.obs_shape)
        self.next_observations[self.pos] = next_obs.reshape(self.n_envs, *self.obs_shape)

    def _load_observations(self, columns: Columns, first: Array, last: Array) -> tuple[Array, Array]:
        shape = self.capacity, *self.obs_shape
        return columns["observations"].reshape(shape)[first], columns["next_observations"].reshape(shape)[last]
