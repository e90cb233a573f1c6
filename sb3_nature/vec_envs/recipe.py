"""Writing down how an env was made, so that a model's zip alone is enough to play it."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
import yaml
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common import atari_wrappers
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)

from sb3_nature.vec_envs.access import map_envs
from sb3_nature.wrappers.base import layers

#: These change nothing that the agent sees. `AtariWrapper` only holds the wrappers that do its work.
_IDLE = (
    *(Monitor, atari_wrappers.AtariWrapper, VecMonitor, VecTransposeImage, VecVideoRecorder),
    *(gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker, gym.wrappers.RecordEpisodeStatistics),
    *(gym.wrappers.HumanRendering, gym.wrappers.RecordVideo, gym.wrappers.RenderCollection),
)


def _can_be_written(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_can_be_written, value.items() if isinstance(value, dict) else value))
    return type(value) in (bool, int, float, str, type(None)) or (
        isinstance(value, type) and "<" not in repr(value)[1:]
    )


def _arguments(wrapper: gym.Env) -> dict[str, Any] | None:
    """Return the arguments that a wrapper was made with, or None if it has not kept them."""
    kind, kept = type(wrapper), vars(wrapper).get("_saved_kwargs", {})  # by Gymnasium's `RecordConstructorArgs`
    _, *parameters = inspect.signature(kind).parameters.values()
    names = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if kind.__module__ == atari_wrappers.__name__:
        kept = {name.lstrip("_"): value for name, value in vars(wrapper).items()}
    if len(names) < len(parameters) and not kept:
        return None
    arguments = kept if len(names) < len(parameters) else {name: kept.get(name, ...) for name in names}
    return arguments if _can_be_written(arguments) else None


def module_of(spec: EnvSpec) -> str:
    entry = spec.entry_point
    return entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "__main__")


def _of_one(env: gym.Env) -> dict[str, Any]:
    base, *wrappers = (layer for layer in reversed(layers(env)) if type(layer) not in _IDLE)
    if (spec := base.spec) is None or spec.id not in gym.registry:
        return {"env": type(base).__name__, "unknown": [f"{type(base).__name__}, which was not made from an id"]}
    registered = gym.spec(spec.id)
    given = {name: each for name, each in spec.kwargs.items() if repr(each) != repr(registered.kwargs.get(name))}
    given = {name: each.item() if isinstance(each, np.generic) else each for name, each in given.items()}
    given.pop("render_mode", None)
    limited = wrappers and type(wrappers[0]).__name__ in ("TimeLimit", "PatchedTimeLimit")  # the zoo has its own
    limit = vars(wrappers.pop(0))["_max_episode_steps"] if limited else None
    if limit != registered.max_episode_steps:
        given["max_episode_steps"] = limit or -1
    unknown = [f"the env's argument `{name}`" for name, each in given.items() if not _can_be_written(each)]
    described = [(type(each), _arguments(each)) for each in wrappers]
    unknown += [kind.__name__ for kind, arguments in described if arguments is None or not _can_be_written(kind)]
    if unknown:
        return {"env": spec.id, "unknown": unknown}
    return {
        "env": spec.id,
        "module": module_of(spec),
        "env_kwargs": given,
        "env_wrapper": [{f"{kind.__module__}.{kind.__name__}": arguments} for kind, arguments in described],
    }


def recipe_of(env: VecEnv) -> str | None:
    """Return, as YAML, the env's id and the zoo settings that make it. `unknown` lists what they cannot express."""
    if (recipe := map_envs(env, _of_one)[0]) is None:
        return None
    while isinstance(env, VecEnvWrapper):
        if type(env) is VecNormalize:
            recipe["normalize"] = env.norm_obs
        elif type(env) is VecFrameStack and "frame_stack" not in recipe:
            stack = env.stacked_obs
            recipe["frame_stack"] = next(iter(getattr(stack, "sub_stacked_observations", {0: stack}).values())).n_stack
        elif type(env) not in _IDLE:
            recipe.setdefault("unknown", []).append(type(env).__name__)
        env = env.venv
    return yaml.dump(recipe)
