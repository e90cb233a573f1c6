"""Checkpoints from which a run goes on as if it had never stopped."""

from sb3_nature.checkpoints.training_state import drop_replay, read_checkpoint, restore, resume, write_checkpoint

__all__ = ["drop_replay", "read_checkpoint", "restore", "resume", "write_checkpoint"]
