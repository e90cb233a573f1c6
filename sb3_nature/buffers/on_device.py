"""A copy of a replay buffer in GPU memory, from which a CUDA graph draws its own batches."""

import math
from contextlib import suppress
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_nature.buffers.base import ColumnReplayBuffer, Columns, PrioritizedSamples
from sb3_nature.buffers.frames import FrameReplayBuffer, next_ids

_MEMORY_SHARE = 0.7  # of the card's free memory
_UPLOAD_FRAMES = 16_384


class DeviceReplay:
    """Mirrors a buffer, with its frames uncompressed. The host buffer stays the original, which checkpoints store.

    :param rows: the most rows that the buffer will hold in this run
    """

    def __init__(self, buffer: ColumnReplayBuffer, rows: int) -> None:
        self.buffer = buffer
        self._columns = {name: th.zeros_like(column, device=buffer.device) for name, column in self._host().items()}
        self._cursor = th.zeros(2, dtype=th.int64, device=buffer.device)  # transitions held, newest row
        self._rows_copied = self._frames_copied = 0
        self._frames = th.empty(
            (self._frame_slots(buffer, rows), *buffer.obs_shape[1:]), dtype=th.uint8, device=buffer.device
        )

    def _host(self) -> dict[str, th.Tensor]:
        return {name: th.from_numpy(column) for name, column in self.buffer.columns().items()}

    @staticmethod
    def _frame_slots(buffer: ColumnReplayBuffer, rows: int) -> int:
        """Return room for a frame a step, and for the two more that each episode starts with."""
        if not isinstance(buffer, FrameReplayBuffer):
            return 0
        return int(1.1 * max(rows * buffer.n_envs, buffer.next_id - buffer.first_id)) + 4096

    @classmethod
    def if_it_fits(cls, buffer: ColumnReplayBuffer, rows: int) -> DeviceReplay | None:
        needed = cls._frame_slots(buffer, rows) * math.prod(buffer.obs_shape[1:])  # type: ignore[arg-type]
        needed += sum(column.nbytes for column in buffer.columns().values())
        th.cuda.empty_cache()
        if needed < _MEMORY_SHARE * th.cuda.mem_get_info(buffer.device)[0]:
            with suppress(th.OutOfMemoryError):  # runs that share a card all find it free at once
                return cls(buffer, rows)
        print(f"The replay's {needed / 1e9:.1f} GB do not fit on the card, so batches come from the host.", flush=True)
        return None

    def outgrown(self) -> bool:
        """Return whether episodes were so short that their frames no longer fit."""
        buffer = self.buffer
        return isinstance(buffer, FrameReplayBuffer) and buffer.next_id - buffer.first_id > len(self._frames)

    def catch_up(self) -> None:
        """Copy what the buffer has gained since the last call."""
        buffer = self.buffer
        host = self._host()
        start = max(self._rows_copied, buffer.added - buffer.buffer_size)
        for _, rows in self._spans(start, buffer.added, buffer.buffer_size, buffer.buffer_size):
            for name, column in self._columns.items():
                column[rows].copy_(host[name][rows], non_blocking=True)
        self._rows_copied = buffer.added
        if isinstance(buffer, FrameReplayBuffer):
            start = max(self._frames_copied, buffer.first_id)
            for ids, slots in self._spans(start, buffer.next_id, len(self._frames), _UPLOAD_FRAMES):
                self._frames[slots].copy_(th.from_numpy(buffer.unpack(ids)), non_blocking=True)
            self._frames_copied = buffer.next_id
        self._cursor.copy_(th.tensor([buffer.size() * buffer.n_envs, buffer.newest_row]), non_blocking=True)

    @staticmethod
    def _spans(start: int, stop: int, ring: int, longest: int) -> list[tuple[range, slice]]:
        """Cut the numbers [start, stop) into runs that are contiguous in a ring, each with its place there."""
        spans = []
        while start < stop:
            length = min(stop - start, ring - start % ring, longest)
            spans.append((range(start, start + length), slice(start % ring, start % ring + length)))
            start += length
        return spans

    def _load_stacks(self, columns: Columns, first: th.Tensor, last: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        table = columns["frame_ids"].flatten(0, 1)
        ids = th.cat([table.index_select(0, first)[:, :-1], next_ids(table.index_select(0, last))]) % len(self._frames)
        obs, next_obs = self._frames.index_select(0, ids.flatten()).unflatten(0, ids.shape).chunk(2)
        return obs, next_obs

    def transitions(self, slots: th.Tensor) -> ReplayBufferSamples:
        load = self._load_stacks if isinstance(self.buffer, FrameReplayBuffer) else self.buffer._load_observations
        return self.buffer.assemble(self._columns, slots, self._cursor[1], load)

    def sample(self, uniform: th.Tensor) -> Any:
        """Draw a batch with no help from the host.

        :param uniform: (2, batch), random float64 numbers in [0, 1)
        """
        if (priorities := self.buffer.priorities) is None:
            return self.transitions((uniform[0] * self._cursor[0]).long())
        slots, weights = priorities.draw(uniform)
        return PrioritizedSamples(*self.transitions(slots), weights, slots)
