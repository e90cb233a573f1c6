"""The state of a vector env, its envs and their wrappers, as plain data."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import gymnasium.wrappers.utils
import numpy as np
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from sb3_nature.vec_envs.access import map_envs
from sb3_nature.wrappers import NatureAtari
from sb3_nature.wrappers.base import layers

_HOLDERS = (RunningMeanStd, gym.wrappers.utils.RunningMeanStd, StackedObservations)
# Settings of this process, not of the game
_NOT_STATE = {"render_mode", "_cached_spec", "_seeds", "_options", "metadata", "_metadata", "_saved_kwargs"}


def is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str | int) and is_plain(each) for key, each in value.items())
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return value is None or type(value) in (bool, int, float, str)


def attributes(holder: Any) -> dict[str, Any]:
    """Return an object's plain attributes, its random generators, and those of the helpers it holds."""
    state: dict[str, Any] = {"plain": {}, "generators": {}, "holders": {}}
    for name, value in vars(holder).items():
        if isinstance(value, np.random.Generator):
            state["generators"][name] = value.bit_generator.state
        elif isinstance(value, _HOLDERS):
            state["holders"][name] = attributes(value)
        elif isinstance(value, dict) and value and all(isinstance(each, _HOLDERS) for each in value.values()):
            state["holders"][name] = {"each": {key: attributes(each) for key, each in value.items()}}
        elif name not in _NOT_STATE and is_plain(value):
            state["plain"][name] = value
    return state


def set_attributes(holder: Any, state: dict[str, Any]) -> None:
    if "each" in state:
        for key, each in state["each"].items():
            set_attributes(holder[key], each)
        return
    for name, value in state["plain"].items():
        if isinstance(now := vars(holder).get(name), dict) and type(now) is not dict and isinstance(value, dict):
            now.clear()  # a `defaultdict` or a `Counter` stays one
            now.update(value)
        else:
            vars(holder)[name] = value
    for name, inner in state["holders"].items():
        set_attributes(getattr(holder, name), inner)
    for name, generator in state["generators"].items():
        bits = getattr(np.random, generator["bit_generator"])()
        bits.state = generator
        setattr(holder, name, np.random.Generator(bits))


def monitor_file(env: gym.Env) -> Any:
    """Return the open CSV file of the env's `Monitor`, if it writes one."""
    writers = (layer.results_writer for layer in layers(env) if isinstance(layer, Monitor))
    return next((writer.file_handler for writer in writers if writer), None)


def monitor_folder(env: gym.Env) -> Path | None:
    return Path(file.name).parent if (file := monitor_file(env)) else None


def _atari(env: gym.Env) -> NatureAtari | None:
    return next((layer for layer in layers(env) if isinstance(layer, NatureAtari)), None)


def _kinds(objects: list[Any]) -> list[str]:
    # The zoo swaps in a time limit of its own, and a run may go on without the zoo.
    return [type(each).__name__.removeprefix("Patched") for each in objects]


def _env_state(env: gym.Env) -> dict[str, Any]:
    atari, file = _atari(env), monitor_file(env)
    # An env with anything else inside, such as a physics engine, cannot be put back mid-game.
    known = (gym.Space, EnvSpec, np.random.Generator)
    exact = atari is not None or all(is_plain(v) or isinstance(v, known) for v in vars(env.unwrapped).values())
    return {
        "kinds": _kinds(layers(env)) if exact else None,
        "game": atari and atari.game_record(),
        "layers": [None if atari and each in (atari, env.unwrapped) else attributes(each) for each in layers(env)],
        "monitor_csv": file and Path(file.name).read_bytes(),
    }


def _restore_env(env: gym.Env, state: dict[str, Any] | None) -> bool:
    if state is None:
        return False
    if state["monitor_csv"] and (file := monitor_file(env)):
        file.seek(0)
        file.truncate()
        file.write(state["monitor_csv"].decode())
        file.flush()
    atari = _atari(env)
    if state["kinds"] != _kinds(layers(env)) or (atari and not atari.replay_game(state["game"])):
        return False
    for layer, saved in zip(layers(env), state["layers"], strict=True):
        if saved is not None:
            set_attributes(layer, saved)
    return True


def _vec_wrappers(env: VecEnv) -> list[VecEnvWrapper]:
    return [env, *_vec_wrappers(env.venv)] if isinstance(env, VecEnvWrapper) else []


def vec_env_state(env: VecEnv) -> dict[str, Any]:
    wrappers = _vec_wrappers(env)
    return {"envs": map_envs(env, _env_state), "kinds": _kinds(wrappers), "wrappers": [*map(attributes, wrappers)]}


def restore_vec_env(env: VecEnv, state: dict[str, Any]) -> bool:
    """Return whether the games in progress were restored. If not, the env must be reset."""
    wrappers = _vec_wrappers(env)
    restored = all(map_envs(env, _restore_env, state["envs"]))
    if state["kinds"] != _kinds(wrappers):
        return False
    for wrapper, saved in zip(wrappers, state["wrappers"], strict=True):
        set_attributes(wrapper, saved)
    return restored
