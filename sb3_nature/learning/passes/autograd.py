"""Any Q-network, by calling it. This is the reference for the quicker passes, and their base."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_nature.networks import QuantileMean

#: A piece of a backward pass that may run on any thread, and in any order with the others
Task = Callable[[], None]


class SparseGradient(NamedTuple):
    """A dense layer's weight, and the rows in which its gradient is not zero."""

    weight: th.Tensor
    rows: np.ndarray  #: bit i % 64 of integer i // 64 stands for row i


@contextmanager
def _forward_replaced(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(module).get("forward")
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        vars(module).update(forward=own) if own else vars(module).pop("forward")


class Passes:
    """The extractor works in `dtype`. The weights and the Q head stay fp32.

    :param policy: the one whose optimiser trains this network, if any does
    """

    #: Known after `backward`, by passes that skip zeros
    sparse_gradient: SparseGradient | None = None

    def __init__(self, network: Any, dtype: th.dtype, policy: Any) -> None:
        self.network, self.dtype, self.device = network, dtype, network.device
        self.weights = list(network.parameters())
        self._means = [module for module in network.modules() if isinstance(module, QuantileMean)]
        # As in SB3, the optimiser's weights start each update with no gradient, and the policy's are clipped.
        groups, others = ((), ()) if policy is None else (policy.optimizer.param_groups, policy.parameters())
        self._zeroed = [weight for group in groups for weight in group["params"]]
        self._clipped = list(dict.fromkeys([*self.weights, *others]))

    def refresh(self) -> None:
        """Take note of changed weights."""

    def forget(self) -> None:
        """Assume nothing about the last gradient, which other code may have written to."""

    def begin(self, obs: Any) -> Any:
        """Do the part of `forward` that calls no module, which any thread may. The result stands in for `obs`."""
        return obs

    def _call(self, function: Callable[[Any], Any], inputs: Any, autocast: bool = False) -> Any:
        """Call modules, with a quantile head giving its quantiles and not their mean."""
        if not self._means and not autocast:
            return function(inputs)
        with ExitStack() as stack:
            for module in self._means:
                stack.enter_context(_forward_replaced(module, lambda quantiles: quantiles))
            if autocast:
                extractor = self.network.features_extractor
                extract = th.autocast(self.device.type, self.dtype, cache_enabled=False)(extractor.forward)
                stack.enter_context(_forward_replaced(extractor, lambda *args: extract(*args).float()))
            return function(inputs)

    def forward(self, obs: Any) -> tuple[th.Tensor, Any]:
        """Return the Q-values or the quantiles, and the tape: what `backward` needs of this pass."""
        outputs = self._call(self.network, obs, autocast=self.dtype != th.float32)
        return outputs, outputs

    def backward_tasks(self, tape: Any, gradient: th.Tensor) -> Iterable[Task]:
        """Take a gradient at the outputs back through the modules that were called. Return the work that is left."""
        self._zero_gradients()
        tape.backward(gradient)
        return ()

    def backward(self, tape: Any, gradient: th.Tensor) -> None:
        """Give each weight its `grad`."""
        for task in self.backward_tasks(tape, gradient):
            task()

    def _zero_gradients(self) -> None:
        for weight in self._zeroed:
            weight.grad = None

    def gradients(self) -> list[th.Tensor]:
        return [weight.grad for weight in self._clipped if weight.grad is not None]

    def gradient_norm(self) -> Any:
        """Return the norm of the whole gradient, as a number or a tensor."""
        return th.linalg.vector_norm(th.stack(th._foreach_norm(self.gradients())))

    def outputs(self, obs: Any) -> th.Tensor:
        with th.no_grad():
            return self.forward(obs)[0]

    def q_values(self, obs: Any) -> th.Tensor:
        """Return (batch, n_actions), for observations in NumPy or in torch."""
        outputs = self.outputs(obs if isinstance(obs, th.Tensor) else obs_as_tensor(obs, self.device))
        return outputs.mean(dim=1) if outputs.ndim == 3 and self._means else outputs

    def greedy(self, obs: Any, wanted: np.ndarray) -> np.ndarray:
        """Return the best actions for the observations, in NumPy, where `wanted` is true."""
        if not wanted.all():
            obs = {key: each[wanted] for key, each in obs.items()} if isinstance(obs, dict) else obs[wanted]
        return self.q_values(obs).cpu().numpy().argmax(axis=1)
