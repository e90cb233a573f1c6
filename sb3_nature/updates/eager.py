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
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_nature.buffers.base import PrioritizedSamples
from sb3_nature.losses import action_gap, next_value, td_loss, td_target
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
        self._weights = list(recipe.policy.q_net.parameters())
        #: A conv stack has no dropout or batch norm, so it is spared switching modes twice an update
        self.needs_training_mode = not is_conv_stack(recipe.policy.q_net)

    def sample(self, batch_size: int) -> Any:
        return self.recipe.buffer.sample(batch_size, env=self.recipe.normalizer)

    def targets(self, batch: Any) -> th.Tensor:
        recipe = self.recipe
        chooser = self.online.q_values(batch.next_observations) if recipe.double_q and recipe.target_network else None
        values = next_value(self.target.q_values(batch.next_observations), chooser)
        return td_target(
            batch.rewards, values, batch.dones, recipe.gamma if batch.discounts is None else batch.discounts
        )

    def start_backward(self, batch: Any, q: th.Tensor, targets: th.Tensor) -> th.Tensor:
        """Return the loss, having taken its gradient as far as autograd goes and renewed the priorities."""
        actions = batch.actions.long()
        if self.recipe.advantage_learning:
            targets = targets - self.recipe.advantage_learning * action_gap(q.detach(), actions)
        taken = q.gather(1, actions)
        prioritized = isinstance(batch, PrioritizedSamples)
        loss = td_loss(taken, targets, self.recipe.loss, batch.weights if prioritized else None)
        for weight in self._weights:
            weight.grad = None
        loss.backward()
        if prioritized:
            self.recipe.buffer.priorities.update(batch.slots, targets - taken.detach())  # type: ignore[attr-defined]
        return loss.detach()

    def apply(self, learning_rate: Any) -> None:
        """Clip the gradient and take the optimiser's step."""
        limit = self.recipe.max_grad_norm
        with denormals_flushed():
            if limit < math.inf:
                norm = self.online.gradient_norm()
                if self.online.device.type == "cuda" or norm > limit:  # on a GPU, asking costs more than multiplying
                    grads = [weight.grad for weight in self._weights if weight.grad is not None]
                    th._foreach_mul_(grads, th.as_tensor(limit / (norm + 1e-6)).clamp_(max=1))
            update_learning_rate(self.optimizer, learning_rate)
            self._stepper.step(self.online.sparse_gradient)
        self.online.refresh()

    def learn_from(self, batch: Any, learning_rate: Any) -> th.Tensor:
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
