"""Replay buffers with n-step returns and priorities, for any of SB3's off-policy algorithms."""

from sb3_nature.buffers.arrays import ArrayReplayBuffer
from sb3_nature.buffers.frames import FrameReplayBuffer

__all__ = ["ArrayReplayBuffer", "FrameReplayBuffer"]
