"""Reaching the envs inside any of the vector envs."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, sync_envs_normalization, unwrap_vec_normalize

from sb3_nature.errors import UserError
from sb3_nature.protocol import game_name
from sb3_nature.vec_envs.parallel import ParallelVecEnv
from sb3_nature.vec_envs.stacking import speed_up_stacking


def as_agent_sees(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
    """Wrap an env as SB3's algorithms do, or refuse one whose actions DQN cannot choose."""
    from stable_baselines3 import DQN  # only here, since an env's worker imports this module and needs no torch

    vec_env = DQN._wrap_env(env, verbose, monitor_wrapper)
    if not isinstance(actions := vec_env.action_space, spaces.Discrete):
        raise UserError(
            f"DQN needs discrete actions, but this env's are {actions}. "
            "Use a discrete version of the env, or an algorithm such as SAC."
        )
    if actions.start:
        raise UserError(
            f"SB3's DQN numbers its actions from 0, but this env's are {actions}. Wrap it in "
            f"gymnasium.wrappers.TransformAction(env, lambda a: a + {actions.start}, Discrete({actions.n}))."
        )
    speed_up_stacking(vec_env)
    return vec_env


def refuse_skipping_twice(env: VecEnv) -> None:
    """SB3's Atari wrappers repeat each action, whatever the emulator or another wrapper does already."""
    if not (env.has_attr("ale") and env.has_attr("_skip") and (repeats := env.get_attr("_skip", 0)[0]) > 1):
        return
    inner = env.get_attr("frame_skip" if env.has_attr("game_record") else "_frameskip", 0)[0]
    if inner != 1:
        raise UserError(
            f"This env would skip frames twice: {inner} by itself, times {repeats} in SB3's AtariWrapper. Use a "
            "NoFrameskip id, or `frameskip: 1` in env_kwargs, or sb3_nature.wrappers.NatureAtari alone."
        )


def has_time_limit(env: VecEnv) -> bool:
    """An Atari game's is the emulator's own."""
    return env.has_attr("ale") or env.has_attr("_max_episode_steps")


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


def copy_normalization(source: VecEnv, target: VecEnv) -> None:
    """Make an env for games scale its observations as the one for training does now."""
    if unwrap_vec_normalize(source):
        sync_envs_normalization(source, target)
    if all(each.env_is_wrapped(NormalizeObservation, 0)[0] for each in (source, target)):
        statistics = copy.deepcopy(source.unwrapped.get_attr("obs_rms", 0)[0])
        for name, value in (("obs_rms", statistics), ("_update_running_mean", False)):
            target.env_method("set_wrapper_attr", name, value)


def game_of(env: VecEnv) -> str | None:
    """Return the name that all ids of the env's game share, such as `Seaquest`, if it was made from an id."""
    spec = env.get_attr("spec", 0)[0] if env.has_attr("spec") else None
    return spec and game_name(spec.id)
