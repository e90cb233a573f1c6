"""What our wrappers share."""

from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


def layers(env: gym.Env) -> list[gym.Env]:
    """Return `env` and all that it wraps, outermost first."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


class TrainingRewardWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Base of the wrappers whose rewards or episodes are for learning, and differ from the game's.

    Each step carries the real score as `info["score_so_far"]`, and a whole game's last also as `info["game_score"]`.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.training = True

    def play_real_games(self) -> None:
        """From now on give the real reward, and end an episode only when the game ends."""
        self.training = False

    def apply(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(self, *args)`. This is how a checkpoint reaches into a `SubprocVecEnv`."""
        return function(self, *args)
