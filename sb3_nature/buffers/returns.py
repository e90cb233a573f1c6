"""N-step returns over a replay's columns."""

from collections.abc import Mapping
from typing import NamedTuple

from sb3_nature.system.arrays import Array, library


class Returns(NamedTuple):
    """What follows each drawn transition. All are (batch, 1), but `last` is (batch,)."""

    last: Array  #: the slot whose next observation is bootstrapped from
    rewards: Array
    dones: Array
    discounts: Array | None  #: None for one-step returns, as in SB3


def follow(columns: Mapping[str, Array], slots: Array, newest_row: Array | int, n_steps: int, gamma: float) -> Returns:
    """Sum the rewards of up to `n_steps` steps, stopping at an episode's end, a time limit or the newest step.

    :param columns: `rewards`, `dones` and `timeouts`, each (rows, n_envs)
    :param slots: (batch,), each row * n_envs + env
    :param newest_row: the row written last
    """
    rewards, dones, timeouts = columns["rewards"], columns["dones"], columns["timeouts"]
    if n_steps == 1:
        last, total, discounts = slots, rewards.take(slots)[:, None], None
    else:
        xp, (rows, n_envs) = library(slots), rewards.shape
        offsets = xp.arange(n_steps, device=slots.device)
        path = (slots[:, None] + offsets * n_envs) % (rows * n_envs)
        to_newest = (newest_row - slots[:, None] // n_envs) % rows
        stops = dones.take(path) + timeouts.take(path) + (offsets == to_newest)
        taken = stops.cumsum(1) == stops  # no stop before this step
        lengths = taken.sum(1)
        last = (slots + (lengths - 1) * n_envs) % (rows * n_envs)
        total = xp.asarray((rewards.take(path) * taken * gamma**offsets).sum(1)[:, None], dtype=rewards.dtype)
        discounts = xp.asarray(gamma ** lengths[:, None], dtype=rewards.dtype)
    return Returns(last, total, (dones.take(last) * (1 - timeouts.take(last)))[:, None], discounts)
