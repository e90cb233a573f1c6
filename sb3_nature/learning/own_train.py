"""A subclass's `train` that makes the updates by itself never sees the settings that only our update reads."""

import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

from sb3_nature.errors import UserError
from sb3_nature.learning.watch import Snapshot

#: Each such setting, and the other names by which a subclass's code shows that it carries the setting out
_SETTINGS = {
    "loss": {"objective"},
    "double_q": {"objective"},
    "advantage_learning": {"objective"},
    "quantiles": {"objective"},
    "prioritized_replay": {"priorities"},
    "target_network": set[str](),
    "precision": {"autocast"},
}
_AS_IN_SB3 = {"loss": ("huber",), "target_network": (True,), "precision": ("auto", "fp32")}


def _names_in(code: CodeType) -> set[str]:
    return {*code.co_names}.union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


def _unread_settings(model: Any) -> list[str]:
    classes = [kind for kind in type(model).__mro__ if not kind.__module__.startswith(("sb3_nature.", "stable_b"))]
    functions = [each for kind in classes for each in vars(kind).values() if inspect.isfunction(each)]
    names = set[str]().union(*(_names_in(inspect.unwrap(each).__code__) for each in functions))
    in_force = [name for name in _SETTINGS if getattr(model, name) not in _AS_IN_SB3.get(name, (None, False))]
    return [name for name in in_force if names.isdisjoint({name, *_SETTINGS[name]})]


def train_checked(model: Any, train: Callable[[], None], reached_ours: Callable[[], bool]) -> bool:
    """Call an own `train`, and refuse settings that it passes by. Return whether later calls need no check."""
    if not (unread := _unread_settings(model)):
        train()
        return True
    before = Snapshot(model.q_net.parameters())
    train()
    if reached_ours() or not before.changed():
        return reached_ours()
    cause = f"{type(model).__name__}.train makes the updates without NatureDQN's, so"
    if refused := [name for name in unread if (name, model.loss) != ("loss", "mse")]:
        raise UserError(
            f"{cause} `{refused[0]}: {getattr(model, refused[0])}` would do nothing. Turn that off, carry it out in "
            "your code, or call super().train(...)."
        )
    print(f"{cause} the loss is its own, and not `loss: mse`.")  # which shipped files give, and the user may not know
    return True
