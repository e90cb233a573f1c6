"""The Seaquest tutorial's image, for any env with an RGB screen."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_nature.errors import UserError
from sb3_nature.wrappers.images import TUTORIAL_CROP, TUTORIAL_SIZE, ResizeCrop, to_grey


def is_rgb(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.shape[2:] == (3,)


def require_rgb(env: gym.Env, wrapper: str) -> None:
    if not is_rgb(space := env.observation_space):
        raise UserError(
            f"{wrapper} needs RGB images (height, width, 3) of uint8, but observations are {space}. "
            "Apply it once, to an env that gives its colour screen (`obs_type='rgb'`), before any other image wrapper."
        )


class GrayResizeCrop(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """The Seaquest tutorial's image: grey, resized to 110x84, rows 17 to 100 kept.

    :param env: an env whose observations are RGB images
    :param size: (rows, columns) after the resize
    :param crop: (top, bottom) as in `image[top:bottom]`, or None for all rows
    """

    def __init__(
        self, env: gym.Env, size: Sequence[int] = TUTORIAL_SIZE, crop: Sequence[int] | None = TUTORIAL_CROP
    ) -> None:
        require_rgb(env, "GrayResizeCrop")
        super().__init__(env)
        gym.utils.RecordConstructorArgs.__init__(self, size=size, crop=crop)
        self._resize = ResizeCrop(size, crop)
        self.observation_space = spaces.Box(0, 255, self._resize.shape, np.uint8)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return self._resize(to_grey(observation))
