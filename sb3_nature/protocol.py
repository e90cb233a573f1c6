"""The 2015 paper's rules for playing and scoring a game. It imports no torch."""

from collections.abc import Callable

import numpy as np

#: The share of random actions in an evaluation game (Mnih et al. 2015, Methods)
EVALUATION_EPSILON = 0.05
#: The paper's limit on an evaluation game: 5 minutes
FRAME_CAP = 18_000
#: Our limit on an evaluation game, in steps, in an env that has no time limit of its own
STEP_CAP = 10_000
FRAMES_PER_SECOND = 60


def game_name(env_id: str) -> str:
    """Return the name that all ids of a game share, such as `Seaquest`."""
    return env_id.split("/")[-1].rsplit("-v", 1)[0].removesuffix("NoFrameskip")


def epsilon_greedy(
    actions: np.ndarray, coins: np.ndarray, epsilon: float, best: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Keep each env's random action with probability `epsilon`, and otherwise replace it with the best one.

    :param actions: (n_envs,), drawn uniformly. They are changed in place.
    :param coins: (n_envs,), drawn uniformly from [0, 1)
    :param best: takes a mask of envs, and returns their best actions. It is not called if all play at random.
    """
    if (greedy := coins >= epsilon).any():
        actions[greedy] = best(greedy)
    return actions
