"""Each setting of `NatureDQN` and of a zoo run, declared once, and the reading of values as people type them."""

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
#: The settings of a zoo run that become callbacks
CALLBACKS = {
    "target_score": Setting(number(), None),
    "target_statistic": Setting(one_of("mean", "min"), "mean"),
    "target_check_freq": Setting(whole(1), 1000),
    "target_games": Setting(whole(1), 100),
    "show_above": Setting(number(), None),
}
#: All the settings of a zoo run that are not the model's. `zoo.config` checks those that name classes.
RUN = {
    **CALLBACKS,
    "algorithm": Setting(anything, "sb3_nature.NatureDQN"),
    "policy": Setting(anything, None, fixed=True),
    "n_timesteps": Setting(whole(1), None),
    "n_envs": Setting(whole(1, 1024), 1),
    "frame_stack": Setting(whole(1, 64), None, fixed=True),
    "stats_window_size": Setting(whole(1), 100),
    "normalize": Setting(anything, False, fixed=True),
    "fine_tune": Setting(flag, None),
    **dict.fromkeys(
        ("env_wrapper", "vec_env_wrapper", "callback", "env_kwargs", "monitor_kwargs"), Setting(anything, None)
    ),
}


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


def refuse_change(name: str, value: Any, was: Any) -> UserError:
    return UserError(
        f"`{name}: {value}` is not valid with -i or a saved model: it was made with {was}, and that cannot change. "
        "Give that value, or train a new model."
    )


def plain_values(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a model's settings that are numbers, words or flags, as a config would give them."""
    found = {name: attributes[name] for name in ALGORITHM}
    if isinstance(found["train_freq"], tuple):
        count, unit = _train_freq("train_freq", found["train_freq"])
        found["train_freq"] = count if unit == "step" else [count, unit]
    found["learning_rate"] = getattr(found["learning_rate"], "val", found["learning_rate"])  # SB3's ConstantSchedule
    unset = {name for name, value in found.items() if value is None and name.endswith(("_kwargs", "_class"))}
    found = {name: value.item() if hasattr(value, "dtype") else value for name, value in found.items()}
    plain = int | float | str | list | None
    return {name: value for name, value in found.items() if isinstance(value, plain) and name not in unset}


def without_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that say something, so that two ways to write the same run are equal."""
    defaults = {name: setting.default for name, setting in (ALGORITHM | RUN).items()} | {"optimizer": "adam"}
    unused = [] if values.get("prioritized_replay") else [name for name in OWN if name.startswith("priority_")]
    unused += [] if values.get("target_network", True) else ["tau", "target_update_interval"]
    return {k: value for k, value in values.items() if value not in (None, defaults.get(k)) and k not in unused}


_LIBRARIES = ("sb3_nature.", "stable_baselines3.")


def extensions(values: Mapping[str, Any]) -> list[str]:
    """Name whatever makes a run with these settings something else than the DQN of Mnih et al. 2015."""
    value = {name: setting.default for name, setting in (ALGORITHM | RUN).items()} | without_defaults(values)
    loss, algorithm = value["loss"], value["algorithm"]
    loss = next(iter(loss)) if isinstance(loss, dict) else loss
    found = {
        f"the algorithm {algorithm}": algorithm != RUN["algorithm"].default,
        **{
            f"the {kind} {value[name]}": "." in str(value[name]) and not str(value[name]).startswith(_LIBRARIES)
            for kind, name in (("policy", "policy"), ("replay", "replay_buffer_class"))
        },
        "double Q-learning": value["double_q"] and value["target_network"],
        "a dueling head": value["dueling"],
        "layer norm": value["layer_norm"],
        "frame differences": value["frame_differences"],
        f"{value['quantiles']} {'expectiles' if loss == 'mse' else 'quantiles'}": value["quantiles"],
        f"{value['n_steps']}-step returns": value["n_steps"] != 1,
        "advantage learning": value["advantage_learning"],
        "prioritised replay": value["prioritized_replay"],
        "no target network" + " (so `double_q` changes nothing)" * bool(value["double_q"]): not value["target_network"],
        "soft target updates": value["tau"] != 1 and value["target_network"],
        "squared error": loss == "mse",
        f"the objective {loss if isinstance(loss, str) else getattr(loss, '__name__', type(loss).__name__)}": (
            loss not in ("huber", "mse")
        ),
        "normalised observations or rewards": value["normalize"],
        "a shaped reward": "MountainCarShaping" in str(value["env_wrapper"]),
        "a stop at a target score": value["target_score"] is not None,
    }
    return [name for name, used in found.items() if used]


def in_words(values: Mapping[str, Any]) -> str:
    """Return `plain DQN`, or `DQN with` and the extensions."""
    return f"DQN with {', '.join(found)}" if (found := extensions(values)) else "plain DQN"
