"""The replay buffer for stacked frames."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces
from lz4.block import compress, decompress

from sb3_nature.buffers.base import ColumnReplayBuffer, Columns
from sb3_nature.errors import UserError
from sb3_nature.kernels import stacks
from sb3_nature.system.arrays import Array, library
from sb3_nature.system.machine import keep_freed_memory

_FIX = "Set `frame_stack: 4` in the hyperparameter file, or wrap an env of grey images in VecFrameStack(env, 4)."
_BYTES_OVERHEAD = 64  # what Python and its allocator add to each frame
_TYPICAL_FRAME_BYTES = 1000
_RELEASE_PERIOD = 1024  # steps between releases of frames that no transition uses
_KEY_PERIOD = 32  # frames of one env that share a key
_BUSY_SHARE = 1 / 6  # a frame that compresses to more than this share of its size is worth a key


def _follow(latest: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> tuple[np.ndarray, ...]:
    """`stacks.follow`, for any (envs, frames, height, width). The kernel takes those of `VecTransposeImage`."""
    words = [stacks.as_words(each.transpose(0, 2, 3, 1)) for each in (latest, obs, next_obs)]
    if all(each is not None for each in words):
        return stacks.follow(*words)
    same = (obs == latest).all(axis=(1, 2, 3))
    latest[...] = next_obs
    return same, (obs[:, 1:] == next_obs[:, :-1]).all(axis=(1, 2, 3)), next_obs[:, -1]


def next_ids(rows: Array) -> Array:
    """Return the numbers of the next observations' frames, (..., k), from rows of `frame_ids`, (..., k + 1)."""
    xp, depth, last = library(rows), rows.shape[-1] - 1, rows[..., -1:]
    return xp.where(last < 0, xp.arange(1 - depth, 1, device=rows.device) - last, rows[..., 1:])


