"""The 2015 Nature DQN as a Stable-Baselines3 and rl-zoo3 plugin."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_nature.api import Run, make_env, plot, train
    from sb3_nature.dqn import NatureDQN

__all__ = ["NatureDQN", "Run", "make_env", "plot", "train"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `plot`, `report` and `--help` do not wait for torch.
    if name in __all__:
        return getattr(importlib.import_module("sb3_nature.dqn" if name == "NatureDQN" else "sb3_nature.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
