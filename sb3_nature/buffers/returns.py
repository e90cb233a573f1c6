"""N-step returns over a replay's columns, in tensors, on either device."""

from collections.abc import Mapping
from typing import NamedTuple

import torch as th


class Returns(NamedTuple):
    """What follows each drawn transition. All are (batch, 1), but `last` is (batch,)."""

    last: th.Tensor  #: the slot whose next observation is bootstrapped from
    rewards: th.Tensor
    dones: th.Tensor
    discounts: th.Tensor | None  #: None for one-step returns, as in SB3


def follow(
    columns: Mapping[str, th.Tensor], slots: th.Tensor, newest_row: th.Tensor | int, n_steps: int, gamma: float
) -> Returns:
    """Sum the rewards of up to `n_steps` steps, stopping at an episode's end, a time limit or the newest step.

    :param columns: `rewards`, `dones` and `timeouts`, each (rows, n_envs)
    :param slots: (batch,), each row * n_envs + env
    :param newest_row: the row written last
    """
    rewards, dones, timeouts = columns["rewards"], columns["dones"], columns["timeouts"]
    if n_steps == 1:
        last, total, discounts = slots, rewards.take(slots)[:, None], None
    else:
        n_envs = rewards.shape[1]
        offsets = th.arange(n_steps, device=slots.device)
        path = (slots[:, None] + offsets * n_envs) % rewards.numel()
        stops = dones.take(path) + timeouts.take(path) + (path // n_envs == newest_row)
        taken = stops.cumsum(1) == stops  # no stop before this step
        lengths = taken.sum(1, keepdim=True)
        last = path.gather(1, lengths - 1)[:, 0]
        total = (rewards.take(path) * taken * gamma**offsets).sum(1, keepdim=True)
        discounts = gamma**lengths
    return Returns(last, total, (dones.take(last) * (1 - timeouts.take(last)))[:, None], discounts)
