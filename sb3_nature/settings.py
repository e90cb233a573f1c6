"""Each setting of `NatureDQN`, declared once, and the reading of values as people type them."""

import difflib
import importlib
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any, NamedTuple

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
        if (word := str(value).strip().lower()) not in [choice.lower() for choice in choices]:
            raise refuse(name, value, "one of " + ", ".join(choices))
        return next(choice for choice in choices if choice.lower() == word)

    return rule


def optional(rule: Rule) -> Rule:
    return lambda name, value: None if value is None else rule(name, value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise refuse(name, value, "true or false")
    return bool(value)


def anything(name: str, value: Any) -> Any:
    return value


def mapping(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise refuse(name, value, "a mapping of arguments")
    return value


def import_class(name: str, dotted: Any) -> Any:
    """Return the class that a text such as `my_module.MyClass` names. Anything else is unchanged."""
    if not isinstance(dotted, str):
        return dotted
    module_name, _, last = dotted.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except (ImportError, ValueError, TypeError) as error:
        raise refuse(name, dotted, f"a class that can be imported, such as my_module.MyClass ({error})") from error
    if not hasattr(module, last):
        nearest = difflib.get_close_matches(last, dir(module), n=1, cutoff=0)[0]
        raise refuse(name, dotted, f"a class that exists; the nearest is {module_name}.{nearest}")
    return getattr(module, last)


def word_or_class(*words: str) -> Rule:
    """A class, its dotted name or an object passes as it is: it is checked where it is used."""

    def rule(name: str, value: Any) -> Any:
        if isinstance(value, Real | list) or value is None or (isinstance(value, str) and "." not in value):
            try:
                return one_of(*words)(name, value)
            except UserError:
                raise refuse(name, value, f"one of {', '.join(words)}, or a class such as my_module.MyClass") from None
        return value

    return rule


def _learning_rate(name: str, value: Any) -> Any:
    return value if callable(value) else number(0)(name, value)


def _train_freq(name: str, value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return whole(1)(name, value)
    unit = getattr(value[-1], "value", value[-1]) if value else None
    if len(value) != 2 or unit not in ("step", "episode"):
        raise refuse(name, value, "a number of steps, or a pair such as [1, episode]")
    return whole(1)(name, value[0]), unit


class Setting(NamedTuple):
    rule: Rule
    default: Any
    #: A model that has begun to learn cannot take another value
    fixed: bool = False


#: `DQN`'s own arguments, less the policy, the env and those that are about the machine or the output
STOCK = {
    "learning_rate": Setting(_learning_rate, 1e-4),
    "buffer_size": Setting(whole(1), 1_000_000),
    "learning_starts": Setting(whole(0), 100),
    "batch_size": Setting(whole(1, 65_536), 32),
    "tau": Setting(number(0, 1), 1.0),
    "gamma": Setting(number(0, 1), 0.99),
    "train_freq": Setting(_train_freq, 4),
    "gradient_steps": Setting(whole(-1), 1),
    "replay_buffer_class": Setting(anything, None),
    "replay_buffer_kwargs": Setting(optional(mapping), None),
    "optimize_memory_usage": Setting(flag, False),
    "n_steps": Setting(whole(1, 1000), 1),
    "target_update_interval": Setting(whole(1), 10_000),
    "exploration_fraction": Setting(number(0), 0.1),
    # With `exploration_fraction`, a start above 1 is how SB3 delays the decay.
    "exploration_initial_eps": Setting(number(0, 1.1), 1.0),
    "exploration_final_eps": Setting(number(0, 1), 0.05),
    "max_grad_norm": Setting(number(0, above=True, infinite=True), 10),
    "policy_kwargs": Setting(optional(mapping), None, fixed=True),
}
#: The arguments that `NatureDQN` adds. `docs/training.md` explains them.
OWN = {
    "precision": Setting(one_of("auto", "fp32", "bf16"), "auto"),
    "target_network": Setting(flag, True),
    "exploration_steps": Setting(optional(whole(0)), None),
    "loss": Setting(word_or_class("huber", "mse"), "huber"),
    "optimizer": Setting(optional(word_or_class("adam", "nature_rmsprop", "rmsprop", "sgd")), None, fixed=True),
    "optimizer_kwargs": Setting(optional(mapping), None),
    "double_q": Setting(flag, False),
    "dueling": Setting(flag, False, fixed=True),
    "layer_norm": Setting(flag, False, fixed=True),
    "frame_differences": Setting(flag, False, fixed=True),
    "quantiles": Setting(optional(whole(1, 1000)), None, fixed=True),
    "advantage_learning": Setting(number(0, 0.99), 0.0),
    "prioritized_replay": Setting(flag, False),
    "priority_alpha": Setting(number(0, 1), 0.6),
    "priority_beta": Setting(number(0, 1), 0.4),
    "priority_beta_steps": Setting(whole(1), 10_000_000),
}
ALGORITHM = STOCK | OWN


def refuse_unknown(values: Mapping[str, Any], known: Collection[str], owner: str = "") -> None:
    """Raise for the first key that is not known, naming the nearest one that is."""
    for name, value in values.items():
        if name not in known:
            nearest = difflib.get_close_matches(str(name), known, n=1, cutoff=0)
            hint = f"The nearest valid key is `{nearest[0]}`." if nearest else "It takes none."
            raise UserError(f"`{name}: {value}` is not a setting{owner and ' of ' + owner}. {hint}")


def clean(values: Mapping[str, Any], table: Mapping[str, Setting]) -> dict[str, Any]:
    """Return the values in their proper types, or raise `UserError` for an unknown key or a bad value."""
    refuse_unknown(values, table)
    return {name: table[name].rule(name, value) for name, value in values.items()}
