"""Reaching the envs inside any of the vector envs."""

from collections.abc import Callable, Sequence
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_nature.vec_envs import ParallelVecEnv


def map_envs(env: VecEnv, function: Callable[..., Any], *per_env: Sequence[Any]) -> list[Any]:
    """Return `function(env, per_env[0][i], ...)` for each env, or None for each where they are out of reach."""
    base = env.unwrapped
    arguments = [tuple(values[index] for values in per_env) for index in range(env.num_envs)]
    if isinstance(base, DummyVecEnv):
        return [function(each, *args) for each, args in zip(base.envs, arguments, strict=True)]
    if isinstance(base, ParallelVecEnv):
        return base.map_envs(function, arguments)
    if base.has_attr("play_real_games"):
        return [base.env_method("apply", function, *args, indices=index)[0] for index, args in enumerate(arguments)]
    return [None] * env.num_envs


def play_real_games(env: VecEnv) -> VecEnv:
    """Turn off the reward clipping, shaping and life-loss endings of our wrappers, if the env has them."""
    if env.has_attr("play_real_games"):
        env.env_method("play_real_games")
    return env
