"""Finds the distinct patches of a batch of images. On Atari screens most patches occur many times."""

import numpy as np

from sb3_nature.kernels import kernel

SIDES = (2, 3, 4)
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


@kernel
def _distinct(images: np.ndarray, line_shape: tuple[int, ...], stride: int) -> tuple[np.ndarray, np.ndarray]:
    # The length of a tuple is known to the compiler, which then unrolls the loops over a patch.
    side = len(line_shape)
    batch, height, width = images.shape
    numbers = np.empty((batch, (height - side) // stride + 1, (width - side) // stride + 1), np.uint32)
    contents = np.empty((numbers.size, side * side), np.uint32)
    table_bits = int(np.log2(numbers.size)) + 2
    table = np.full(2**table_bits, -1, np.int32)
    flat, count = images.reshape(-1), 0
    for image in range(batch):
        for row in range(numbers.shape[1]):
            for column in range(numbers.shape[2]):
                corner = (image * height + row * stride) * width + column * stride
                digest = np.uint64(0)
                for i in range(side):
                    line = np.uint64(0)
                    for j in range(side):
                        line = (line << np.uint64(11)) + line + flat[np.uintp(corner + i * width + j)]
                    digest = (digest + line) * _MIXER
                slot = digest >> np.uint64(64 - table_bits)
                number = table[slot]
                while number >= 0:
                    difference = np.uint32(0)
                    for i in range(side):
                        for j in range(side):
                            value = flat[np.uintp(corner + i * width + j)]
                            difference |= value ^ contents[np.uintp(number), i * side + j]
                    if not difference:
                        break
                    slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
                    number = table[slot]
                if number < 0:
                    number = table[slot] = count
                    count += 1
                    for i in range(side):
                        for j in range(side):
                            contents[np.uintp(number), i * side + j] = flat[np.uintp(corner + i * width + j)]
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
        return _distinct(images, (0, 0), stride)
    return _distinct(images, (0, 0, 0), stride) if side == 3 else _distinct(images, (0, 0, 0, 0), stride)
