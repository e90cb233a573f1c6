"""Matrix products that skip the zeros of their left factor. After a ReLU, half or more of it is zeros.

Matrices are C-contiguous float32, and their rows are a multiple of `LANES` long.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sb3_nature.kernels import kernel
from sb3_nature.kernels.vectors import (
    add_scaled,
    load,
    lowest_bit,
    nonzero_bits,
    prefetch,
    store,
    transpose_8x8,
    width_of,
    zeros,
)

LANES = 16  # the floats in a cache line
TILE = 64  # a 64x64 tile stays in the first-level cache, and a row's nonzeros are the bits of one integer
#: A matrix, and the row and column at which a tile of it starts
Tile = tuple[np.ndarray, int, int]


class _Left(NamedTuple):
    """A tile of a left factor, and where its product goes."""

    matrix: np.ndarray
    rows: np.ndarray  #: up to `TILE` of them
    left: int  #: its first column
    bits: np.ndarray  #: the nonzeros in each of its rows
    wanted: int  #: the rows to multiply, as bits
    out_rows: np.ndarray
    overwrite: bool  #: or add


@kernel
def matrix(rows: int, columns: int) -> np.ndarray:
    """Return an empty matrix that starts a cache line. A load that straddles two lines costs double."""
    memory = np.empty(rows * columns + LANES, np.float32)
    skipped = -(np.int64(memory.ctypes.data) // 4) % LANES
    return memory[skipped : skipped + rows * columns].reshape(rows, columns)


@kernel
def every_row(n: int) -> np.ndarray:
    return np.arange(n).astype(np.uint32)


@kernel
def _row_bits(a: np.ndarray, rows: np.ndarray, left: int, bits: np.ndarray) -> int:
    """Note the nonzeros in each row of a tile, and return the columns that have any."""
    columns = 0
    for i, row in enumerate(rows):
        found = 0
        if left + TILE <= a.shape[1]:
            found = nonzero_bits(load(zeros(TILE), a, row, left))
        else:
            for k in range(0, a.shape[1] - left, LANES):
                found |= nonzero_bits(load(zeros(LANES), a, row, left + k)) << k
        bits[i] = found
        columns |= found
    return columns


@kernel
def _column_bits(a: np.ndarray, top: int, left: int, bits: np.ndarray) -> int:
    """Note the nonzeros in each column of the tile at `a[top, left]`, and return the columns that have any."""
    bits[:] = 0
    for k in range(min(TILE, len(a) - top)):
        for i in range(min(TILE, a.shape[1] - left)):
            bits[i] |= (1 << k) if a[np.uintp(top + k), np.uintp(left + i)] != 0 else 0
    columns = 0
    for i in range(TILE):
        columns |= (bits[i] != 0) << i
    return columns


@kernel
def _all(rows: np.ndarray) -> int:
    """Return a set, as bits, that holds every one of these rows."""
    return -1 if len(rows) == TILE else (1 << len(rows)) - 1


@kernel
def _multiply(zero: Any, a: _Left, b: Tile, out: np.ndarray, column: int, ahead: Tile, rows_ahead: int) -> None:
    """Add the product of two tiles to `out` from `column` on, for as many columns as `zero` has.

    :param ahead: the tile that is needed next. Its `rows_ahead`, as bits, are fetched meanwhile.
    """
    wanted, (right_factor, b_top, b_left) = a.wanted, b
    while wanted:
        i = np.uintp(lowest_bit(wanted))
        wanted &= wanted - 1
        row, out_row, remaining = a.rows[i], a.out_rows[i], a.bits[i]
        for _ in range(2):
            if rows_ahead:
                for line in range(0, TILE, LANES):
                    prefetch(ahead[0], ahead[1] + lowest_bit(rows_ahead), ahead[2] + line)
                rows_ahead &= rows_ahead - 1
        total, other = zero if a.overwrite else load(zero, out, out_row, column), zero
        while remaining:
            k = lowest_bit(remaining)
            remaining &= remaining - 1
            factor = a.matrix[row, np.uintp(a.left + k)]
            total = add_scaled(total, factor, load(zero, right_factor, b_top + k, b_left))
            if width_of(zero) < TILE:  # use two sums in turn, or each addition would wait for the one before
                total, other = other, total
        store(add_scaled(total, 1.0, other) if width_of(zero) < TILE else total, out, out_row, column)


@kernel
def _tile_times(a: _Left, b: np.ndarray, out: np.ndarray, ahead: np.ndarray, ahead_top: int, rows_ahead: int) -> None:
    """Multiply a tile by its rows of `b`, as many columns at a time as the registers hold."""
    column = np.int64(0)
    while column < out.shape[1]:
        remaining = out.shape[1] - column
        tile, next_tile, wanted = (
            (b, a.left, column),
            (ahead, ahead_top, column + TILE),
            rows_ahead * (remaining > TILE),
        )
        if remaining >= 64:
            _multiply(zeros(64), a, tile, out, column, next_tile, wanted)
            column += 64
        elif remaining >= 32:
            _multiply(zeros(32), a, tile, out, column, next_tile, wanted)
            column += 32
        else:
            _multiply(zeros(16), a, tile, out, column, next_tile, wanted)
            column += 16


@kernel
def rows_times(a: np.ndarray, rows: np.ndarray, b: np.ndarray, out: np.ndarray, add_to: np.ndarray) -> None:
    """Set the first rows of `out` to `a[rows] @ b`, or add that to `out[add_to]` if there is an `add_to`.

    `b` may have spare columns.
    """
    bits, out_rows = np.empty(TILE, np.int64), add_to if len(add_to) else every_row(len(rows))
    for left in range(0, a.shape[1], TILE):
        for top in range(0, len(rows), TILE):
            some, overwrite = rows[top : top + TILE], left == 0 and len(add_to) == 0
            used = _row_bits(a, some, left, bits)
            _tile_times(_Left(a, some, left, bits, _all(some), out_rows[top:], overwrite), b, out, b, left, used)


@kernel
def times(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Set `out = a @ b`."""
    rows = every_row(len(a))
    rows_times(a, rows, b, out, rows[:0])


