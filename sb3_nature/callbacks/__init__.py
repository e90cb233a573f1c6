"""SB3 callbacks. `RollingStatsCallback` also works with stock `DQN` and `QRDQN`; the others need `NatureDQN`."""

from sb3_nature.callbacks.checkpoint import RunCheckpointCallback
from sb3_nature.callbacks.evaluation import GameEvalCallback
from sb3_nature.callbacks.held_out import HeldOutQCallback
from sb3_nature.callbacks.rolling import RollingStatsCallback
from sb3_nature.callbacks.show import ShowGameCallback
from sb3_nature.callbacks.target_score import TargetScoreCallback

__all__ = [
    "GameEvalCallback",
    "HeldOutQCallback",
    "RollingStatsCallback",
    "RunCheckpointCallback",
    "ShowGameCallback",
    "TargetScoreCallback",
]
