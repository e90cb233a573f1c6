"""Optimisers' steps over all of a network's weights in one call, and one pass over memory.

A table has a row per weight: its size, then the addresses of its float32 arrays.
"""

from typing import NamedTuple

import numpy as np
from numba import carray

from sb3_nature.kernels import kernel
from sb3_nature.kernels.products import has_row
from sb3_nature.kernels.vectors import floats_at

# What an Adam step must do for a unit with no gradient: all of it, only let its squares decay, or nothing
_MOVING, _STOPPED, _BLANK = range(3)
_NEGLIGIBLE = np.float32(2**-24)  # of the learning rate


class Units(NamedTuple):
    """The rows of one dense weight. Half or more of them are often dead: no gradient reaches them for long.

    Such a unit's momentum is set to 0 once its steps are below float32's precision. From then on it costs little.
    """

    weight: int  #: its row in the table, or -1 for none
    with_gradient: np.ndarray  #: as bits
    states: np.ndarray  #: uint8, kept from step to step. All `_MOVING` is always safe, and gives the same result.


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
def _has_momentum(means: np.ndarray, squares: np.ndarray, floor: np.float32) -> bool:
    for i in range(len(means)):  # noqa: SIM110
        if abs(means[i]) > _NEGLIGIBLE * (np.sqrt(squares[i]) + floor):
            return True
    return False


@kernel
def adam(table: np.ndarray, lr: float, beta1: float, beta2: float, eps: float, units: Units) -> None:
    """Take one step of `torch.optim.Adam`. Each row of the table ends with the address of its count of steps."""
    mean_share, kept, square_share = np.float32(1 - beta1), np.float32(beta2), np.float32(1 - beta2)
    for number, row in enumerate(table):
        count = carray(floats_at(row[5]), 1)
        count[0] += 1
        root = np.sqrt(1 - beta2 ** np.float64(count[0]))
        rate, floor = np.float32(lr * root / (1 - beta1 ** np.float64(count[0]))), np.float32(eps * root)
        states = units.states if number == units.weight else np.zeros(1, np.uint8)
        size = row[0] // len(states)
        for unit, state in enumerate(states):
            weights, grads, means, squares = _arrays(row, unit * size, (unit + 1) * size)
            idle = number == units.weight and not has_row(units.with_gradient, unit)
            if idle and state != _MOVING:
                if state == _STOPPED:
                    for i in range(size):
                        squares[i] *= kept
                continue
            for i in range(size):
                grad = grads[i]
                mean = means[i] = means[i] + mean_share * (grad - means[i])
                square = squares[i] = kept * squares[i] + square_share * grad * grad
                weights[i] -= rate * mean / (np.sqrt(square) + floor)
            states[unit] = _MOVING
            if idle and not _has_momentum(means, squares, floor):
                means[:] = 0
                states[unit] = _STOPPED if squares.any() else _BLANK


@kernel
def nature_rmsprop(table: np.ndarray, lr: float, alpha: float, eps: float, centered: bool) -> None:
    rate, kept, share, floor = np.float32(lr), np.float32(alpha), np.float32(1 - alpha), np.float32(eps)
    mean_share = share if centered else np.float32(0)
    for row in table:
        weights, grads, means, squares = _arrays(row, np.int64(0), row[0])
        for i in range(len(weights)):
            grad = grads[i]
            mean = means[i] = kept * means[i] + mean_share * grad
            square = squares[i] = kept * squares[i] + share * grad * grad
            weights[i] -= rate * grad / np.sqrt(square - mean * mean + floor)
