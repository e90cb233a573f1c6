"""Stacks of four grey frames, in which a pixel's four bytes are one integer with the newest frame on top."""

import sys

import numpy as np

from sb3_nature.kernels import kernel


def as_words(stacks: np.ndarray) -> np.ndarray | None:
    """Return (envs, pixels) of those integers in the memory of (envs, height, width, frames), if it holds them."""
    if stacks.shape[-1] != 4 or stacks.dtype != np.uint8 or not stacks.flags.carray or sys.byteorder != "little":
        return None
    return stacks.view(np.uint32).reshape(len(stacks), -1)


@kernel
def push(words: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Return the stacks moved on by these frames, (envs, pixels)."""
    out = np.empty_like(words)
    for env in range(len(words)):
        for i in range(words.shape[1]):
            out[env, i] = np.uint32(words[env, i] >> 8) | np.uint32(frames[env, i] << 24)
    return out


@kernel
def follow(latest: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each env whether `obs` equals `latest`, whether `next_obs` is `obs` moved on by one frame, and
    that frame. `latest` then holds `next_obs`.
    """
    same, moved_on = np.empty(len(obs), np.bool_), np.empty(len(obs), np.bool_)
    frames = np.empty(obs.shape, np.uint8)
    for env in range(len(obs)):
        to_latest = to_next = np.uint32(0)
        for i in range(obs.shape[1]):
            now, later = obs[env, i], next_obs[env, i]
            to_latest = np.uint32(to_latest | (now ^ latest[env, i]))
            to_next = np.uint32(to_next | ((now >> 8) ^ (later & 0xFFFFFF)))
            latest[env, i], frames[env, i] = later, later >> 24
        same[env], moved_on[env] = not to_latest, not to_next
    return same, moved_on, frames


@kernel
def from_floats(images: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return (batch, height, width) of integers, and whether (batch, 4, height, width) held only bytes over 255."""
    batch, frames, height, width = images.shape
    words, planes, wrong = np.zeros((batch, height * width), np.uint32), images.reshape(batch, frames, -1), np.int32(0)
    for image in range(batch):
        out = words[image]
        for frame in range(frames):
            plane, shift = planes[image, frame], np.uint32(8 * frame)
            for i in range(len(out)):
                level = plane[i] * np.float32(255)
                byte = np.int32(np.int32(level + np.float32(0.5)) & 255)
                wrong = np.int32(wrong | (not abs(level - np.float32(byte)) < np.float32(1e-4)))
                out[i] |= np.uint32(byte) << shift
    return words.reshape(batch, height, width), not wrong
