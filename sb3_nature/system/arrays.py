"""Lets one piece of code run on a GPU's tensors, and on the CPU in NumPy, whose small calls cost a fifth of torch's."""

from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch as th

#: An array of NumPy or a tensor. Use only what both have.
type Array = Any


def library(array: Array) -> ModuleType:
    return np if isinstance(array, np.ndarray) else th


def quickest(value: Any) -> Array:
    """Return a CPU's tensor as an array that shares its memory, and anything else as it is."""
    return value.numpy() if isinstance(value, th.Tensor) and value.is_cpu else value


def view_of(tensor: th.Tensor) -> np.ndarray:
    """Return a contiguous float32 tensor as an array that shares its memory.

    Unlike `.numpy()`, this leaves no mark on the tensor, so `learning.watch` can tell a user's arrays from ours.
    """
    layout = {"data": (tensor.data_ptr(), False), "shape": tuple(tensor.shape), "typestr": "=f4", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout, memory=tensor.untyped_storage()))
