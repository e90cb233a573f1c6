"""A quicker `VecFrameStack` for four grey frames."""

from typing import Any

import numpy as np
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, unwrap_vec_wrapper
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from sb3_nature.kernels import stacks


class PackedStack(StackedObservations):
    """Stacks as SB3 does, but treats a pixel's four bytes as one integer, so that a step is a shift."""

    def update(
        self, observations: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]
    ) -> tuple[np.ndarray, list[dict[str, Any]]]:
        frames = np.require(observations, np.uint8, ["C", "W"]).reshape(len(observations), -1)
        words = stacks.as_words(np.require(self.stacked_obs, np.uint8, ["C", "W"]))
        stacked = stacks.push(words, frames).view(np.uint8).reshape(self.stacked_obs.shape)
        for env in dones.nonzero()[0]:
            if "terminal_observation" in infos[env]:
                ending = stacked[env, ..., :3], infos[env]["terminal_observation"]
                infos[env]["terminal_observation"] = np.concatenate(ending, axis=-1, dtype=np.uint8, casting="unsafe")
            stacked[env, ..., :3] = 0
        self.stacked_obs = stacked
        return stacked, infos


def grey_frame_stack(env: VecEnv) -> StackedObservations | None:
    """Return the env's frame stack, if it has one of single-channel uint8 images."""
    wrapper = unwrap_vec_wrapper(env, VecFrameStack)
    if not isinstance(wrapper, VecFrameStack):
        return None
    stack = wrapper.stacked_obs
    space = stack.observation_space
    grey = space.dtype == np.uint8 and len(space.shape or ()) == 3 and min(space.shape or ()) == 1
    return stack if grey and stack.n_stack > 1 else None


def has_stacked_frames(env: VecEnv) -> bool:
    """Return whether observations are stacks of grey frames, made by SB3's wrapper or by Gymnasium's."""
    shape = env.observation_space.shape or ()
    if env.observation_space.dtype != np.uint8 or len(shape) != 3 or not 1 < shape[0] <= min(shape):
        return False
    return grey_frame_stack(env) is not None or (
        all(env.env_is_wrapped(FrameStackObservation)) and env.get_attr("stack_size")[0] == shape[0]
    )


def speed_up_stacking(env: VecEnv) -> None:
    """Switch the env's frame stack to `PackedStack` where that gives the same observations."""
    stack = grey_frame_stack(env)
    if (
        type(stack) is StackedObservations
        and not stack.channels_first
        and stacks.as_words(stack.stacked_obs) is not None
    ):
        stack.__class__ = PackedStack
