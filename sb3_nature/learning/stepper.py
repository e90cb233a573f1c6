"""From a gradient to new weights: the clip and the optimiser's step."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch as th

from sb3_nature.inspection import own_optimizer_code
from sb3_nature.kernels import steps
from sb3_nature.learning.passes import Passes, SparseGradient
from sb3_nature.optimizers import address_table
from sb3_nature.system.machine import denormals_flushed

_ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")


def use_fused_kernels(optimizer: th.optim.Optimizer) -> None:
    """Make torch's Adam, AdamW or SGD take its step in one pass over memory. The rule is the same."""
    if type(optimizer) not in (th.optim.Adam, th.optim.AdamW, th.optim.SGD):
        return
    for group in optimizer.param_groups:
        if group["fused"] is None and group["foreach"] is None and not group["differentiable"]:
            group["fused"] = True
            for weight in group["params"]:
                if "step" in (state := optimizer.state.get(weight, {})):
                    state["step"] = state["step"].to(weight.device, th.float32)


def _call_step(optimizer: th.optim.Optimizer) -> None:
    """Call `step`, unfused where the fused SGD would fail: when only some weights have a momentum yet."""
    mixed = [
        group
        for group in (optimizer.param_groups if type(optimizer) is th.optim.SGD else ())
        if group["fused"] and len({bool(optimizer.state.get(w)) for w in group["params"] if w.grad is not None}) > 1
    ]
    for group in mixed:
        group["fused"] = False
    optimizer.step()
    for group in mixed:
        group["fused"] = True


class Stepper:
    """Calls `optimizer.step()`, or does the same more quickly for a plain Adam on a CPU."""

    def __init__(self) -> None:
        #: Of the newest gradient that was measured, before its clip: a number or a tensor
        self.gradient_norm: Any = None
        self._table: np.ndarray | None = None
        self._states = np.zeros(0, np.uint8)
        self.forget()

    def forget(self) -> None:
        """Assume nothing about Adam's state, which other code may have written to."""
        self._seen: list[Any] = []

    def step(self, optimizer: th.optim.Optimizer, sparse: SparseGradient | None = None) -> None:
        group, *others = optimizer.param_groups
        if (
            type(optimizer) is not th.optim.Adam
            or others
            or any(group[option] for option in ("weight_decay", "amsgrad", "maximize"))
            or own_optimizer_code(optimizer)
        ):
            self.forget()
            return _call_step(optimizer)
        arrays = [(w, w.grad, *map(optimizer.state.get(w, {}).get, _ADAM_STATE)) for w in group["params"]]
        arrays = [row for row in arrays if row[1] is not None]
        number = next((i for i, row in enumerate(arrays) if sparse and row[0] is sparse.weight), -1)
        seen = [number, *(t is not None and t.data_ptr() for row in arrays for t in row)]
        if seen != self._seen:  # a tensor is new
            self._seen, self._table = seen, address_table(arrays)
            self._states = np.zeros(len(sparse.weight) if sparse else 0, np.uint8)
        if self._table is None:  # as in the first step, where torch makes the state
            self.forget()
            return optimizer.step()
        units = steps.Units(number, sparse.rows if sparse else np.zeros(0, np.int64), self._states)
        steps.adam(self._table, *map(float, (group["lr"], *group["betas"], group["eps"])), units)


@dataclass(slots=True)
class Step:
    """Clips the gradient of `passes`, and lets the optimiser move the weights.

    :param measure: find the gradient's norm also if there is no clip, for the log
    """

    passes: Passes
    stepper: Stepper
    optimizer: th.optim.Optimizer
    max_grad_norm: float
    measure: bool

    def __call__(self) -> None:
        passes, limit = self.passes, self.max_grad_norm
        with denormals_flushed():
            if limit < math.inf or self.measure:
                norm = self.stepper.gradient_norm = passes.gradient_norm()
                # On a GPU, asking whether the norm is too large costs more than multiplying by 1.
                if limit < math.inf and (not passes.weights[0].is_cpu or norm > limit):
                    th._foreach_mul_(passes.gradients(), th.as_tensor(limit / (norm + 1e-6)).clamp_(max=1))
            self.stepper.step(self.optimizer, passes.sparse_gradient)
        passes.refresh()

    def for_later(self) -> Step:
        """Return this step with the optimiser as it is now, whatever is done to its settings, hooks or state meanwhile.

        The copy shares the state's tensors, which torch's optimisers change in place.
        """
        optimizer = self.optimizer
        groups = [{**group, "params": [*group["params"]]} for group in optimizer.param_groups]
        # A state that is still empty is shared, so that the step can fill it.
        state = {w: (own := optimizer.state[w]).copy() or own for group in groups for w in group["params"]}
        twin = object.__new__(type(optimizer))
        vars(twin).update(vars(optimizer), param_groups=groups, state=defaultdict(dict, state))
        vars(twin).update(_optimizer_step_pre_hooks={}, _optimizer_step_post_hooks={})
        return replace(self, optimizer=twin)
