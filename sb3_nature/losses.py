"""The TD target, the loss and its gradient. Every device, precision and preset uses these."""

from sb3_nature.either import Array, library


def _column(q: Array, actions: Array) -> Array:
    return library(q).arange(q.shape[1], device=q.device) == actions


def value_of(q: Array, actions: Array) -> Array:
    """Return the values in `q`, (batch, n_actions), of `actions`. They and the result are (batch, 1)."""
    return (q * _column(q, actions)).sum(1)[:, None]


def best_value(q: Array, chooser_q: Array | None = None) -> Array:
    """Return the value of the best action, (batch, 1).

    :param q: (batch, n_actions)
    :param chooser_q: the same, from the trained network, which picks the action in double Q-learning
    """
    return library(q).amax(q, 1)[:, None] if chooser_q is None else value_of(q, chooser_q.argmax(1)[:, None])


def td_target(rewards: Array, values: Array, dones: Array, discounts: Array | float) -> Array:
    """Return the reward plus the discounted next value, or the reward alone where the episode ended.

    :param rewards: (batch, 1), summed over the steps of an n-step return
    :param values: (batch, 1), from `best_value`
    :param dones: (batch, 1), 1.0 where nothing is bootstrapped. A time limit is 0.0.
    :param discounts: gamma, or (batch, 1) of its power for each return's length
    :return: (batch, 1)
    """
    return rewards + (1 - dones) * discounts * values


def td_errors(q: Array, actions: Array, targets: Array, advantage_learning: float) -> Array:
    """Return how far the values of the actions taken are above their targets, (batch, 1).

    :param advantage_learning: lower each target by this share of its action's gap to the best action
    """
    taken = value_of(q, actions)
    assert taken.shape == targets.shape, "a (batch,) against a (batch, 1) would broadcast to a wrong loss"
    return taken - (targets - advantage_learning * (best_value(q) - taken) if advantage_learning else targets)


def td_loss(q: Array, actions: Array, errors: Array, kind: str, weights: Array | float = 1.0) -> tuple[Array, Array]:
    """Return the mean Huber (`huber`) or squared (`mse`) error, and its gradient with respect to `q`.

    :param errors: from `td_errors`
    :param weights: (batch, 1), the importance weights of prioritised replay
    """
    clipped = errors.clip(-1, 1) if kind == "huber" else errors
    slopes = clipped * (weights * ((1 if kind == "huber" else 2) / len(errors)))
    return (slopes * (errors - clipped / 2)).sum(), slopes * _column(q, actions)
