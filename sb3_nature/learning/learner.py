"""One update from top to bottom. Every device, precision and timetable runs this code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_nature.errors import UserError
from sb3_nature.system.arrays import Array


@dataclass(slots=True)
class Learner:
    """Algorithm 1 of Mnih et al. 2015, from "sample a minibatch" to "gradient descent step"."""

    replay: ReplayBuffer
    normalizer: VecNormalize | None
    gamma: float
    objective: Any  #: what is learned: see `losses`
    online: Any  #: how the trained network is computed: see `passes`
    target: Any  #: the same for the target network. Without one, it is `online`.
    step: Callable[[], None]  #: clips the gradient and moves the weights: see `stepper`

    def sample(self, batch_size: int) -> Any:
        return self.replay.sample(batch_size, env=self.normalizer)

    @np.errstate(all="ignore")  # a loss that is not finite gets an error of our own
    def update(self, batch: Any) -> tuple[Array, Array]:
        """Learn from a batch. Return its mean loss, and the mean size of its TD errors."""
        if batch.discounts is None:
            batch = batch._replace(discounts=self.gamma)
        targets = self.objective.targets(batch, self.target.outputs, self.online.outputs)
        outputs, tape = self.online.forward(batch.observations)
        loss, gradient, errors = self.objective.gradient(outputs, batch, targets)
        self._renew_priorities(batch, errors)
        self.online.backward(tape, gradient)
        self.step()
        return loss, abs(errors).sum() / len(errors)

    def _renew_priorities(self, batch: Any, errors: Array) -> None:
        if hasattr(batch, "slots"):
            self.replay.priorities.update(batch.slots, errors)  # type: ignore[attr-defined]
        elif getattr(self.replay, "priorities", None) is not None:
            raise UserError(
                f"{type(self.replay).__name__}.sample lost the batch's `weights` and `slots`, which priorities need. "
                "Change the batch with `batch._replace(...)`, or override `_get_samples`."
            )
