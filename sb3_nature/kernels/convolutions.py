"""A conv stack that works once on each distinct patch, forward and backward.

A layer's input is a table with a row of channels per distinct patch of the layer below. Its output for a patch is
the sum, over the kernel's positions (taps), of one input row times that tap's (in, out) matrix. Each distinct pair
of row and tap is multiplied once. Backward, the gradients of all uses of a pair are summed first.
Taps that meet nearly the same rows can form a group, whose matrices lie side by side in one wider product.

The first table has a row per distinct cell of 4x4 pixels, so a first layer of stride 4 is one of stride 1 on cells.
It holds each pixel's oldest frame and the changes since, most of which are 0.
"""

from typing import NamedTuple

import numpy as np

from sb3_nature.kernels import kernel
from sb3_nature.kernels.patches import distinct_patches
from sb3_nature.kernels.products import (
    LANES,
    TILE,
    every_row,
    matrix,
    relu,
    rows_times,
    times,
    times_transposed,
    transpose,
    transposed_times,
)
from sb3_nature.kernels.vectors import add_scaled, load, store, zeros

FRAMES = 4  # so that a pixel is one uint32
CELL = 4


class Layer(NamedTuple):
    """A convolution. Its first four arrays share their memory with torch's tensors."""

    weight: np.ndarray  #: (out, in * taps)
    weight_grad: np.ndarray
    bias: np.ndarray  #: (1, out)
    bias_grad: np.ndarray
    taps: np.ndarray  #: (groups, taps of a group)
    matrices: np.ndarray  #: (groups, in, taps of a group * out), a copy of the weight
    order: np.ndarray  #: (groups, in * taps of a group), the column of `weight` that each `out` numbers come from
    basis: np.ndarray  #: (in, in): torch's input is a row of ours times this. It is empty where they are the same.
    basis_transposed: np.ndarray


class Dense(NamedTuple):
    """The dense layer. If its weight seldom changes, it is quicker as one more convolution."""

    weight: np.ndarray
    bias: np.ndarray  #: (1, out)
    matrices: np.ndarray  #: (places, in, out), from `copy_dense_weight`, or empty


@kernel
def _copy_rows(source: np.ndarray, rows: np.ndarray, out: np.ndarray, out_rows: np.ndarray) -> None:
    for i in range(len(rows)):
        for column in range(0, source.shape[1], LANES):
            store(load(zeros(LANES), source, rows[i], column), out, out_rows[i], column)


