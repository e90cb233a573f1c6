"""The 2015 paper's RMSProp, and the optimisers that a config can name."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_nature.kernels import steps

_ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")


class SparseGradient(NamedTuple):
    """A weight whose gradient is 0 outside some of its rows."""

    weight: th.Tensor
    rows: np.ndarray  #: as bits


def _addresses(arrays: Sequence[Sequence[Any]]) -> np.ndarray | None:
    """Return the table that `kernels.steps` takes, or None if it cannot work on these weights and their states."""
    if arrays and all(
        all(t is not None and t.is_cpu and t.dtype is th.float32 and t.is_contiguous() for t in row)
        and row[0].shape == row[1].shape == row[2].shape == row[3].shape
        for row in arrays
    ):
        return np.array([[row[0].numel(), *map(th.Tensor.data_ptr, row)] for row in arrays], np.int64)
    return None


class NatureRMSprop(th.optim.Optimizer):
    """Centred RMSProp as the 2015 agent has it, with m and v starting at 0::

        m <- alpha m + (1 - alpha) g      v <- alpha v + (1 - alpha) g^2      w <- w - lr g / sqrt(v - m^2 + eps)

    Not `torch.optim.RMSprop`, which adds eps after the square root, nor SB3's `RMSpropTFLike`, which starts v at 1.

    :param eps: the paper's 0.01 is for a loss summed over 32 samples. The default is its equal for a mean.
    :param centered: False leaves m at 0. That is the rule of spragunr/deep_q_rl's 2013 agent.
    """

    def __init__(
        self,
        params: Iterable[th.Tensor],
        lr: float = 2.5e-4,
        alpha: float = 0.95,
        eps: float = 0.01 / 32**2,
        centered: bool = True,
    ) -> None:
        super().__init__(params, {"lr": lr, "alpha": alpha, "eps": eps, "centered": centered})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group.setdefault("centered", True)  # releases up to 0.4 stored none

    @th.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight].update(grad_avg=th.zeros_like(weight), square_avg=th.zeros_like(weight))
            arrays = [(w, w.grad, self.state[w]["grad_avg"], self.state[w]["square_avg"]) for w in weights]
            if (table := _addresses(arrays)) is not None:
                steps.nature_rmsprop(table, *(float(group[name]) for name in ("lr", "alpha", "eps")), group["centered"])
            elif arrays:
                self._apply(group, *map(list, zip(*arrays, strict=True)))

    @staticmethod
    def _apply(group: dict[str, Any], *arrays: list[th.Tensor]) -> None:
        weights, grads, means, squares = arrays
        if group["centered"]:
            th._foreach_lerp_(means, grads, 1 - group["alpha"])
        th._foreach_mul_(squares, group["alpha"])
        th._foreach_addcmul_(squares, grads, grads, 1 - group["alpha"])
        scales = th._foreach_addcmul(squares, means, means, -1)
        th._foreach_add_(scales, group["eps"])
        th._foreach_rsqrt_(scales)
        if isinstance(group["lr"], th.Tensor):  # inside a CUDA graph
            th._foreach_mul_(scales, group["lr"])
            th._foreach_addcmul_(weights, grads, scales, -1)
        else:
            th._foreach_addcmul_(weights, grads, scales, -group["lr"])


OPTIMIZERS: dict[str, type[th.optim.Optimizer]] = {
    "adam": th.optim.Adam,
    "nature_rmsprop": NatureRMSprop,
    "rmsprop": th.optim.RMSprop,
    "sgd": th.optim.SGD,
}


def use_fused_kernels(optimizer: th.optim.Optimizer) -> None:
    """Make torch's Adam, AdamW or SGD take its step in one pass over memory. The rule is the same."""
    if type(optimizer) not in (th.optim.Adam, th.optim.AdamW, th.optim.SGD):
        return
    for group in optimizer.param_groups:
        if group["fused"] is None and group["foreach"] is None:
            group["fused"] = True
            for weight in group["params"]:
                if "step" in (state := optimizer.state.get(weight, {})):
                    state["step"] = state["step"].to(weight.device, th.float32)


class Stepper:
    """Calls `optimizer.step()`, or does the same more quickly for a plain Adam on a CPU."""

    def __init__(self, optimizer: th.optim.Optimizer) -> None:
        self.optimizer = optimizer
        self._seen: list[Any] = []
        self._table: np.ndarray | None = None
        self._states = np.zeros(0, np.uint8)

    def _is_plain_adam(self) -> bool:
        optimizer = self.optimizer
        group, *others = optimizer.param_groups
        return type(optimizer) is th.optim.Adam and not (
            others
            or any(group[option] for option in ("weight_decay", "amsgrad", "maximize"))
            or optimizer._optimizer_step_pre_hooks
            or optimizer._optimizer_step_post_hooks
            or "step" in vars(optimizer)  # a scheduler is counting the calls
        )

    def step(self, sparse: SparseGradient | None = None) -> None:
        group, state = self.optimizer.param_groups[0], self.optimizer.state
        arrays = [(w, w.grad, *map(state.get(w, {}).get, _ADAM_STATE)) for w in group["params"]]
        number = next((i for i, row in enumerate(arrays) if sparse and row[0] is sparse.weight), -1)
        seen = [
            plain := self._is_plain_adam(),
            number,
            *(t is not None and t.data_ptr() for row in arrays for t in row),
        ]
        seen += [t._version for t in arrays[number][2:] if t is not None]
        if seen != self._seen:  # torch has made a tensor, or written to a state
            self._seen, self._table = seen, _addresses(arrays) if plain else None
            self._states = np.zeros(len(sparse.weight) if sparse else 0, np.uint8)
        if self._table is None:
            self.optimizer.step()
            self._seen = []
        else:
            units = steps.Units(number, sparse.rows if sparse else np.zeros(0, np.int64), self._states)
            steps.adam(self._table, *map(float, (group["lr"], *group["betas"], group["eps"])), units)


def can_be_captured(optimizer: th.optim.Optimizer) -> bool:
    """Return whether a step can run inside a CUDA graph with its learning rate in a tensor."""
    groups = optimizer.param_groups
    return isinstance(optimizer, NatureRMSprop) or all(group.get("fused") or "capturable" in group for group in groups)
