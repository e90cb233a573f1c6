"""The 2015 paper's RMSProp, and the optimisers that a config can name."""

import copy
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch as th

from sb3_nature import settings
from sb3_nature.errors import UserError
from sb3_nature.kernels import steps


def address_table(arrays: Sequence[Sequence[Any]]) -> np.ndarray | None:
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
        alpha, eps = settings.number(0, 1)("alpha", alpha), settings.number(0, above=True)("eps", eps)
        super().__init__(
            params, {"lr": lr, "alpha": alpha, "eps": eps, "centered": settings.flag("centered", centered)}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group.setdefault("centered", True)  # releases up to 0.4 stored none

    def state_dict(self) -> dict[str, Any]:
        """With the entries that `RMSpropTFLike` expects, which takes over where this package is not installed."""
        saved = super().state_dict()
        state = {number: each and {"step": 0, **each} for number, each in saved["state"].items()}
        return {"state": state, "param_groups": [{"weight_decay": 0, **each} for each in saved["param_groups"]]}

    @th.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight].update(grad_avg=th.zeros_like(weight), square_avg=th.zeros_like(weight))
            arrays = [(w, w.grad, self.state[w]["grad_avg"], self.state[w]["square_avg"]) for w in weights]
            if (table := address_table(arrays)) is not None:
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


def check_arguments(kind: Any, arguments: dict[str, Any]) -> None:
    """Raise `UserError` unless the optimiser takes these arguments."""
    parameters = inspect.signature(kind).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        settings.refuse_unknown(arguments, set(parameters) - {"params", "lr"}, kind.__name__)
    try:
        kind([th.nn.Parameter(th.zeros(1, 1))], lr=1e-3, **arguments)
    except (ValueError, TypeError, IndexError) as error:
        raise settings.refuse("optimizer_kwargs", arguments, f"what {kind.__name__} takes ({error})") from error


def use_own_arguments(optimizer: th.optim.Optimizer) -> None:
    """Go back to the arguments that the optimiser was made with, after `load_state_dict` has brought others."""
    arguments = {name: value for name, value in optimizer.defaults.items() if name not in ("lr", "fused", "foreach")}
    for group in optimizer.param_groups:
        group.update(arguments)
    trial = copy.deepcopy(optimizer)
    for weight in (weight for group in trial.param_groups for weight in group["params"]):
        weight.grad = th.zeros_like(weight)
    try:
        trial.step()
    except KeyError as error:
        raise UserError(
            f"These `optimizer_kwargs` need a state that the saved optimiser lacks ({error}). Train a new model."
        ) from error


def can_be_captured(optimizer: th.optim.Optimizer) -> bool:
    """Return whether a step can run inside a CUDA graph with its learning rate in a tensor."""
    groups = optimizer.param_groups
    return isinstance(optimizer, NatureRMSprop) or all(group.get("fused") or "capturable" in group for group in groups)
