"""What is learned: the targets, the loss, and its gradient at the network's outputs.

`Objective` is Q-learning in plain torch, and the base of a user's own. `QLearning` and `QuantileRegression` are the
built-in ones, whose gradients are worked out by hand because that is quicker.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch as th
from torch.nn import functional as F

from sb3_nature import settings
from sb3_nature.errors import UserError
from sb3_nature.system.arrays import Array, library, quickest

BUILT_IN = ("huber", "mse")
#: Takes observations, and returns Q-values, (batch, n_actions), or quantiles, (batch, n_quantiles, n_actions)
Network = Callable[[Any], th.Tensor]


class Gradient(NamedTuple):
    loss: Array  #: the batch's mean
    at_outputs: th.Tensor  #: its gradient, in the shape of the network's outputs
    errors: Array  #: (batch, 1), for the log and for prioritised replay


class Objective:
    """Q-learning as in Algorithm 1 of Mnih et al. 2015. Override `targets`, `losses` or both, and give it as `loss`.

    A `batch` has SB3's fields: `observations`, `next_observations`, and `actions`, `rewards` and `dones` as
    (batch, 1). Its `discounts` is gamma, or with n-step returns (batch, 1) of its powers.
    """

    #: Set by `double_q: true`
    double_q = False

    def targets(self, batch: Any, target: Network, online: Network) -> Any:
        """Return y = r + gamma max_a' Q_target(s', a'), or r alone where the episode ended. No gradient is taken."""
        next_q = target(batch.next_observations)
        chooser_q = online(batch.next_observations) if self.double_q else next_q
        values = next_q.gather(1, chooser_q.argmax(dim=1, keepdim=True))
        return td_target(batch.rewards, values, batch.dones, batch.discounts)

    def losses(self, outputs: th.Tensor, batch: Any, targets: Any) -> th.Tensor:
        """Return each transition's loss, (batch,) or (batch, 1). `outputs` are the trained network's."""
        taken = outputs.gather(1, batch.actions.long())
        if targets.numel() != len(taken):
            raise _wrong_shape(f"{type(self).__name__}.targets", targets, len(taken), "Use keepdim=True")
        return F.smooth_l1_loss(taken, targets.reshape(taken.shape), reduction="none")

    def errors(self, outputs: th.Tensor, batch: Any, targets: Any, losses: th.Tensor) -> th.Tensor:
        """Return Q(s, a) - y for each transition, or its loss where the target is not one number."""
        if outputs.ndim == 2 and isinstance(targets, th.Tensor) and targets.numel() == len(outputs):
            return outputs.gather(1, batch.actions.long()) - targets.reshape(-1, 1)
        return losses


@dataclass(frozen=True)
class ByAutograd:
    """Gives a user's objective the gradient that the learner asks for."""

    objective: Any

    def targets(self, batch: Any, target: Network, online: Network) -> Any:
        found: list[Any] = []

        def online_for_now(observations: Any) -> th.Tensor:
            if found:
                raise UserError("`online` gives no gradient, and works only in `targets`. For more, override train().")
            return online(observations)

        with th.no_grad():
            found.append(self.objective.targets(batch, target, online_for_now))
        return found[0]

    def gradient(self, outputs: th.Tensor, batch: Any, targets: Any) -> Gradient:
        name, outputs = type(self.objective).__name__, outputs.detach().requires_grad_()
        losses = self.objective.losses(outputs.clone(), batch, targets)
        if losses.shape not in ((len(outputs),), (len(outputs), 1)):
            raise _wrong_shape(f"{name}.losses", losses, len(outputs), 'Use reduction="none"')
        loss = (losses.reshape(-1, 1) * getattr(batch, "weights", 1.0)).mean()
        if _leaves(loss) != {id(outputs)}:
            raise UserError(
                f"{name}.losses must take its gradient from `outputs`, and from nothing else. For a penalty on the "
                "weights use the optimiser's weight_decay, and to train further weights override train()."
            )
        with th.no_grad():
            find_errors = getattr(type(self.objective), "errors", Objective.errors)
            errors = find_errors(self.objective, outputs.detach(), batch, targets, losses.detach())
        return Gradient(loss.detach(), th.autograd.grad(loss, outputs)[0], quickest(errors.reshape(-1, 1)))


