"""Proportional prioritised replay (Schaul et al. 2016), in tensors, so that it also runs inside a CUDA graph."""

import math

import torch as th

_FLOOR = 1e-6  # added to each error, so that every transition can still be drawn
_JUST_UNDER_ONE = 1 - 1e-6


class Priorities:
    """Draws slots with probability proportional to |TD error|^alpha.

    The priorities lie in a square table with a sum per row. A draw picks a row, then a slot in it: two cumulative
    sums of sqrt(size) numbers, where a binary tree would take 20 dependent steps.

    :param size: number of slots
    :param alpha: 0 is uniform, 1 is fully proportional
    """

    def __init__(self, size: int, alpha: float, device: th.device) -> None:
        self.alpha = alpha
        self.width = math.isqrt(size) + 1
        self.table = th.zeros(self.width, self.width, device=device)
        self.row_sums = th.zeros(self.width, device=device)
        self.highest = th.ones((), device=device)
        #: Exponent of the importance weights: 1 undoes the bias fully
        self.beta = th.ones((), device=device)

    def admit(self, start: int, stop: int) -> None:
        """Give new transitions the highest priority seen, so that each is soon drawn."""
        self.table.view(-1)[start:stop] = self.highest
        rows = slice(start // self.width, (stop - 1) // self.width + 1)
        th.sum(self.table[rows], dim=1, out=self.row_sums[rows])

    def draw(self, uniform: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Return slots, (batch,), and their importance weights, (batch, 1), scaled so that the largest is 1.

        :param uniform: (2, batch), random numbers in [0, 1)
        """
        uniform = uniform * _JUST_UNDER_ONE  # rounding must not carry a draw into the empty slots at the end
        ends = self.row_sums.cumsum(0)
        rows = th.searchsorted(ends, uniform[0] * ends[-1], right=True).clamp_(max=self.width - 1)
        ends = self.table.index_select(0, rows).cumsum(1)
        columns = th.searchsorted(ends, uniform[1, :, None] * ends[:, -1:], right=True).clamp_(max=self.width - 1)
        slots = rows * self.width + columns[:, 0]
        priorities = self.table.take(slots)
        return slots, ((priorities.min() / priorities) ** self.beta)[:, None]

    def update(self, slots: th.Tensor, errors: th.Tensor) -> None:
        """:param errors: (batch, 1), the TD errors of the transitions in `slots`"""
        # A NaN here would turn the next draw into an index error, before the loss is seen to have diverged.
        priorities = (errors.flatten().abs().nan_to_num(1.0, 1.0) + _FLOOR) ** self.alpha
        self.table.view(-1).scatter_(0, slots, priorities)
        rows = slots // self.width
        self.row_sums.scatter_(0, rows, self.table.index_select(0, rows).sum(1))
        th.maximum(self.highest, priorities.max(), out=self.highest)

    def state_dict(self) -> dict[str, th.Tensor]:
        return {"table": self.table, "row_sums": self.row_sums, "highest": self.highest}

    def load_state_dict(self, state: dict[str, th.Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
