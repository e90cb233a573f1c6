"""Per-pixel work on the emulator's screen. Most of it repeats, so it is looked at 8 pixels at a time."""

import numpy as np

from sb3_nature.kernels import kernel

FRACTION_BITS = 22  # of the resize's fixed-point weights, as in Pillow


@kernel
def to_grey(rgb: np.ndarray) -> np.ndarray:
    """Return the ITU-R 601 luma of a contiguous (height, width, 3) image, rounded as in Pillow."""
    grey = np.empty(rgb.shape[:2], np.uint8)
    source, out = rgb.reshape(-1), grey.reshape(-1)
    for i in range(len(out)):
        red, green, blue = source[np.uintp(3 * i)], source[np.uintp(3 * i + 1)], source[np.uintp(3 * i + 2)]
        out[i] = np.uint32(19595 * red + 38470 * green + 7471 * blue + 2**15) >> 16
    return grey


@kernel
def all_known(indices: np.ndarray, known: np.ndarray) -> bool:
    """Return `known[indices].all()`."""
    found, flat = True, indices.reshape(-1)
    words = flat.view(np.uint64)
    for word in range(len(words)):
        if word == 0 or words[word] != words[np.uintp(word - 1)]:
            for i in range(8):
                found &= known[flat[np.uintp(8 * word + i)]]
    return found


@kernel
def look_up_pairs(first: np.ndarray, second: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return `table[first, second]`."""
    out = np.empty_like(first)
    a, b, flat = first.reshape(-1), second.reshape(-1), out.reshape(-1)
    a_words, b_words, words = a.view(np.uint64), b.view(np.uint64), flat.view(np.uint64)
    last = np.uintp(0)  # the word that was looked up last
    for word in range(len(words)):
        if word and a_words[word] == a_words[last] and b_words[word] == b_words[last]:
            words[word] = words[last]
            continue
        last = np.uintp(word)
        for i in range(8):
            pixel = np.uintp(8 * word + i)
            flat[pixel] = table[a[pixel], b[pixel]]
    return out


@kernel
def _repeats_above(image: np.ndarray, row: int) -> bool:
    difference = np.uint8(0)
    for column in range(image.shape[1]):
        difference = np.uint8(difference | (image[np.uintp(row), column] ^ image[np.uintp(row - 1), column]))
    return not difference


@kernel
def resize(grey: np.ndarray, lefts: np.ndarray, across: np.ndarray, tops: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Filter across, round to bytes, and filter down.

    :param lefts: for each column of the result, the first column that it is made of
    :param across: (columns of the result, window), the weights of that column and the next ones
    :param tops: as `lefts`, for rows
    :param down: as `across`, for rows
    """
    half = 1 << (FRACTION_BITS - 1)
    fresh, place = np.empty(len(grey), np.intp), np.empty(len(grey), np.uintp)  # the rows that differ from the last
    count = 0
    for row in range(tops[0], tops[-1] + down.shape[1]):
        if count == 0 or not _repeats_above(grey, row):
            fresh[count] = row
            count += 1
        place[row] = count - 1
    narrow = np.empty((count, len(lefts)), np.uint8)
    for index in range(count):
        line = grey[fresh[index]]
        for column in range(len(lefts)):
            total = half
            for i in range(across.shape[1]):
                total += line[np.uintp(lefts[column] + i)] * across[column, i]
            narrow[index, column] = total >> FRACTION_BITS
    out, totals = np.empty((len(tops), len(lefts), 1), np.uint8), np.empty(len(lefts), np.int32)
    for row in range(len(tops)):
        totals[:] = half
        for i in range(down.shape[1]):
            weight, line = down[row, i], narrow[place[tops[row] + i]]
            for column in range(len(totals)):
                totals[column] += line[column] * weight
        for column in range(len(totals)):
            out[row, column, 0] = totals[column] >> FRACTION_BITS
    return out
