"""A quicker `VecFrameStack` for four grey frames."""

import sys
from typing import Any

import numpy as np
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, unwrap_vec_wrapper
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations


class PackedStack(StackedObservations):
    """Stacks as SB3 does, but treats a pixel's four bytes as one integer, so that a step is a shift."""

    def update(
        self, observations: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]
    ) -> tuple[np.ndarray, list[dict[str, Any]]]:
        newest = observations.astype(np.uint8, copy=False).astype(np.uint32) << 24
        pixels = self.stacked_obs.view(np.uint32) >> 8
        stacked = pixels.view(np.uint8)
        for env in dones.nonzero()[0]:
            if "terminal_observation" in infos[env]:
                stacked[env, ..., 3:] = infos[env]["terminal_observation"]
                infos[env]["terminal_observation"] = stacked[env].copy()
            stacked[env] = 0
        pixels |= newest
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
    if type(stack) is StackedObservations and (stack.n_stack, stack.channels_first, sys.byteorder) == (
        4,
        False,
        "little",
    ):
        stack.__class__ = PackedStack