def _wrong_shape(method: str, result: th.Tensor, size: int, fix: str) -> UserError:
    return UserError(
        f"{method} gave the shape {tuple(result.shape)}, not one number per transition, ({size},). "
        f"{fix}, and do not mix a (batch,) with a (batch, 1)."
    )


def _leaves(result: th.Tensor) -> set[int]:
    """Return the ids of the tensors that `result.backward()` would give a gradient."""
    seen: set[Any] = {None}
    waiting: list[Any] = [result.grad_fn]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def td_target(rewards: Array, values: Array, dones: Array, discounts: Array | float) -> Array:
    """Return the reward plus the discounted next value, or the reward alone where the episode ended.

    :param rewards: (batch, 1), summed over the steps of an n-step return
    :param values: (batch, 1) or (batch, n_quantiles), of the best next action
    :param dones: (batch, 1), 1.0 where nothing is bootstrapped. A time limit is 0.0.
    :param discounts: gamma, or (batch, 1) of its power for each return's length
    """
    return rewards + (1 - dones) * discounts * values


def _one_hot(outputs: Array, actions: Array) -> Array:
    """Return (batch, n_actions), true at each row's action."""
    return library(outputs).arange(outputs.shape[-1], device=outputs.device) == actions


def _value_of(q: Array, actions: Array) -> Array:
    """Return the values in `q`, (batch, n_actions), of `actions`. They and the result are (batch, 1)."""
    return (q * _one_hot(q, actions)).sum(1)[:, None]


def _best_value(q: Array) -> Array:
    return library(q).amax(q, 1)[:, None]


@dataclass(frozen=True)
class QLearning:
    """`Objective`, with its gradient in closed form. On a CPU it works in NumPy, whose small calls are quicker.

    :param kind: `huber` or `mse`
    :param double_q: the trained network picks the next action (van Hasselt et al. 2016)
    :param advantage_learning: lower each target by this share of its action's gap to the best (Bellemare et al. 2016)
    """

    kind: str = "huber"
    double_q: bool = False
    advantage_learning: float = 0.0

    def targets(self, batch: Any, target: Network, online: Network) -> Array:
        outputs = quickest(target(batch.next_observations))
        chooser = quickest(online(batch.next_observations)) if self.double_q else outputs
        rewards, dones, discounts = map(quickest, (batch.rewards, batch.dones, batch.discounts))
        return td_target(rewards, self._next_values(outputs, chooser), dones, discounts)

    def _next_values(self, outputs: Array, chooser: Array) -> Array:
        return _value_of(outputs, chooser.argmax(1)[:, None]) if self.double_q else _best_value(outputs)

    def gradient(self, outputs: th.Tensor, batch: Any, targets: Array) -> Gradient:
        values, actions, weights = map(quickest, (outputs.detach(), batch.actions, getattr(batch, "weights", 1.0)))
        loss, gradient, errors = self._closed_form(values, actions, targets, weights)
        return Gradient(loss, th.as_tensor(gradient, dtype=outputs.dtype), errors)

    def _closed_form(self, q: Array, actions: Array, targets: Array, weights: Array) -> tuple[Array, Array, Array]:
        taken = _value_of(q, actions)
        assert taken.shape == targets.shape, "a (batch,) against a (batch, 1) would broadcast to a wrong loss"
        errors = taken - self._lowered(targets, q, actions)
        losses, slopes = self._losses_and_slopes(errors)
        shares = weights * (1 / len(errors))  # of the batch's mean
        return (losses * shares).sum(), slopes * shares * _one_hot(q, actions), errors

    def _lowered(self, targets: Array, q: Array, actions: Array) -> Array:
        if not self.advantage_learning:
            return targets
        return targets - self.advantage_learning * (_best_value(q) - _value_of(q, actions))

    def _losses_and_slopes(self, errors: Array) -> tuple[Array, Array]:
        """Return each error's loss, and the derivative of that."""
        if self.kind == "mse":
            return errors * errors, 2 * errors
        # Huber's loss is e^2 / 2 while |e| <= 1, and |e| - 1/2 beyond. Its slope is the paper's clipped error,
        # and with that slope both cases are the one product below.
        clipped = errors.clip(-1, 1)
        return clipped * (errors - clipped / 2), clipped


