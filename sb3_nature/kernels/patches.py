"""Finds the distinct patches of a batch of images. On Atari screens most patches occur many times."""

from typing import Any

import numpy as np

from sb3_nature.kernels import kernel
from sb3_nature.kernels.vectors import fold, load, same_bits, stir, store, width_of, zeros

SIDES = (2, 3, 4)


@kernel
def _distinct(line: Any, images: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """:param line: a vector as long as a patch's side"""
    side, (batch, height, width) = width_of(line), images.shape
    numbers = np.empty((batch, (height - side) // stride + 1, (width - side) // stride + 1), np.uint32)
    contents = np.empty((numbers.size, side * side), np.uint32)
    table_bits = int(np.log2(numbers.size)) + 2
    table = np.full(2**table_bits, -1, np.int32)
    rows, count = images.reshape(-1, width), 0
    for image in range(batch):
        for row in range(numbers.shape[1]):
            for column in range(numbers.shape[2]):
                top, left, digest = image * height + row * stride, column * stride, line
                for i in range(side):
                    digest = stir(digest, load(line, rows, top + i, left))
                slot = np.uintp(fold(digest) >> (32 - table_bits))
                number = table[slot]
                while number >= 0:
                    same = True
                    for i in range(side):
                        same &= same_bits(load(line, rows, top + i, left), load(line, contents, number, i * side))
                    if same:
                        break
                    slot = (slot + np.uintp(1)) & np.uintp(len(table) - 1)
                    number = table[slot]
                if number < 0:
                    number = table[slot] = count
                    count += 1
                    for i in range(side):
                        store(load(line, rows, top + i, left), contents, number, i * side)
                numbers[image, row, column] = number
    return numbers, contents[:count]


@kernel
def distinct_patches(images: np.ndarray, side: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the square patches of (batch, height, width) uint32 images, so that equal ones share a number.

    Patches are compared in full: a clash of hashes costs time only.

    :param side: one of `SIDES`
    :return: (batch, rows, columns), the number at each place; and (numbers, side * side), the values in each patch
    """
    if side == 2:
        return _distinct(zeros(2), images, stride)
    return _distinct(zeros(3), images, stride) if side == 3 else _distinct(zeros(4), images, stride)
