"""Optimisers' steps over all of a network's weights in one call, and one pass over memory.

A table has a row per weight: its size, then the addresses of its float32 arrays.
"""

import numpy as np
from numba import carray

from sb3_nature.kernels import kernel
from sb3_nature.kernels.vectors import floats_at

_BLOCK = 448  # elements


@kernel
def _arrays(row: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return part of the weight, its gradient, and the running means of that and of its square."""
    size, offset = stop - start, 4 * start
    return (
        carray(floats_at(row[1] + offset), size),
        carray(floats_at(row[2] + offset), size),
        carray(floats_at(row[3] + offset), size),
        carray(floats_at(row[4] + offset), size),
    )


@kernel
def _all_zero(first: np.ndarray, second: np.ndarray) -> bool:
    if first[0] or second[0]:
        return False
    nonzeros = np.int32(0)
    for i in range(len(first)):
        nonzeros |= np.int32(first[i] != 0) | np.int32(second[i] != 0)
    return not nonzeros


@kernel
def adam(table: np.ndarray, lr: float, beta1: float, beta2: float, eps: float) -> None:
    """A row ends with the address of its count of steps."""
    mean_share, kept, square_share = np.float32(1 - beta1), np.float32(beta2), np.float32(1 - beta2)
    for row in table:
        count = carray(floats_at(row[5]), 1)
        count[0] += 1
        root = np.sqrt(1 - beta2 ** np.float64(count[0]))
        rate, floor = np.float32(lr * root / (1 - beta1 ** np.float64(count[0]))), np.float32(eps * root)
        for start in range(0, row[0], _BLOCK):
            weights, grads, means, squares = _arrays(row, start, min(start + _BLOCK, row[0]))
            if _all_zero(means, grads):  # a dead unit: nearly half of the dense layer in some games
                for i in range(len(squares)):
                    squares[i] *= kept
                continue
            for i in range(len(weights)):
                grad = grads[i]
                mean = means[i] = means[i] + mean_share * (grad - means[i])
                square = squares[i] = kept * squares[i] + square_share * grad * grad
                weights[i] -= rate * mean / (np.sqrt(square) + floor)


@kernel
def nature_rmsprop(table: np.ndarray, lr: float, alpha: float, eps: float) -> None:
    rate, kept, share, floor = np.float32(lr), np.float32(alpha), np.float32(1 - alpha), np.float32(eps)
    for row in table:
        weights, grads, means, squares = _arrays(row, np.int64(0), row[0])
        for i in range(len(weights)):
            grad = grads[i]
            mean = means[i] = kept * means[i] + share * grad
            square = squares[i] = kept * squares[i] + share * grad * grad
            weights[i] -= rate * grad / np.sqrt(square - mean * mean + floor)