class QuantileRegression(QLearning):
    """QR-DQN (Dabney et al. 2018, equation 10): each of N quantiles is drawn towards each of the target's N.

    Quantile i is to lie above the share (i + 1/2) / N of the returns, so its errors weigh that much when it is too
    low, and the rest when it is too high. With `mse` the outputs are expectiles.
    """

    def _next_values(self, outputs: Array, chooser: Array) -> Array:
        return self._quantiles_of(outputs, chooser.mean(1).argmax(1)[:, None])

    @staticmethod
    def _quantiles_of(outputs: Array, actions: Array) -> Array:
        """Return (batch, n_quantiles), from (batch, n_quantiles, n_actions) and (batch, 1)."""
        return outputs[library(outputs).arange(len(outputs), device=outputs.device), :, actions[:, 0]]

    def _closed_form(self, q: Array, actions: Array, targets: Array, weights: Array) -> tuple[Array, Array, Array]:
        xp, (size, count, _) = library(q), q.shape
        taken = self._quantiles_of(q, actions)
        targets = self._lowered(targets, q.mean(1), actions) if self.advantage_learning else targets
        errors = taken[:, :, None] - targets[:, None, :]  # (batch, our quantile, the target's)
        levels = (xp.arange(count, dtype=q.dtype, device=q.device)[:, None] + 0.5) / count
        tilts = abs(levels - xp.asarray(errors > 0, dtype=q.dtype))
        losses, slopes = ((each * tilts).sum(2) / count for each in self._losses_and_slopes(errors))
        shares = weights * (1 / size)
        gradient = (slopes * shares)[:, :, None] * _one_hot(q, actions)[:, None]
        return (losses * shares).sum(), gradient, (taken.mean(1) - targets.mean(1))[:, None]


def own_objective(loss: Any) -> Any:
    """Return the object that a `loss` names: a class, its dotted name, `{name: arguments}`, or the object itself."""
    kind, arguments = next(iter(loss.items())) if isinstance(loss, dict) and len(loss) == 1 else (loss, {})
    kind = settings.import_class("loss", kind)
    if not all(callable(getattr(kind, name, None)) for name in ("targets", "losses")):
        raise settings.refuse("loss", loss, "huber, mse, or a subclass of sb3_nature.losses.Objective")
    if not isinstance(kind, type):
        return kind
    try:
        return kind(**settings.mapping("loss", arguments))
    except TypeError as error:
        raise settings.refuse("loss", loss, f"given the arguments of {kind.__name__} ({error})") from error


def choose_objective(loss: Any, double_q: bool, advantage_learning: float, quantiles: int | None) -> Any:
    """Return what the learner calls for these settings, or refuse one that a user's objective would ignore.

    :param loss: `huber`, `mse`, or an object with `targets` and `losses`
    """
    if loss in BUILT_IN:
        return (QuantileRegression if quantiles else QLearning)(loss, double_q, advantage_learning)
    inherited = [name for name in ("targets", "losses") if getattr(type(loss), name, None) is getattr(Objective, name)]
    # An objective with its own targets shows that it follows `double_q` by declaring that attribute.
    declared = any("double_q" in vars(kind) for kind in type(loss).__mro__ if kind is not Objective)
    name = type(loss).__name__
    if len(inherited) == 2 and type(loss) is not Objective and type(loss).errors is Objective.errors:
        raise UserError(f"{name} would change nothing: it has no `targets` and no `losses`. Check their spelling.")
    if double_q and "targets" not in inherited and not declared:
        raise UserError(f"`double_q` would do nothing, since {name} makes its own targets. Remove it.")
    if advantage_learning:
        raise UserError(f"`advantage_learning` would do nothing under {name}. Set it to 0.")
    if quantiles and inherited:
        raise UserError(f"With `quantiles` the outputs are (batch, quantiles, actions): write {name}.{inherited[0]}.")
    if double_q or hasattr(loss, "double_q"):
        loss.double_q = double_q
    return ByAutograd(loss)