@kernel
def transposed_times(a: np.ndarray, b: np.ndarray, out: np.ndarray, dirty: np.ndarray) -> None:
    """Set `out = a.T @ b`.

    :param dirty: as bits, the rows of `out` that are not known to be zeros. It is kept up to date.
    """
    bits = np.empty(TILE, np.int64)
    for left in range(0, a.shape[1], TILE):
        rows = every_row(len(out))[left : left + TILE]
        stale, dirty[left // TILE] = dirty[left // TILE] & _all(rows), 0
        for top in range(0, len(a), TILE):
            used = _column_bits(a, top, left, bits)
            dirty[left // TILE] |= used
            wanted = used if top else used | stale
            _tile_times(_Left(a.T, rows, top, bits, wanted, rows, top == 0), b, out, out, left, wanted)


@partial(kernel, fastmath={"reassoc", "contract"})
def dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def relu(values: np.ndarray) -> None:
    """Set negative values to 0, in place. `max(x, 0)` would become a masked store, ten times as slow on AMD."""
    for i in range(len(values)):
        values[i] = (values[i] + abs(values[i])) * np.float32(0.5)


@kernel
def has_row(rows: np.ndarray, row: int) -> bool:
    """Return whether a row is among `rows`, which are bits."""
    return rows[row // TILE] >> (row % TILE) & 1 != 0


@kernel
def norm(a: np.ndarray, dirty: np.ndarray, more: np.ndarray) -> float:
    """Return the norm of a matrix that `transposed_times` has set, together with a vector of more numbers."""
    total = np.float64(dot(more, more))
    for row in range(len(a)):
        if has_row(dirty, row):
            total += dot(a[row], a[row])
    return np.sqrt(total)


@kernel
def transpose(source: np.ndarray, top: int, left: int, out: np.ndarray) -> None:
    """Fill `out` with the transpose of what starts at `source[top, left]`, as far as `source` goes."""
    for i in range(0, out.shape[1], 8):
        for j in range(0, min(len(out), source.shape[1] - left), 8):
            transpose_8x8(source, top + i, left + j, out, j, i)


@kernel
def _row_times_transposed(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Set `out = a @ b.T` for one row `a`. The time goes into reading `b`, so it is read only where `a` is not 0."""
    zero, starts, count = zeros(LANES), np.empty(a.shape[1], np.intp), 0
    for start in range(0, a.shape[1], LANES):
        starts[count] = start
        count += nonzero_bits(load(zero, a, 0, start)) != 0
    sums = np.empty((len(b), LANES), np.float32)
    for row in range(0, len(b), 2):
        first = second = zero
        for start in starts[:count]:
            factors = load(zero, a, 0, start)
            first = add_scaled(first, factors, load(zero, b, row, start))
            second = add_scaled(second, factors, load(zero, b, row + 1, start))
            prefetch(b, row + 2, start)
            prefetch(b, row + 3, start)
        store(first, sums, row, 0)
        store(second, sums, row + 1, 0)
    for row in range(len(b)):
        total = np.float32(0)
        for lane in range(LANES):
            total += sums[row, lane]
        out[0, row] = total


@kernel
def times_transposed(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Set `out = a @ b.T`. `len(b)` is a multiple of `TILE`."""
    if len(a) == 1:  # one row would not repay the transposition
        _row_times_transposed(a, b, out)
        return
    tile, origin = matrix(np.int64(TILE), np.int64(TILE)), np.int64(0)
    bits = np.empty((-(-a.shape[1] // TILE), TILE), np.int64)
    for top in range(0, len(a), TILE):
        rows = every_row(len(a))[top : top + TILE]
        for left in range(0, a.shape[1], TILE):
            _row_bits(a, rows, left, bits[left // TILE])
        for column in range(0, len(b), TILE):
            for left in range(0, a.shape[1], TILE):
                transpose(b, column, left, tile)
                factor = _Left(a, rows, left, bits[left // TILE], _all(rows), rows, left == 0)
                _multiply(zeros(TILE), factor, (tile, origin, origin), out, column, (b, column, left + TILE), ~origin)
