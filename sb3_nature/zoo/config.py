"""Deciding whether a zoo run is ours, and checking its settings before anything is written."""

import importlib
import importlib.util
import inspect
from pathlib import Path
from typing import Any

import rl_zoo3
from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy

from sb3_nature import losses, settings
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import UserError
from sb3_nature.protocol import game_name
from sb3_nature.runs.model_zips import is_ours, plain_attributes
from sb3_nature.settings import Setting, number
from sb3_nature.zoo import config_files
from sb3_nature.zoo.dotted import dotted_name

ZOO_FILE = Path(rl_zoo3.__file__).with_name("hyperparams") / "dqn.yml"


def _numbers(value: Any) -> Any:
    """Return nested settings with text such as `1e-4` turned into numbers."""
    if isinstance(value, dict):
        return {key: _numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_numbers(each) for each in value]
    read = settings.as_number(value)
    return int(read) if isinstance(value, str) and isinstance(read, float) and read.is_integer() else read


def _classes(key: str, value: Any) -> Any:
    """Check a list of wrappers or callbacks, each a dotted name or `{name: arguments}`."""
    for entry in [] if value is None else value if isinstance(value, list) else [value]:
        dotted, arguments = next(iter(entry.items())) if isinstance(entry, dict) and entry else (entry, {})
        if not isinstance(arguments, dict) or (isinstance(entry, dict) and len(entry) != 1):
            raise settings.refuse(key, entry, "a class, with its arguments indented below it")
        if key != "callback" and not isinstance(dotted, str | type):
            raise settings.refuse(key, entry, "a class, or {class: its arguments}")
        kind = settings.import_class(key, dotted)
        parameters = inspect.signature(kind).parameters if isinstance(kind, type) else {}
        if arguments and not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            settings.refuse_unknown(arguments, set(parameters) - {"env", "venv"}, kind.__name__)
    return _numbers(value)


def _callbacks(key: str, value: Any) -> Any:
    """The zoo takes a callback's name or an instance, but not the class."""
    return _classes(key, [*map(dotted_name, value)] if isinstance(value, list) else dotted_name(value))


def _policy(key: str, value: Any) -> Any:
    if not isinstance(value := dotted_name(value), str):
        raise settings.refuse(key, value, "the name of a policy, such as sb3_nature.policies.NaturePolicy")
    if "." not in value:
        return settings.one_of(*DQN.policy_aliases)(key, value)
    if not (isinstance(kind := settings.import_class(key, value), type) and issubclass(kind, BasePolicy)):
        raise settings.refuse(key, value, "a DQN policy, such as sb3_nature.policies.NaturePolicy")
    return value


def _learning_rate(key: str, value: Any) -> Any:
    if callable(value):
        raise settings.refuse(key, value, "a number, or for one that falls to 0, a text such as lin_0.001")
    if isinstance(value, str) and value.startswith("lin_"):
        return f"lin_{number(0, above=True)(key, value.removeprefix('lin_'))}"
    return number(0, above=True)(key, value)


def _train_freq(key: str, value: Any) -> Any:
    read = settings.ALGORITHM[key].rule(key, value)
    return list(read) if isinstance(read, tuple) else read


def _arguments(key: str, value: Any) -> Any:
    if not isinstance(value, dict) and not (isinstance(value, str) and key not in ("env_kwargs", "optimizer_kwargs")):
        raise settings.refuse(key, value, "a mapping of arguments, indented below it")
    return _numbers(value)


def _loss(key: str, value: Any) -> Any:
    loss = _numbers(dotted_name(settings.ALGORITHM[key].rule(key, value)))
    if loss not in losses.BUILT_IN:
        losses.own_objective(loss)
    return loss


def algorithm_name(kind: type) -> str:
    return settings.RUN["algorithm"].default if kind is NatureDQN else dotted_name(kind)


def _algorithm(key: str, value: Any) -> str:
    kind = settings.import_class(key, value)
    if not (isinstance(kind, type) and issubclass(kind, NatureDQN) and isinstance(algorithm_name(kind), str)):
        raise settings.refuse(key, value, "sb3_nature.NatureDQN, or a subclass of it in a module that can be imported")
    try:
        inspect.signature(kind).bind(policy=None, env=None, device=None, _init_setup_model=False)
    except TypeError as error:
        expected = (
            "a class that SB3's `load` can make: pass *args and **kwargs on, and give each own argument a default"
        )
        raise settings.refuse(key, value, f"{expected} ({error})") from error
    return algorithm_name(kind)


def algorithm_of(model_zip: Path | str) -> type[NatureDQN]:
    """Return the class that a zoo run trained this model with."""
    file = model_zip if Path(model_zip).is_file() else f"{model_zip}.zip"
    name = plain_attributes(file).get("algorithm")
    return settings.import_class("algorithm", name) if isinstance(name, str) and "." in name else NatureDQN


