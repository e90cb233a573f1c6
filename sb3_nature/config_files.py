"""Where the shipped hyperparameter files are, and reading a zoo config."""

import importlib
import runpy
from pathlib import Path
from typing import Any

import yaml

from sb3_nature.errors import UserError

_PACKAGE = Path(__file__).parent
#: Inside the package in a wheel, and beside it in a checkout
FOLDER = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"
PRESETS = {path.stem: path for path in sorted((FOLDER / "presets").glob("*.yml"))}


def default_file(game: str, atari: bool) -> Path | None:
    """Return our file for a game, such as `Seaquest` or `CartPole`, if we have one."""
    own = FOLDER / f"{game}.yml"
    return own if own.is_file() else FOLDER / "atari.yml" if atari else None


def read_config(source: str) -> dict[str, Any]:
    """Return the blocks of a YAML file, a Python file or a Python module, as the zoo's `-conf` takes them."""
    if not source.endswith((".yml", ".yaml")):
        return (
            runpy.run_path(source)["hyperparams"]
            if source.endswith(".py")
            else importlib.import_module(source).hyperparams
        )
    try:
        blocks = yaml.safe_load(Path(source).read_bytes())  # from bytes, YAML itself deals with a BOM
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {error}") from error
    if not isinstance(blocks, dict):
        raise UserError(f"{source} has no blocks of settings. Start from a file in {FOLDER}.")
    return blocks


def block_for(blocks: dict[str, Any], env_id: str, atari: bool) -> Any:
    """Return the block that the zoo would choose, or None."""
    return blocks[env_id] if env_id in blocks else blocks.get("atari" if atari else "default")
