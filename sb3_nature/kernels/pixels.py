"""Per-pixel work on the emulator's screen."""

import numpy as np

from sb3_nature.kernels import kernel

FRACTION_BITS = 22  # of the resize's fixed-point weights, as in Pillow


@kernel
def _repeats_above(image: np.ndarray, row: int) -> bool:
    difference = np.uint8(row == 0)
    for column in range(image.shape[1] if row else 0):
        difference |= image[row, column] ^ image[np.uintp(row - 1), column]
    return not difference


@kernel
def all_known(indices: np.ndarray, known: np.ndarray) -> bool:
    """Return `known[indices].all()`."""
    found = True
    for row in range(len(indices)):
        if not _repeats_above(indices, row):
            for column in range(indices.shape[1]):
                found &= known[indices[row, column]]
    return found


@kernel
def look_up_pairs(first: np.ndarray, second: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return `table[first, second]`."""
    out = np.empty_like(first)
    for row in range(len(out)):
        if _repeats_above(first, row) and _repeats_above(second, row):
            for column in range(out.shape[1]):
                out[row, column] = out[np.uintp(row - 1), column]
        else:
            for column in range(out.shape[1]):
                out[row, column] = table[first[row, column], second[row, column]]
    return out


@kernel
def resize(grey: np.ndarray, lefts: np.ndarray, across: np.ndarray, tops: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Filter across, round to bytes, and filter down.

    :param lefts: for each column of the result, the first column that it is made of
    :param across: (columns of the result, window), the weights of that column and the next ones
    :param tops: as `lefts`, for rows
    :param down: as `across`, for rows
    """
    half = 1 << (FRACTION_BITS - 1)
    narrow = np.empty((len(grey), len(lefts)), np.uint8)
    for row in range(tops[0], tops[-1] + down.shape[1]):
        if row > tops[0] and _repeats_above(grey, row):
            for column in range(len(lefts)):
                narrow[row, column] = narrow[row - 1, column]
            continue
        for column in range(len(lefts)):
            total = half
            for i in range(across.shape[1]):
                total += grey[row, np.uintp(lefts[column] + i)] * across[column, i]
            narrow[row, column] = total >> FRACTION_BITS
    out, totals = np.empty((len(tops), len(lefts), 1), np.uint8), np.empty(len(lefts), np.int32)
    for row in range(len(tops)):
        totals[:] = half
        for i in range(down.shape[1]):
            weight, line = down[row, i], narrow[tops[row] + i]
            for column in range(len(totals)):
                totals[column] += line[column] * weight
        for column in range(len(totals)):
            out[row, column, 0] = totals[column] >> FRACTION_BITS
    return out
