"""Quicker vector envs, and ways to look into any of them."""

from sb3_nature.vec_envs.parallel import ParallelVecEnv
from sb3_nature.vec_envs.serial import SerialVecEnv

__all__ = ["ParallelVecEnv", "SerialVecEnv"]
