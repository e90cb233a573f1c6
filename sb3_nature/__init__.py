"""The 2015 Nature DQN as a Stable-Baselines3 and rl-zoo3 plugin."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_nature.dqn import NatureDQN

__all__ = ["NatureDQN"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `plot`, `report` and `--help` do not wait for torch.
    if name == "NatureDQN":
        from sb3_nature.dqn import NatureDQN

        return NatureDQN
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