@kernel
def _take(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    out = matrix(len(rows), table.shape[1])
    _copy_rows(table, rows, out, every_row(len(rows)))
    return out


@kernel
def _transposed(source: np.ndarray) -> np.ndarray:
    out = matrix(source.shape[1], len(source))
    transpose(source, np.int64(0), np.int64(0), out)
    return out


@kernel
def _in_basis(basis: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if not len(basis):
        return rows
    out = matrix(*rows.shape)
    times(basis, rows, out)
    return out


@kernel
def copy_weights(layers: tuple[Layer, ...]) -> None:
    for layer in layers:
        columns, every = _transposed(layer.weight), every_row(len(layer.matrices[0]))
        for group, out in enumerate(layer.matrices):
            plain = _take(columns, layer.order[group]).reshape(out.shape)
            _copy_rows(_in_basis(layer.basis, plain), every, out, every)


@kernel
def copy_dense_weight(weight: np.ndarray, matrices: np.ndarray) -> None:
    """Lay out a dense layer as a convolution whose taps are the places of its input."""
    places, channels, _ = matrices.shape
    for first in range(0, len(weight), LANES):
        for channel in range(channels):
            for place in range(places):
                for unit in range(first, first + LANES):
                    matrices[place, channel, np.uintp(unit)] = weight[np.uintp(unit), channel * places + place]


@kernel
def _index(pixels: np.ndarray, windows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the table of cells, and for each layer the input rows of each of its patches, (patches, taps).

    The last of these is the dense layer's, whose patches are the images.

    :param pixels: (batch, height, width)
    :param windows: the side and stride of each convolution
    """
    numbers, cells = distinct_patches(pixels, np.int64(CELL), np.int64(CELL))
    table = matrix(len(cells), cells.shape[1] * FRAMES)
    frames, changes = cells.reshape(-1).view(np.uint8), table.reshape(-1)
    for i in range(cells.size):
        before = np.float32(0)
        for frame in range(FRAMES):
            value = np.float32(frames[np.uintp(i * FRAMES + frame)])
            changes[np.uintp(i * FRAMES + frame)], before = value - before, value
    contents = []
    for side, stride in windows:
        numbers, patches = distinct_patches(numbers, side, stride)
        contents.append(patches)
    contents.append(numbers.reshape(len(pixels), -1))
    return table, contents


@kernel
def _rows_under(contents: np.ndarray, taps: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct input rows under a group of taps, and (taps, patches), the place of each use.

    `place = distinct_row * len(taps) + tap` is the row of the products at which a patch finds that tap's share.
    """
    place_of_row = np.full(n_rows, -1, np.int32)
    rows, places, count = np.empty(n_rows + 1, np.uint32), np.empty((len(taps), len(contents)), np.uint32), 0
    for i, tap in enumerate(taps):
        for patch in range(len(contents)):
            row = rows[np.uintp(count)] = contents[patch, tap]
            new = place_of_row[row] < 0
            # This is `if new: place_of_row[row] = count`, without a branch that would often be mispredicted.
            place = place_of_row[row] = place_of_row[row] + new * (count + 1)
            places[i, patch] = place * len(taps) + i
            count += new
    return rows[:count], places


@kernel
def _add_row(source: np.ndarray, row: int, out: np.ndarray, out_row: int) -> None:
    for column in range(0, out.shape[1], LANES):
        before = load(zeros(LANES), out, out_row, column)
        store(add_scaled(before, 1.0, load(before, source, row, column)), out, out_row, column)


@kernel
def _zeros(rows: int, columns: int) -> np.ndarray:
    out = matrix(rows, columns)
    out.reshape(-1)[:] = 0
    return out


@kernel
def _convolve(
    inputs: np.ndarray, contents: np.ndarray, taps: np.ndarray, matrices: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """Return a layer's output, before its ReLU, for each patch of `contents`."""
    out = _take(bias, np.zeros(len(contents), np.uint32))
    products = matrix(min(len(contents) * taps.shape[1], len(inputs)), taps.shape[1] * out.shape[1])
    pairs = products.reshape(-1, out.shape[1])
    for group in range(len(taps)):
        rows, places = _rows_under(contents, taps[group], len(inputs))
        rows_times(inputs, rows, matrices[group], products, rows[:0])
        for tap in range(len(places)):
            for patch in range(len(out)):
                _add_row(pairs, np.intp(places[tap, patch]), out, patch)
    return out


@kernel
def _flatten(table: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return (batch, channels * places), as torch's `Flatten` orders it, from `numbers` of (batch, places)."""
    batch, places = numbers.shape
    flat = matrix(batch, table.shape[1] * places)
    for image in range(batch):
        for place in range(places):
            for channel in range(table.shape[1]):
                flat[image, np.uintp(channel * places + place)] = table[numbers[image, place], channel]
    return flat


@kernel
def _all_tables(
    pixels: np.ndarray, windows: np.ndarray, layers: tuple[Layer, ...]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    cells, contents = _index(pixels, windows)
    tables = [cells]
    for i, layer in enumerate(layers):
        tables.append(_convolve(tables[-1], contents[i], layer.taps, layer.matrices, layer.bias))
        relu(tables[-1].reshape(-1))
    return tables, contents


@kernel
def features(
    pixels: np.ndarray, windows: np.ndarray, layers: tuple[Layer, ...]
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """Return the last convolution's flattened output, and for `features_backward` the tables and the contents."""
    tables, contents = _all_tables(pixels, windows, layers)
    return _flatten(tables[-1], contents[-1]), tables, contents


@kernel
def forward(
    pixels: np.ndarray, windows: np.ndarray, layers: tuple[Layer, ...], dense: Dense
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Return the dense layer's output, and for `backward` the tables, the contents and the dense layer's input.

    It is one call, since each return to Python may have to wait for the GIL.
    """
    tables, contents = _all_tables(pixels, windows, layers)
    if len(dense.matrices):
        taps = every_row(len(dense.matrices)).reshape(-1, 1)
        return _convolve(tables[-1], contents[-1], taps, dense.matrices, dense.bias), tables, contents, tables[0][:0]
    flat, out = _flatten(tables[-1], contents[-1]), matrix(len(pixels), len(dense.weight))
    times_transposed(flat, dense.weight, out)
    for image in range(len(out)):
        _add_row(dense.bias, np.intp(0), out, image)
    return out, tables, contents, flat


@kernel
def _convolve_backward(
    inputs: np.ndarray, contents: np.ndarray, layer: Layer, out: np.ndarray, grad: np.ndarray, input_grad: np.ndarray
) -> None:
    """Fill the layer's gradients, and add to `input_grad` unless it is empty."""
    layer.bias_grad[:] = 0
    for patch in range(len(out)):
        for channel in range(out.shape[1]):
            grad[patch, channel] = grad[patch, channel] if out[patch, channel] > 0 else np.float32(0)
        _add_row(grad, patch, layer.bias_grad, np.intp(0))
    (n_in, width), n_out = layer.matrices.shape[1:], out.shape[1]
    matrix_grad, columns_grad = matrix(n_in, width), matrix(layer.weight.shape[1], n_out)
    dirty = np.full(-(-n_in // TILE), -1, np.int64)
    for group, order in enumerate(layer.order):
        rows, places = _rows_under(contents, layer.taps[group], len(inputs))
        summed = _zeros(len(rows), width)
        pairs = summed.reshape(-1, n_out)
        for tap in range(len(places)):
            for patch in range(len(out)):
                _add_row(grad, patch, pairs, np.intp(places[tap, patch]))
        transposed_times(_take(inputs, rows), summed, matrix_grad, dirty)
        plain_grad = _in_basis(layer.basis_transposed, matrix_grad).reshape(-1, n_out)
        _copy_rows(plain_grad, every_row(len(order)), columns_grad, order)
        if len(input_grad):
            rows_times(summed, every_row(len(rows)), _transposed(layer.matrices[group]), input_grad, rows)
    transpose(columns_grad, np.int64(0), np.int64(0), layer.weight_grad)


@kernel
def backward(
    dense_grad: np.ndarray,
    dense_weight: np.ndarray,
    tables: tuple[np.ndarray, ...],
    contents: tuple[np.ndarray, ...],
    layers: tuple[Layer, ...],
) -> None:
    """Fill the layers' gradients from that of the dense layer's output. It is one call, so it waits for no GIL."""
    flat = matrix(len(dense_grad), dense_weight.shape[1])
    times(dense_grad, dense_weight, flat)
    features_backward(flat, tables, contents, layers)


@kernel
def features_backward(
    flat: np.ndarray, tables: tuple[np.ndarray, ...], contents: tuple[np.ndarray, ...], layers: tuple[Layer, ...]
) -> None:
    """Fill the layers' gradients from that of the flattened output."""
    numbers, grad = contents[-1], _zeros(*tables[-1].shape)
    batch, places = numbers.shape
    for image in range(batch):
        for place in range(places):
            for channel in range(grad.shape[1]):
                grad[numbers[image, place], channel] += flat[image, np.uintp(channel * places + place)]
    for i in range(len(layers) - 1, -1, -1):
        input_grad = _zeros(len(tables[i]) if i else 0, tables[i].shape[1])
        _convolve_backward(tables[i], contents[i], layers[i], tables[i + 1], grad, input_grad)
        grad = input_grad
