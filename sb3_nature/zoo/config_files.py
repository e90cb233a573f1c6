"""Where the shipped hyperparameter files are, and reading a zoo config."""

import difflib
import importlib
import runpy
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_nature.errors import UserError
from sb3_nature.system.yaml_text import load_yaml
from sb3_nature.wrappers.gray import is_rgb

_PACKAGE = Path(__file__).parent.parent
#: Inside the package in a wheel, and beside it in a checkout
FOLDER = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"
PRESETS = {path.stem: path for path in sorted((FOLDER / "presets").glob("*.yml"))}


def default_file(game: str, atari: bool) -> Path | None:
    """Return our file for a game, such as `Seaquest` or `CartPole`, if we have one."""
    own = FOLDER / f"{game}.yml"
    return own if own.is_file() else FOLDER / "atari.yml" if atari else None


def read_config(source: str) -> dict[str, Any]:
    """Return the blocks of a YAML file, a Python file or a Python module, as the zoo's `-conf` takes them."""
    if not source.lower().endswith((".yml", ".yaml")):
        names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
        blocks = names.get("hyperparams")
    else:
        blocks = load_yaml(Path(source).read_bytes(), source)
    if not isinstance(blocks, dict):
        raise UserError(f"{source} has no blocks of settings. Start from a file in {FOLDER}.")
    return blocks


def import_packages(names: Iterable[str] | None) -> None:
    """Import the modules that register a user's envs."""
    for name in names or ():
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise UserError(
                f"The env package `{name}` cannot be imported: {error}. "
                "Run this in the folder that holds it, or add that folder to PYTHONPATH."
            ) from error


def require_env(env_id: str, *other_names: str) -> None:
    if not isinstance(env_id, str):
        raise UserError(f"{env_id} is no id. Give your env one, `gymnasium.register('Mine-v0', MyEnv)`, and pass that.")
    if env_id not in gym.registry:
        wanted = game if (game := f"{env_id.capitalize()}NoFrameskip-v4") in gym.registry else env_id
        nearest = difflib.get_close_matches(wanted, [*gym.registry, *other_names], n=1, cutoff=0)[0]
        raise UserError(
            f"`{env_id}` is no env. The nearest is {nearest}. "
            "For an env of your own, give the module that registers it with --gym-packages."
        )


def is_atari(env_id: str) -> bool:
    return "AtariEnv" in str(gym.spec(env_id).entry_point)


def _kind_of_observations(env_id: str, env_kwargs: dict[str, Any]) -> str:
    with closing(gym.spec(env_id).make(**env_kwargs)) as env:
        space = env.observation_space
    unfit_for_sb3 = isinstance(space, spaces.Dict | spaces.Tuple) or np.any(getattr(space, "start", 0))
    return "images" if is_rgb(space) else "nested" if unfit_for_sb3 else "default"


def find_block(blocks: dict[str, Any], env_id: str, env_kwargs: dict[str, Any] | None = None) -> dict[str, Any] | None:
    """Return the env's own block, or else the one for its kind: `atari`, `images`, `nested` or `default`."""
    name = env_id if env_id in blocks else "atari" if is_atari(env_id) else "default"
    if name == "default" and blocks.keys() & {"images", "nested"}:  # the zoo knows neither
        name = kind if (kind := _kind_of_observations(env_id, env_kwargs or {})) in blocks else name
    return block if isinstance(block := blocks.get(name), dict) else None


def block_for(source: Path | str, env_id: str, env_kwargs: dict[str, Any] | None = None) -> dict[str, Any]:
    blocks = read_config(str(source))
    if (block := find_block(blocks, env_id, env_kwargs)) is None:
        raise UserError(f"{source} has no settings for {env_id}. It has: {', '.join(map(str, list(blocks)[:4]))}.")
    return block
