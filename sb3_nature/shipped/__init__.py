"""The trained agents that come with the package. Each is `GAME.npz`, its weights, and `GAME.yml`, its description."""

from pathlib import Path
from typing import Any

import yaml

FOLDER = Path(__file__).parent


def games() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.npz"))


def description(game: str) -> dict[str, Any]:
    """Return `env`, `command`, `steps`, `updates`, `score` (of 30 games, by `evaluate`) and the run's `settings`."""
    return yaml.safe_load((FOLDER / f"{game}.yml").read_bytes())
