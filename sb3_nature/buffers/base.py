"""What our replay buffers share: everything but how observations are kept."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_nature.buffers.priorities import Priorities
from sb3_nature.buffers.returns import follow
from sb3_nature.errors import ReplayTooLarge
from sb3_nature.system.arrays import Array
from sb3_nature.system.machine import free_memory

Columns = Mapping[str, Array]
_MEMORY_SHARE = 0.9  # of what is free; the rest is for the networks, batches and the allocator's slack


class PrioritizedSamples(NamedTuple):
    """`ReplayBufferSamples`, with each sample's importance weight and its slot for the new priority."""

    observations: th.Tensor
    actions: th.Tensor
    next_observations: th.Tensor
    dones: th.Tensor
    rewards: th.Tensor
    discounts: th.Tensor | None
    weights: th.Tensor
    slots: th.Tensor


class ColumnReplayBuffer(ReplayBuffer):
    """A ring of transitions, with an array (rows, n_envs, ...) per column. A slot is row * n_envs + env.

    It takes `ReplayBuffer`'s arguments, and draws the same transitions from the same state of NumPy's generator.
    `optimize_memory_usage` has no effect.

    :param n_steps: length of the returns
    :param gamma: their discount
    :param priority_alpha: draw by priority, with this exponent. The learner must call `priorities.update`.
    """

    #: While priorities choose a batch, the env of each of its rows
    _drawn_envs: np.ndarray | None = None

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float = 0.99,
        priority_alpha: float | None = None,
    ) -> None:
        # Past `ReplayBuffer.__init__`, which allocates two whole observations a step.
        BaseBuffer.__init__(self, max(int(buffer_size) // n_envs, 1), observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = n_steps
        self.gamma = gamma
        #: Rows ever added
        self.added = 0
        layout = {
            "actions": np.dtype((self._maybe_cast_dtype(action_space.dtype), (self.action_dim,))),  # type: ignore[arg-type]
            **dict.fromkeys(("rewards", "dones", "timeouts"), np.dtype(np.float32)),
            **self._observation_layout(),
        }
        self._column_names = list(layout)
        self._column_bytes = sum(dtype.itemsize for dtype in layout.values())
        try:
            for name, dtype in layout.items():
                setattr(self, name, np.zeros((self.buffer_size, n_envs), dtype))  # takes memory only as it fills
        except MemoryError, ValueError:
            self.check_memory(self.capacity)
            raise
        self.priorities = None if priority_alpha is None else Priorities(self.capacity, priority_alpha, self.device)

    @abstractmethod
    def _observation_layout(self) -> dict[str, np.dtype]:
        """Return the columns that hold the observations, each with the type of one entry."""

    @abstractmethod
    def _store_observations(self, obs: np.ndarray, next_obs: np.ndarray) -> None:
        """Write row `pos` of those columns."""

    @abstractmethod
    def _load_observations(self, columns: Columns, first: Array, last: Array) -> tuple[Array, Array]:
        """Return the observations of the slots `first`, and the next observations of the slots `last`."""

    @property
    def capacity(self) -> int:
        """The number of transitions held when full."""
        return self.buffer_size * self.n_envs

    @property
    def newest_row(self) -> int:
        return (self.pos - 1) % self.buffer_size

    def columns(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self._column_names}

    def bytes_per_step(self) -> float:
        return self._column_bytes

    def check_memory(self, steps: int) -> None:
        """Raise `ReplayTooLarge` unless the buffer fits in memory once it has seen `steps` steps in all."""
        per_step = self.bytes_per_step()
        fits = self.size() * self.n_envs + int(_MEMORY_SHARE * free_memory() / per_step)
        if (needed := min(steps, self.capacity)) > fits:
            raise ReplayTooLarge(
                f"`buffer_size: {self.capacity}` needs {needed * per_step / 1e9:,.1f} GB "
                f"({per_step:,.0f} bytes a step), but {fits * per_step / 1e9:.1f} GB are free for it. "
                f"Set buffer_size to at most {fits // 1000 * 1000}."
            )

    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self._store_observations(np.asarray(obs), np.asarray(next_obs))
        row = self.pos
        self.actions[row] = np.reshape(action, (self.n_envs, self.action_dim))
        self.rewards[row] = reward
        self.dones[row] = done
        self.timeouts[row] = self.handle_timeout_termination and [i.get("TimeLimit.truncated", False) for i in infos]
        if self.priorities is not None:
            self.priorities.admit(row * self.n_envs, (row + 1) * self.n_envs)
        self.added += 1
        self.pos = (row + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def cut_episodes(self) -> None:
        """Mark unfinished episodes as timed out, so that no return runs on into the games that follow a reset."""
        self.timeouts[self.newest_row][self.dones[self.newest_row] == 0] = 1

    def reset(self) -> None:
        super().reset()
        self.added = 0
        if self.priorities is not None:
            self.priorities = Priorities(self.capacity, self.priorities.alpha, self.device)

    def assemble(
        self,
        columns: Columns,
        slots: Array,
        newest_row: Array | int,
        load_observations: Callable[[Columns, Array, Array], tuple[Array, Array]],
    ) -> ReplayBufferSamples:
        """Return the batch of `slots` from these columns, or from a copy of them on another device."""
        returns = follow(columns, slots, newest_row, self.n_steps, self.gamma)
        obs, next_obs = load_observations(columns, slots, returns.last)
        actions = columns["actions"].reshape(self.capacity, -1)[slots]
        parts = obs, actions, next_obs, returns.dones, returns.rewards, returns.discounts
        return ReplayBufferSamples._make(None if part is None else th.as_tensor(part) for part in parts)

    def transitions(self, slots: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """Return the batch of the given slots, on the buffer's device. It draws no random number."""
        batch = self.assemble(self.columns(), slots, self.newest_row, self._load_observations)
        if env is not None:
            batch = batch._replace(
                observations=th.as_tensor(env.normalize_obs(batch.observations.numpy())),
                next_observations=th.as_tensor(env.normalize_obs(batch.next_observations.numpy())),
                rewards=th.as_tensor(self._normalize_reward(batch.rewards.numpy(), env)),
            )
        return batch if self.device.type == "cpu" else ReplayBufferSamples(*map(self._upload, batch))

    def _upload(self, tensor: Any) -> Any:
        if tensor is None:
            return None
        return (
            tensor.pin_memory().to(self.device, non_blocking=True)
            if self.device.type == "cuda"
            else tensor.to(self.device)
        )

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        envs = self._drawn_envs
        if envs is None or len(envs) != len(batch_inds):
            envs = np.random.randint(0, self.n_envs, size=len(batch_inds))
        return self.transitions(np.asarray(batch_inds, np.int64) * self.n_envs + envs, env)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Return `ReplayBufferSamples`, or `PrioritizedSamples` from a buffer with priorities."""
        if self.priorities is None:
            return super().sample(batch_size, env)
        slots, weights = self.priorities.draw(th.rand(2, batch_size, device=self.priorities.table.device))
        rows, self._drawn_envs = np.divmod(slots.cpu().numpy(), self.n_envs)
        try:
            return PrioritizedSamples(*self._get_samples(rows, env), weights, slots)  # a subclass may override that
        finally:
            self._drawn_envs = None

    def use_priorities(self, alpha: float | None) -> None:
        """Draw by priority with this exponent from now on, on the buffer's device, or uniformly with None."""
        old, self.priorities = self.priorities, None if alpha is None else Priorities(self.capacity, alpha, self.device)
        if self.priorities and old and old.alpha:
            self.priorities.take_over(old)
        elif self.priorities and self.size():
            self.priorities.admit(0, self.size() * self.n_envs)

    def state_dict(self) -> dict[str, Any]:
        """Return the contents as plain data. The arrays are views, not copies."""
        return {
            "shape": [self.buffer_size, self.n_envs],
            "added": self.added,
            "columns": {name: getattr(self, name)[: self.size()] for name in self._column_names},
            "priorities": self.priorities and self.priorities.state_dict(),
            "priority_alpha": self.priorities and self.priorities.alpha,
        }

    def fits(self, state: dict[str, Any]) -> bool:
        """Return whether `state` comes from a buffer of this kind, with as many envs. Its size may differ."""
        shapes = {name: column.shape[1:] for name, column in state.get("columns", {}).items()}
        return shapes == {name: getattr(self, name).shape[1:] for name in self._column_names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take the saved transitions. If there are too many, keep the newest."""
        self.reset()
        same_size, columns, self.added = state["shape"][0] == self.buffer_size, state["columns"], state["added"]
        if not same_size:
            rows = np.arange(max(self.added - min(state["shape"][0], self.buffer_size), 0), self.added)
            columns, self.added = {name: each[rows % state["shape"][0]] for name, each in columns.items()}, len(rows)
        self.pos, self.full = self.added % self.buffer_size, self.added >= self.buffer_size
        for name, column in columns.items():
            if self.full:
                setattr(self, name, column)
            else:
                getattr(self, name)[: self.pos] = column
        if self.priorities is not None and state["priorities"] and same_size:
            alpha, self.priorities.alpha = self.priorities.alpha, state.get("priority_alpha", self.priorities.alpha)
            self.priorities.load_state_dict(state["priorities"])
            self.use_priorities(alpha)
        elif self.priorities is not None and self.added:
            self.priorities.admit(0, self.size() * self.n_envs)
