"""The types with which a paper's network calls the kernels, so that a process can compile them without torch."""

from typing import Any

import numpy as np
from numba import typeof

from sb3_nature.kernels import convolutions, heads, products, steps


def signatures(depth: int) -> list[list[tuple[Any, tuple[Any, ...]]]]:
    """Return the kernels that play needs, and then those of training, each with the types of its arguments.

    :param depth: the number of convolutions
    """
    row, table, cube = (np.empty([1] * axes, np.float32) for axes in (1, 2, 3))
    numbers, pixels = table.view(np.uint32), cube.view(np.uint32)
    bits, whole = np.empty(1, np.int64), np.empty((1, 1), np.int64)
    layers = (convolutions.Layer(table, table, table, table, numbers, cube, numbers, table, table),) * depth
    blocks = (heads.Block(0.0, row, row, row, row, table, table, row, row),)
    play = [
        (convolutions.copy_weights, layers),
        (convolutions.copy_dense_weight, table, cube),
        (convolutions.forward, pixels, whole, layers, convolutions.Dense(table, table, cube)),
        (heads.forward, table, blocks, table),
    ]
    training = [
        (convolutions.backward, table, table, (table,) * (depth + 1), (numbers,) * (depth + 1), layers),
        (heads.backward, table, (table,), blocks, table),
        (products.norm, table, bits, row),
        (steps.adam, whole, 0.0, 0.0, 0.0, 0.0, steps.Units(0, bits, np.empty(1, np.uint8))),
    ]
    return [[(kernel, tuple(map(typeof, arguments))) for kernel, *arguments in calls] for calls in (play, training)]


def compile_all(depth: int) -> None:
    """Print one line, once an evaluation can play."""
    play, training = signatures(depth)
    for kernel, types in play:
        kernel.compile(types)
    print(flush=True)
    for kernel, types in training:
        kernel.compile(types)
