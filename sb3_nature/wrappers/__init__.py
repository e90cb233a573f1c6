"""Gymnasium wrappers: the paper's Atari protocol, the tutorial's image and MountainCar's shaped reward."""

from sb3_nature.wrappers.atari import NatureAtari
from sb3_nature.wrappers.gray import GrayResizeCrop
from sb3_nature.wrappers.mountain_car import MountainCarShaping

__all__ = ["GrayResizeCrop", "MountainCarShaping", "NatureAtari"]
