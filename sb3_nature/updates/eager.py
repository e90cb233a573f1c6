"""One update from top to bottom: sample, target, loss, gradient, optimiser."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_nature.buffers.base import PrioritizedSamples
from sb3_nature.either import Array, quickest
from sb3_nature.losses import best_value, td_errors, td_loss, td_target
from sb3_nature.optimizers import Stepper
from sb3_nature.updates.passes import is_conv_stack
from sb3_nature.updates.sparse import make_passes


@dataclass(frozen=True)
class Recipe:
    """What an update works on. The options are `NatureDQN`'s."""

    policy: DQNPolicy
    buffer: ReplayBuffer
    normalizer: VecNormalize | None
    planned_rows: int  #: the most rows that the buffer will hold in this run
    samples_per_step: float
    env: VecEnv | None
    precision: str
    threads: int
    gamma: float
    loss: str
    max_grad_norm: float
    target_network: bool
    double_q: bool
    advantage_learning: float


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = th.get_num_threads()
    th.set_num_threads(count)
    try:
        yield
    finally:
        th.set_num_threads(before)


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Round denormal floats to 0 on this thread. A dead unit's Adam moments decay into them, and they are slow."""
    was_flushing = math.ulp(0.0) + math.ulp(0.0) == 0
    th.set_flush_denormal(True)
    try:
        yield
    finally:
        th.set_flush_denormal(was_flushing)


class Update:
    """Runs each update at once, on the calling thread."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.optimizer = recipe.policy.optimizer
        self._stepper = Stepper(self.optimizer)
        self.online = make_passes(recipe.policy.q_net, recipe.precision)
        self.target = self.online
        if recipe.target_network:
            self.target = make_passes(recipe.policy.q_net_target, recipe.precision, standing=True)
        #: A conv stack has no dropout or batch norm, so it is spared switching modes twice an update
        self.needs_training_mode = not is_conv_stack(recipe.policy.q_net)

    def sample(self, batch_size: int) -> Any:
        return self.recipe.buffer.sample(batch_size, env=self.recipe.normalizer)

    @np.errstate(all="ignore")  # a loss that is not finite gets an error of our own
    def targets(self, batch: Any) -> Array:
        recipe = self.recipe
        chooser = self.online.q_values(batch.next_observations) if recipe.double_q and recipe.target_network else None
        values = best_value(quickest(self.target.q_values(batch.next_observations)), quickest(chooser))
        discounts = recipe.gamma if batch.discounts is None else batch.discounts
        return td_target(*map(quickest, (batch.rewards, values, batch.dones, discounts)))

    @np.errstate(all="ignore")
    def start_backward(self, batch: Any, q: th.Tensor, targets: Array) -> Array:
        """Return the loss, having taken its gradient as far as autograd goes and renewed the priorities."""
        prioritized = isinstance(batch, PrioritizedSamples)
        values, actions, weights = map(quickest, (q.detach(), batch.actions, batch.weights if prioritized else 1.0))
        errors = td_errors(values, actions, targets, self.recipe.advantage_learning)
        loss, gradient = td_loss(values, actions, errors, self.recipe.loss, weights)
        self.online.start_backward(q, th.as_tensor(gradient, dtype=q.dtype))
        if prioritized:
            self.recipe.buffer.priorities.update(batch.slots, errors)  # type: ignore[attr-defined]
        return loss

    def apply(self, learning_rate: Any) -> None:
        """Clip the gradient and take the optimiser's step."""
        limit = self.recipe.max_grad_norm
        with denormals_flushed():
            if limit < math.inf:
                norm = self.online.gradient_norm()
                if self.online.device.type != "cpu" or norm > limit:  # on a GPU, asking costs more than multiplying
                    th._foreach_mul_(self.online.gradients(), th.as_tensor(limit / (norm + 1e-6)).clamp_(max=1))
            update_learning_rate(self.optimizer, learning_rate)
            self._stepper.step(self.online.sparse_gradient)
        self.online.refresh()

    def learn_from(self, batch: Any, learning_rate: Any) -> Array:
        """Make one update on a batch, and return its loss."""
        targets = self.targets(batch)
        q, tape = self.online.forward(batch.observations)
        loss = self.start_backward(batch, q, targets)
        for task in self.online.backward(tape):
            task()
        self.apply(learning_rate)
        return loss

    def run(self, count: int, batch_size: int, learning_rate: float) -> float | None:
        """Make `count` updates, or start them. Return the newest mean loss that is known without waiting."""
        return float(sum(self.learn_from(self.sample(batch_size), learning_rate) for _ in range(count))) / count

    def greedy(self, obs: Any, wanted: np.ndarray) -> np.ndarray:
        """Return the best actions of the envs where `wanted` is true."""
        if wanted.all():
            return self.online.greedy(obs)
        return self.online.greedy(obs)[wanted] if isinstance(obs, dict) else self.online.greedy(obs[wanted])

    def before_env_step(self) -> None:
        """Called once the actions are chosen, just before the envs take them."""

    def finish(self) -> None:
        """Bring the weights up to date with every update that was started."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold what the updates of one `learn` need, and finish them at its end."""
        with torch_threads(self.recipe.threads):
            yield
            self.finish()
