"""Deciding whether a zoo run is ours, and checking its settings before anything is written."""

import difflib
import importlib
import importlib.util
import inspect
from pathlib import Path
from typing import Any

import gymnasium as gym
import rl_zoo3
from stable_baselines3 import DQN

from sb3_nature import settings
from sb3_nature.errors import UserError
from sb3_nature.protocol import game_name
from sb3_nature.runs.model_zips import is_ours
from sb3_nature.settings import anything, number, optional, whole
from sb3_nature.zoo import config_files

ALGORITHM_RULES = {name: each.rule for name, each in settings.ALGORITHM.items()}
ZOO_FILE = Path(rl_zoo3.__file__).with_name("hyperparams") / "dqn.yml"


def _numbers(value: Any) -> Any:
    """Return nested settings with text such as `1e-4` turned into numbers."""
    if isinstance(value, dict):
        return {key: _numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_numbers(each) for each in value]
    read = settings.as_number(value)
    return int(read) if isinstance(value, str) and isinstance(read, float) and read.is_integer() else read


def _import_class(key: str, dotted: Any) -> Any:
    if not isinstance(dotted, str):
        return dotted
    module_name, _, name = dotted.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except (ImportError, ValueError) as error:
        raise settings.refuse(key, dotted, f"a class that can be imported ({error})") from error
    if not hasattr(module, name):
        nearest = difflib.get_close_matches(name, dir(module), n=1, cutoff=0)[0]
        raise settings.refuse(key, dotted, f"a class that exists; the nearest is {module_name}.{nearest}")
    return getattr(module, name)


def _classes(key: str, value: Any) -> Any:
    """Check a list of wrappers or callbacks, each a dotted name or `{name: arguments}`."""
    for entry in [] if value is None else value if isinstance(value, list) else [value]:
        dotted, arguments = next(iter(entry.items())) if isinstance(entry, dict) and entry else (entry, {})
        if not isinstance(arguments, dict) or (isinstance(entry, dict) and len(entry) != 1):
            raise settings.refuse(key, entry, "a class, with its arguments indented below it")
        kind = _import_class(key, dotted)
        parameters = inspect.signature(kind).parameters if isinstance(kind, type) else {}
        if arguments and not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            settings.refuse_unknown(arguments, set(parameters) - {"env", "venv"}, kind.__name__)
    return _numbers(value)


def _policy(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        raise settings.refuse(key, value, "the name of a policy, such as sb3_nature.policies.NaturePolicy")
    _import_class(key, value) if "." in value else settings.one_of(*DQN.policy_aliases)(key, value)
    return value


def _learning_rate(key: str, value: Any) -> Any:
    if isinstance(value, str) and value.startswith("lin_"):
        return f"lin_{number(0, above=True)(key, value.removeprefix('lin_'))}"
    return number(0, above=True)(key, value)


def _train_freq(key: str, value: Any) -> Any:
    read = ALGORITHM_RULES[key](key, value)
    return list(read) if isinstance(read, tuple) else read


def _arguments(key: str, value: Any) -> Any:
    if not isinstance(value, dict) and not (isinstance(value, str) and key not in ("env_kwargs", "optimizer_kwargs")):
        raise settings.refuse(key, value, "a mapping of arguments, indented below it")
    return _numbers(value)


#: The keys that the manager turns into callbacks
RUN_RULES: dict[str, settings.Rule] = {
    "target_score": optional(number()),
    "target_statistic": settings.one_of("mean", "min"),
    "target_check_freq": whole(1),
    "target_games": whole(1),
    "show_above": optional(number()),
}
RULES: dict[str, settings.Rule] = {
    **ALGORITHM_RULES,
    **RUN_RULES,
    "policy": _policy,
    "learning_rate": _learning_rate,
    "train_freq": _train_freq,
    "n_timesteps": whole(1),
    "n_envs": whole(1, 1024),
    "frame_stack": whole(1, 64),
    "stats_window_size": whole(1),
    "normalize": anything,
    **dict.fromkeys(("env_wrapper", "vec_env_wrapper", "callback"), _classes),
    **dict.fromkeys(
        ("env_kwargs", "monitor_kwargs", "policy_kwargs", "replay_buffer_kwargs", "optimizer_kwargs"), _arguments
    ),
}
_OUR_KEYS = {*ALGORITHM_RULES, *RUN_RULES} - set(inspect.signature(DQN).parameters)


def clean(block: dict[str, Any]) -> dict[str, Any]:
    """Return a block with each value in its proper type, or raise `UserError`."""
    cleaned = settings.clean(block, {name: settings.Setting(rule, None) for name, rule in RULES.items()})
    for key in ("policy", "n_timesteps"):
        if key not in cleaned:
            raise UserError(
                f"The config has no `{key}`. A game's block inherits nothing from `atari`: give it every setting."
            )
    return cleaned


def buffer_class(name: Any) -> Any:
    """Import a dotted `replay_buffer_class`. The zoo would evaluate it where our package is unknown."""
    return _import_class("replay_buffer_class", name) if isinstance(name, str) and "." in name else name


def is_atari(env_id: str) -> bool:
    return "AtariEnv" in str(gym.spec(env_id).entry_point)


def _names_our_parts(source: str, env_id: str, params: dict[str, Any]) -> bool:
    if source.lower().endswith((".yml", ".yaml", ".py")):
        if not Path(source).is_file():
            raise UserError(f"There is no file {source}. Give a path, or a preset: {', '.join(config_files.PRESETS)}.")
        # Other people's files are only looked at as text: they are the zoo's to run, and to complain about.
        text = Path(source).read_bytes().replace(b"\0", b"").decode(errors="ignore") + str(params)
        if not any(word in text for word in ("sb3_nature", *_OUR_KEYS)):
            return False
    elif "/" in source or importlib.util.find_spec(source.partition(".")[0]) is None:
        raise UserError(
            f"`-conf {source}` is no preset, .yml or .py file, or module. "
            f"The presets are {', '.join(config_files.PRESETS)}."
        )
    block = config_files.find_block(config_files.read_config(source), env_id, is_atari(env_id))
    return _is_our_block({**(block or {}), **params})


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
    file = config_files.default_file(game_name(env_id), is_atari(env_id))
    if file is not None and config_files.find_block(config_files.read_config(str(file)), env_id, is_atari(env_id)):
        return str(file)
    return str(ZOO_FILE) if trained_agent or _is_our_block(params) else None
