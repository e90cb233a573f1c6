"""The zoo's `train` command, called from Python."""

import argparse
import contextlib
import io
import sys
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import rl_zoo3.train
import torch as th
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_nature import settings
from sb3_nature.runs.folder import command_line
from sb3_nature.system.light_start import is_library
from sb3_nature.system.machine import torch_threads
from sb3_nature.vec_envs.recipe import module_of
from sb3_nature.zoo.config_files import import_packages, require_env
from sb3_nature.zoo.dotted import with_names


def _as_option(action: argparse.Action, value: Any) -> Any:
    """Check and convert a keyword's value, as the parser would its text."""
    if action.choices:
        return settings.one_of(*action.choices)(action.dest, value)
    if action.type is int:
        return settings.whole(1 if action.dest == "n_timesteps" else -1)(action.dest, value)
    if action.dest.endswith("kwargs"):
        return dict(settings.mapping(action.dest, value))
    if action.nargs == "+":
        return [value] if isinstance(value, str) else list(value)
    return settings.flag(action.dest, value) if action.nargs == 0 else str(value)


def _as_words(action: argparse.Action, value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = [f"{key}:{each!r}" for key, each in with_names(value).items()]
    words = [] if action.nargs == 0 else value if isinstance(value, list) else [value]
    return [action.option_strings[-1], *words] if value not in ([], None) and value is not False else []


def _own_package(env_id: str) -> list[str]:
    """Return the module of a user's env, so that a command in another process can find it."""
    module = module_of(gym.spec(env_id))
    return [] if is_library(module) or module == "__main__" else [module]


def train(keywords: Mapping[str, Any]) -> Path:
    """Run `rl_zoo3.train`, and return the run's folder.

    :param keywords: the command's options, by the names in `args.yml`, and what it would take as `-params`
    """
    managers, words = [], ["python", "-m", "rl_zoo3.train"]

    class Parser(argparse.ArgumentParser):
        def parse_args(self) -> argparse.Namespace:  # type: ignore[override]
            actions = {action.dest: action for action in self._actions}
            options = {name: each for name, each in keywords.items() if name in actions and each is not None}
            options = {name: _as_option(actions[name], each) for name, each in options.items()}
            options["hyperparams"] = {name: each for name, each in keywords.items() if name not in actions} or None
            import_packages(options.get("gym_packages"))
            require_env(keywords["env"])
            options.setdefault("gym_packages", _own_package(options["env"]))
            words.extend(word for name, each in options.items() for word in _as_words(actions[name], each))
            stack.enter_context(patch.object(sys, "orig_argv", [command_line(*words)]))  # for the run's command.txt
            return super().parse_args([], argparse.Namespace(**options))

    def make_manager(*args: Any, **kwargs: Any) -> ExperimentManager:
        managers.append(ExperimentManager(*args, **kwargs))
        return managers[0]

    # The command takes no arguments and returns nothing, so it is lent a parser that holds ours.
    lent: Any = {"argparse": SimpleNamespace(ArgumentParser=Parser), "ExperimentManager": make_manager}
    with contextlib.ExitStack() as stack, patch.multiple(rl_zoo3.train, **lent), torch_threads(th.get_num_threads()):
        rl_zoo3.train.train()
    return Path(managers[0].save_path)


def make_training_env(
    env_id: str, conf: str | None, n_envs: int, seed: int | None, env_kwargs: dict[str, Any]
) -> VecEnv:
    """Return the env that the command would train on, with no log files."""
    require_env(env_id)
    options: dict[str, Any] = {"config": conf, "env_kwargs": env_kwargs, "hyperparams": {"n_envs": n_envs}}
    with contextlib.redirect_stdout(io.StringIO()):
        manager = ExperimentManager(argparse.Namespace(), "dqn", env_id, "", seed=seed, verbose=0, **options)  # type: ignore[arg-type]
        _, manager.env_wrapper, _, manager.vec_env_wrapper = manager._preprocess_hyperparams(
            manager.read_hyperparameters()[0]
        )
        return manager.create_envs(n_envs, no_log=True)