def own_arguments(algorithm: str) -> set[str]:
    """Return the arguments that a subclass's constructors add to `NatureDQN`'s."""
    kinds = settings.import_class("algorithm", algorithm).__mro__
    constructors = [vars(kind)["__init__"] for kind in kinds[: kinds.index(NatureDQN)] if "__init__" in vars(kind)]
    parameters = [each for function in constructors for each in [*inspect.signature(function).parameters.values()][1:]]
    named = {each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
    return named - {*inspect.signature(DQN).parameters, *SETTINGS}


#: How a config writes the settings that hold classes, schedules or arguments
_AS_IN_CONFIGS: dict[str, settings.Rule] = {
    "algorithm": _algorithm,
    "policy": _policy,
    "learning_rate": _learning_rate,
    "train_freq": _train_freq,
    "loss": _loss,
    "callback": _callbacks,
    **dict.fromkeys(("env_wrapper", "vec_env_wrapper"), _classes),
    **dict.fromkeys(
        ("env_kwargs", "monitor_kwargs", "policy_kwargs", "replay_buffer_kwargs", "optimizer_kwargs"), _arguments
    ),
}
SETTINGS = {
    name: setting._replace(rule=_AS_IN_CONFIGS.get(name, setting.rule))
    for name, setting in (settings.ALGORITHM | settings.RUN).items()
}
_OUR_KEYS = {*settings.OWN, *settings.CALLBACKS, "algorithm", "fine_tune"}


def is_fixed(name: str) -> bool:
    """Return whether a model that has begun to learn cannot take another value of this setting."""
    return name in SETTINGS and SETTINGS[name].fixed


def layered(block: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return the block with the changes on top. Of the two ways to time epsilon's decay, the later one holds."""
    timings = {"exploration_fraction", "exploration_steps"}
    overruled = timings if any(changes.get(name) is not None for name in timings) else ()
    return {name: value for name, value in block.items() if name not in overruled} | changes


def clean(block: dict[str, Any], whole_block: bool = True) -> dict[str, Any]:
    """Return settings with each value in its proper type, or raise `UserError`. An empty value means none.

    :param whole_block: they are all that a run gets, and not changes to others
    """
    algorithm = _algorithm("algorithm", block.get("algorithm") or NatureDQN)
    table = SETTINGS | dict.fromkeys(own_arguments(algorithm), Setting(lambda _, value: _numbers(value), None))
    settings.refuse_unknown(block, table)
    empty = {name: None for name, value in block.items() if value is None and not table[name].default}
    cleaned = settings.clean({name: value for name, value in block.items() if name not in empty}, table)
    for key in ("policy", "n_timesteps") if whole_block else ():
        if key not in cleaned:
            raise UserError(
                f"The config has no `{key}`. A game's block inherits nothing from `atari`: give it every setting."
            )
    return cleaned if whole_block else cleaned | empty


def _names_our_parts(source: str, env_id: str, params: dict[str, Any]) -> bool:
    if source.lower().endswith((".yml", ".yaml", ".py")):
        if not Path(source).is_file():
            raise UserError(f"There is no file {source}. Give a path, or a preset: {', '.join(config_files.PRESETS)}.")
        # Other people's Python is only looked at as text: it is the zoo's to run.
        text = Path(source).read_bytes().replace(b"\0", b"").decode(errors="ignore") + str(params)
        if not any(word in text for word in ("sb3_nature", *_OUR_KEYS)):
            if not source.endswith(".py"):  # the zoo would answer a missing block with a traceback
                config_files.block_for(source, env_id)
            return False
    elif "/" in source or importlib.util.find_spec(source.partition(".")[0]) is None:
        raise UserError(
            f"`-conf {source}` is no preset, .yml or .py file, or module. "
            f"The presets are {', '.join(config_files.PRESETS)}."
        )
    return _is_our_block({**config_files.block_for(source, env_id), **params})


def _is_our_block(block: dict[str, Any]) -> bool:
    return "sb3_nature" in str(block) or not _OUR_KEYS.isdisjoint(block)


def our_config(config: str | None, env_id: str, params: dict[str, Any], trained_agent: str) -> str | None:
    """Return the config that we train this DQN run from, or None to leave the run to the zoo."""
    if config is not None:
        if config in config_files.PRESETS:
            return str(config_files.PRESETS[config])
        return config if _names_our_parts(config, env_id, params) else None
    if trained_agent and not is_ours(trained_agent):
        return None  # it has learned on the zoo's image, not on ours
    file = config_files.default_file(game_name(env_id), config_files.is_atari(env_id))
    if file is not None and config_files.find_block(config_files.read_config(str(file)), env_id):
        return str(file)
    return str(ZOO_FILE) if trained_agent or _is_our_block(params) else None


def to_make_ours(env_id: str, packages: Any = None, config: str | None = None) -> dict[str, Any]:
    """Return the setting, if one is needed, by which `NatureDQN` trains where the zoo would take stock DQN."""
    config_files.import_packages([packages] if isinstance(packages, str) else packages)
    config_files.require_env(env_id)
    return {} if our_config(config, env_id, {}, "") else {"algorithm": settings.RUN["algorithm"].default}
