"""The TD target and loss. Every device, precision and preset uses these."""

import torch as th
from torch.nn import functional as F


def next_value(next_q: th.Tensor, chooser_q: th.Tensor | None = None) -> th.Tensor:
    """Return the value of the next state's best action.

    :param next_q: (batch, n_actions), from the target network
    :param chooser_q: (batch, n_actions), from the trained network, which picks the action in double Q-learning
    :return: (batch, 1)
    """
    if chooser_q is None:
        return next_q.amax(dim=1, keepdim=True)
    return next_q.gather(1, chooser_q.argmax(dim=1, keepdim=True))


def td_target(rewards: th.Tensor, values: th.Tensor, dones: th.Tensor, discounts: th.Tensor | float) -> th.Tensor:
    """Return the reward plus the discounted next value, or the reward alone where the episode ended.

    :param rewards: (batch, 1), summed over the steps of an n-step return
    :param values: (batch, 1), from `next_value`
    :param dones: (batch, 1), 1.0 where nothing is bootstrapped. A time limit is 0.0.
    :param discounts: gamma, or (batch, 1) of its power for each return's length
    :return: (batch, 1)
    """
    return rewards + (1 - dones) * discounts * values


def action_gap(q: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """Return how far each action's value is below the best, (batch, 1). Advantage learning widens this gap."""
    return q.amax(dim=1, keepdim=True) - q.gather(1, actions)


def td_loss(q: th.Tensor, targets: th.Tensor, kind: str, weights: th.Tensor | None = None) -> th.Tensor:
    """Return the mean Huber (`huber`) or squared (`mse`) error.

    :param q: (batch, 1), the values of the actions taken
    :param targets: (batch, 1)
    :param weights: (batch, 1), the importance weights of prioritised replay
    """
    assert q.shape == targets.shape, "a (batch,) against a (batch, 1) would broadcast to a wrong loss"
    error = F.smooth_l1_loss if kind == "huber" else F.mse_loss
    return error(q, targets) if weights is None else (weights * error(q, targets, reduction="none")).mean()