class _Stacks:
    """Reads like `ReplayBuffer.observations`, (rows, n_envs, frames, height, width). It unpacks what is asked for."""

    dtype, ndim = np.dtype(np.uint8), 5

    def __init__(self, buffer: FrameReplayBuffer, following: bool) -> None:
        self._buffer, self._following = buffer, following
        self.shape = (buffer.buffer_size, buffer.n_envs, *buffer.obs_shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        """Unpack the rows that the first index names, and apply the whole index to those."""
        buffer, index = self._buffer, index if isinstance(index, tuple) else (index,)
        rows = np.unique(np.arange(len(self))[index[0] if index and index[0] is not None else ...])
        table = buffer.frame_ids[written := rows[rows < buffer.size()]]
        ids = next_ids(table) if self._following else table[..., :-1]
        found = np.zeros((len(rows), *self.shape[1:]), np.uint8)  # type: ignore[arg-type]
        found[: len(written)] = buffer.unpack(ids.ravel().tolist()).reshape(-1, *self.shape[1:])  # type: ignore[arg-type]
        if not index or index[0] is None or index[0] is Ellipsis:
            return found[index]
        if isinstance(index[0], slice):
            return found[(slice(None, None, -1 if (index[0].step or 1) < 0 else 1), *index[1:])]
        return found[(rows.searchsorted(np.arange(len(self))[index[0]]), *index[1:])]

    def __setitem__(self, index: Any, value: Any) -> None:
        raise UserError(
            "The compressed replay's observations can only be read. Fill it with `add`, or give "
            "`replay_buffer_class=sb3_nature.buffers.ArrayReplayBuffer`, which keeps plain arrays."
        )


class FrameReplayBuffer(ColumnReplayBuffer):
    """A replay buffer that keeps each frame once, compressed with LZ4, and samples as `ReplayBuffer` does.

    Frames are numbered as they arrive. A transition holds the numbers of k + 1 frames, oldest first: the first k
    are its observation and the last k its next observation. So every slot can be sampled, also beside the cursor
    and at the ends of episodes. If a next observation is not its observation moved on by one frame, as in a buffer
    that is filled by hand, its k frames are numbered in a row, and the transition holds minus the last number.

    On a busy screen every 32nd frame is also kept whole, as a key: LZ4's dictionary for it and the next ones.
    """

    frame_ids: np.ndarray

    def _observation_layout(self) -> dict[str, np.dtype]:
        space = self.observation_space
        shape = space.shape or ()
        if not (
            isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(shape) == 3 and 1 < shape[0] <= min(shape)
        ):
            raise UserError(
                f"FrameReplayBuffer keeps stacks of uint8 frames, (frames, height, width), "
                f"but observations are {space}. {_FIX}"
            )
        self._forget_frames()
        keep_freed_memory()
        return {"frame_ids": np.dtype((np.int64, (shape[0] + 1,)))}

    @property
    def observations(self) -> Any:  # type: ignore[override]
        return _Stacks(self, following=False)

    @property
    def next_observations(self) -> Any:  # type: ignore[override]
        return _Stacks(self, following=True)

    def _forget_frames(self) -> None:
        self._frames: list[bytes] = []
        self._keys: list[bytes] = []  # each frame's; empty where it has none
        self._current_keys = [(b"", 0)] * self.n_envs  # with the uses left
        #: The number of the oldest frame kept
        self.first_id = 0
        #: The last next observations, and per env the numbers of their frames
        self._latest_obs: np.ndarray | None = None
        self._latest_ids: list[list[int]] = [[]] * self.n_envs

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.n_envs = state["n_envs"]
        self._forget_frames()
        vars(self).update({"_keys": [b""] * len(state["_frames"])} | state)  # releases up to 0.2 had no keys
        self._latest_obs, self._latest_ids = None, [[]] * self.n_envs  # pickle does not keep the order in memory

    @property
    def next_id(self) -> int:
        return self.first_id + len(self._frames)

    def _keep(self, frame: bytes, env: int) -> int:
        key, uses = self._current_keys[env]
        if not uses:
            key, uses = frame if len(compress(frame)) > _BUSY_SHARE * len(frame) else b"", _KEY_PERIOD
        self._current_keys[env] = key, uses - 1
        self._frames.append(compress(frame, store_size=False, dict=key))
        self._keys.append(key)
        return self.next_id - 1

    def _keep_stack(self, stack: np.ndarray, env: int) -> list[int]:
        """Keep the frames that start an episode. Its blank or repeated ones share a number."""
        frames = [frame.tobytes() for frame in stack]
        ids: list[int] = []
        for index, frame in enumerate(frames):
            ids.append(ids[-1] if index and frame == frames[index - 1] else self._keep(frame, env))
        return ids

    def _store_observations(self, obs: np.ndarray, next_obs: np.ndarray) -> None:
        shape = self.n_envs, *self.obs_shape
        if (obs.dtype, next_obs.dtype, obs.shape, next_obs.shape) != (np.uint8, np.uint8, shape, shape):
            obs, next_obs = (np.broadcast_to(each.astype(np.uint8), shape) for each in (obs, next_obs))  # type: ignore[arg-type]
        if self._latest_obs is None:
            self._latest_obs = np.zeros_like(next_obs)
        rows = []
        for env, (same, moved_on, newest) in enumerate(zip(*_follow(self._latest_obs, obs, next_obs), strict=True)):
            ids = self._latest_ids[env] if same and self._latest_ids[env] else self._keep_stack(obs[env], env)
            if moved_on:
                later = [*ids[1:], self._keep(newest.tobytes(), env)]
            else:
                later = [self._keep(frame.tobytes(), env) for frame in next_obs[env]]
            rows.append([*ids, later[-1] if moved_on else -later[-1]])
            self._latest_ids[env] = later
        self.frame_ids[self.pos] = rows
        if self.full and self.added % max(_RELEASE_PERIOD // self.n_envs, 1) == 0:
            oldest = int(self.frame_ids[(self.pos + 1) % self.buffer_size, :, :-1].min())
            del self._frames[: oldest - self.first_id], self._keys[: oldest - self.first_id]
            self.first_id = oldest

    def unpack(self, ids: Iterable[int]) -> np.ndarray:
        """Return the frames with these numbers, (len(ids), height, width)."""
        _, height, width = self.obs_shape  # type: ignore[misc]
        size, frames, keys, first = height * width, self._frames, self._keys, self.first_id  # type: ignore[operator]
        data = bytearray().join([decompress(frames[i - first], size, False, keys[i - first]) for i in ids])
        return np.frombuffer(data, np.uint8).reshape(-1, height, width)  # type: ignore[call-overload]

    def _load_observations(
        self, columns: Columns, first: np.ndarray, last: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        table = self.frame_ids.reshape(self.capacity, -1)
        depth, height, width = self.obs_shape  # type: ignore[misc]
        ids = table[first]
        if self.n_steps > 1 or ids[:, -1].min(initial=0) < 0:
            ids = np.hstack([ids[:, :-1], next_ids(table[last])])
        planes = list(self.unpack(ids.T.ravel().tolist()).reshape(ids.shape[1], -1, width))  # type: ignore[call-overload]
        # Interleaved in memory (channels last), which is the order that the convolutions are quickest on.
        obs, next_obs = (
            cv2.merge(stack).reshape(-1, height, width, depth).transpose(0, 3, 1, 2)  # type: ignore[call-overload]
            for stack in (planes[:depth], planes[-depth:])  # type: ignore[misc, operator]
        )
        return obs, next_obs

    def bytes_per_step(self) -> float:
        """Return the memory that a step takes, judged by the newest frames."""
        recent, keys = self._frames[-2000:], self._keys[-2000:]
        size = sum(map(len, recent)) + sum(map(len, keys)) / _KEY_PERIOD
        frame_bytes = size / len(recent) if recent else _TYPICAL_FRAME_BYTES
        return super().bytes_per_step() + frame_bytes + _BYTES_OVERHEAD

    def reset(self) -> None:
        super().reset()
        self._forget_frames()

    def state_dict(self) -> dict[str, Any]:
        numbers = {key: number for number, key in enumerate(dict.fromkeys(self._keys))}
        return {
            **super().state_dict(),
            "frame_shape": self.obs_shape,
            "frames": self._frames,
            "keys": list(numbers),
            "key_numbers": np.fromiter(map(numbers.get, self._keys), np.int32, len(self._keys)),
            "first_id": self.first_id,
        }

    def fits(self, state: dict[str, Any]) -> bool:
        return super().fits(state) and state["frame_shape"] == self.obs_shape

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._frames, self.first_id = state["frames"], state["first_id"]
        if "keys" in state:
            self._keys = np.array(state["keys"], object)[state["key_numbers"]].tolist()
        else:  # format 1
            self._keys = [b""] * len(self._frames)
