"""Where the shipped hyperparameter files are, and reading a zoo config."""

import importlib
import runpy
from pathlib import Path
from typing import Any

from sb3_nature.errors import UserError
from sb3_nature.system.yaml_text import load_yaml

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


def find_block(blocks: dict[str, Any], env_id: str, atari: bool) -> dict[str, Any] | None:
    """Return the block that the zoo would choose."""
    block = blocks[env_id] if env_id in blocks else blocks.get("atari" if atari else "default")
    return block if isinstance(block, dict) else None


def block_for(source: Path | str, env_id: str, atari: bool) -> dict[str, Any]:
    blocks = read_config(str(source))
    if (block := find_block(blocks, env_id, atari)) is None:
        raise UserError(f"{source} has no settings for {env_id}. It has: {', '.join(map(str, list(blocks)[:4]))}.")
    return block
