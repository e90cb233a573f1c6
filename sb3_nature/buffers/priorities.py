"""Proportional prioritised replay (Schaul et al. 2016). It also runs inside a CUDA graph."""

import math

import torch as th

from sb3_nature.system.arrays import Array, library, quickest

_FLOOR = 1e-6  # added to each error, so that every transition can still be drawn
_JUST_UNDER_ONE = 1 - 1e-6


def _pick(weights: Array, shares: Array) -> Array:
    """Return, for each share, the column at which its row of `weights` has added up to more than that of its sum."""
    ends = weights.cumsum(1)
    return (ends[:, :-1] <= shares[:, None] * ends[:, -1:]).sum(1)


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
        table, row_sums, highest = map(quickest, (self.table, self.row_sums, self.highest))
        table.reshape(-1)[start:stop] = highest
        rows = slice(start // self.width, (stop - 1) // self.width + 1)
        row_sums[rows] = table[rows].sum(1)

    def draw(self, uniform: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Return slots, (batch,), and their importance weights, (batch, 1), scaled so that the largest is 1.

        :param uniform: (2, batch), random numbers in [0, 1)
        """
        table, row_sums, beta, shares = map(quickest, (self.table, self.row_sums, self.beta, uniform))
        shares = shares * _JUST_UNDER_ONE  # rounding must not carry a draw into the empty slots at the end
        rows = _pick(row_sums[None], shares[0])
        slots = rows * self.width + _pick(table[rows], shares[1])
        priorities = table.reshape(-1)[slots]  # not `take`, which Apple's GPUs lack
        return th.as_tensor(slots), th.as_tensor(((priorities.min() / priorities) ** beta)[:, None])

    def update(self, slots: Array, errors: Array) -> None:
        """:param errors: (batch, 1), the TD errors of the transitions in `slots`"""
        table, row_sums, highest, at, sizes = map(quickest, (self.table, self.row_sums, self.highest, slots, errors))
        xp, sizes, rows = library(table), abs(sizes[:, 0]), at // self.width
        # A NaN here would turn the next draw into an index error, before the loss is seen to have diverged.
        priorities = (xp.nan_to_num(sizes, nan=1.0, posinf=1.0) + _FLOOR) ** self.alpha
        table.reshape(-1)[at] = priorities
        row_sums[rows] = table[rows].sum(1)
        xp.maximum(highest, priorities.max(), out=highest)

    def take_over(self, other: Priorities) -> None:
        """Take the priorities of a table of the same size, which may have another device and another exponent."""
        self.load_state_dict(other.state_dict())
        if other.alpha != self.alpha:
            self.table.copy_(self.table ** (self.alpha / other.alpha) * (self.table > 0))
            self.row_sums.copy_(self.table.sum(1))
            self.highest **= self.alpha / other.alpha

    def state_dict(self) -> dict[str, th.Tensor]:
        return {"table": self.table, "row_sums": self.row_sums, "highest": self.highest}

    def load_state_dict(self, state: dict[str, th.Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
