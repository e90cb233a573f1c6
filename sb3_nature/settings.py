"""The valid values of each setting, and their reading from what people type."""

import difflib
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any

from sb3_nature.errors import UserError

#: Takes a setting's name and value, and returns the value in its proper type or raises `UserError`.
Rule = Callable[[str, Any], Any]


def refuse(name: str, value: Any, expected: str) -> UserError:
    return UserError(f"`{name}: {value}` is not valid: {name} must be {expected}.")


def as_number(value: Any) -> Any:
    """Return text such as `1e6`, which YAML does not take for a number, as a float. Anything else is unchanged."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def number(low: float = -math.inf, high: float = math.inf, *, above: bool = False, infinite: bool = False) -> Rule:
    """:param above: exclude `low` itself. :param infinite: allow `inf`"""
    expected = "a number" if low == -math.inf else f"a number {'above' if above else 'of at least'} {low:g}"
    expected += f" and at most {high:g}" if high < math.inf else ""

    def rule(name: str, value: Any) -> float:
        read = as_number(value)
        if isinstance(read, bool) or not isinstance(read, Real):
            raise refuse(name, value, expected)
        result = float(read)
        if not low <= result <= high or (above and result == low) or (math.isinf(result) and not infinite):
            raise refuse(name, value, expected)
        return result

    return rule


def whole(low: int, high: float = math.inf) -> Rule:
    expected = f"a whole number of at least {low}" + (f" and at most {high:,}" if high < math.inf else "")

    def rule(name: str, value: Any) -> int:
        read: Any = as_number(value)
        if isinstance(read, bool) or not isinstance(read, Real) or read % 1 != 0 or not low <= float(read) <= high:
            raise refuse(name, value, expected)
        return int(read)  # type: ignore[call-overload]

    return rule


def one_of(*choices: str) -> Rule:
    def rule(name: str, value: Any) -> str:
        if value not in choices:
            raise refuse(name, value, "one of " + ", ".join(choices))
        return value

    return rule


def optional(rule: Rule) -> Rule:
    return lambda name, value: None if value is None else rule(name, value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise refuse(name, value, "true or false")
    return bool(value)


def anything(name: str, value: Any) -> Any:
    return value


def _learning_rate(name: str, value: Any) -> Any:
    return value if callable(value) else number(0)(name, value)


def _train_freq(name: str, value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return whole(1)(name, value)
    unit = getattr(value[-1], "value", value[-1]) if value else None
    if len(value) != 2 or unit not in ("step", "episode"):
        raise refuse(name, value, "a number of steps, or a pair such as [1, episode]")
    return whole(1)(name, value[0]), unit


#: The arguments of `NatureDQN`, less the env and those that the zoo passes itself.
ALGORITHM_RULES: dict[str, Rule] = {
    "learning_rate": _learning_rate,
    "buffer_size": whole(1),
    "learning_starts": whole(0),
    "batch_size": whole(1, 65_536),
    "tau": number(0, 1, above=True),
    "gamma": number(0, 1),
    "train_freq": _train_freq,
    "gradient_steps": whole(-1),
    "replay_buffer_class": anything,
    "replay_buffer_kwargs": anything,
    "optimize_memory_usage": flag,
    "n_steps": whole(1, 1000),
    "target_update_interval": whole(1),
    "exploration_fraction": number(0, above=True),
    # With `exploration_fraction`, a start above 1 is how SB3 delays the decay.
    "exploration_initial_eps": number(0, 1.1),
    "exploration_final_eps": number(0, 1),
    "max_grad_norm": number(0, above=True, infinite=True),
    "policy_kwargs": anything,
    "precision": one_of("auto", "fp32", "bf16"),
    "target_network": flag,
    "exploration_steps": optional(whole(0)),
    "loss": one_of("huber", "mse"),
    "optimizer": optional(one_of("adam", "nature_rmsprop", "rmsprop", "sgd")),
    "optimizer_kwargs": anything,
    "double_q": flag,
    "dueling": flag,
    "layer_norm": flag,
    "frame_differences": flag,
    "advantage_learning": number(0, 0.99),
    "prioritized_replay": flag,
    "priority_alpha": number(0, 1),
    "priority_beta": number(0, 1),
    "priority_beta_steps": whole(1),
}


def refuse_unknown(values: Mapping[str, Any], known: Collection[str], owner: str = "") -> None:
    """Raise for the first key that is not known, naming the nearest one that is."""
    for name, value in values.items():
        if name not in known:
            nearest = difflib.get_close_matches(str(name), known, n=1, cutoff=0)
            hint = f"The nearest valid key is `{nearest[0]}`." if nearest else "It takes none."
            raise UserError(f"`{name}: {value}` is not a setting{owner and ' of ' + owner}. {hint}")


def clean(values: Mapping[str, Any], rules: Mapping[str, Rule]) -> dict[str, Any]:
    """Return the values in their proper types, or raise `UserError` for an unknown key or a bad value."""
    refuse_unknown(values, rules)
    return {name: rules[name](name, value) for name, value in values.items()}
