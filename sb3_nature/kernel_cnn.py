"""An extractor's convolutions on the kernels, as one step of torch's autograd. So any algorithm can use them."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import torch as th
from torch.autograd import forward_ad
from torch.nn import functional as F

from sb3_nature import inspection
from sb3_nature.kernels import convolutions, products, stacks
from sb3_nature.kernels.convolutions import CELL, FRAMES
from sb3_nature.kernels.products import TILE
from sb3_nature.system.arrays import view_of
from sb3_nature.system.machine import keep_freed_memory

_LEAST_BATCH = 16  # fewer images share too few patches to gain
_IMAGES_A_PART = 64  # for fewer, one more thread gains nothing
_MOST_THREADS_A_PART = 2  # on more, torch may be as quick as the kernels are on one


@cache
def _taps_and_order(n_out: int, n_in: int, size: int, stride: int, cell: int) -> tuple[np.ndarray, np.ndarray]:
    """:param cell: the side of the squares of the input that count as one row: 4 pixels in the first layer, then 1"""
    side, stride = size // cell, stride // cell
    taps = np.arange(side**2, dtype=np.uint32).reshape(-1, 1)
    if n_out < TILE and side == 2 * stride:
        # Taps one stride apart meet nearly the same rows. With few filters, one wide product for all four is
        # quicker than four narrow ones, although a few of its results are never used.
        taps = taps.reshape(2, stride, 2, stride).transpose(1, 3, 0, 2).reshape(-1, 4).copy()
    columns = np.arange(n_in * size**2, dtype=np.uint32).reshape(n_in, side, cell, side, cell)
    return taps, columns.transpose(1, 3, 2, 4, 0).reshape(side**2, -1)[taps].transpose(0, 2, 1).copy()


def lay_out(
    layers: Sequence[Any], gradients: Mapping[th.Tensor, th.Tensor], scale: float, mixing: th.Tensor | None
) -> tuple[np.ndarray, tuple[convolutions.Layer, ...]]:
    """Return the windows of these convolutions, and themselves in the kernels' form. `copy_weights` must follow.

    :param scale: what the bytes of an image are multiplied by
    :param mixing: what its frames are then multiplied by
    """
    # The kernels hold a pixel as its oldest frame and the changes since. Their running sums are the frames.
    frames = th.ones(FRAMES, FRAMES).triu()
    frames = scale * (frames if mixing is None else frames @ mixing.T)
    basis, cell, windows, found = th.block_diag(*[frames] * CELL**2).numpy(), CELL, [], []
    for layer in layers:
        (n_out, n_in, size, _), stride = layer.weight.shape, layer.stride[0]
        taps, order = _taps_and_order(n_out, n_in, size, stride, cell)
        windows.append((size // cell, stride // cell))
        found.append(
            convolutions.Layer(
                weight=view_of(layer.weight).reshape(n_out, -1),
                weight_grad=view_of(gradients[layer.weight]).reshape(n_out, -1),
                bias=view_of(layer.bias)[None],
                bias_grad=view_of(gradients[layer.bias])[None],
                taps=taps,
                matrices=products.matrix(n_in * size**2, n_out).reshape(*order.shape[:2], -1),
                order=order.reshape(len(taps), -1),
                basis=basis,
                basis_transposed=basis.T.copy(),
            )
        )
        basis, cell = np.empty((0, 0), np.float32), 1
    return np.array(windows, np.int64), tuple(found)


def _side_by_side(function: Callable[..., Any], *parts: Sequence[Any]) -> list[Any]:
    first, *others = zip(*parts, strict=True)
    with ThreadPoolExecutor(len(others) or 1) as pool:  # a lasting one would not survive a fork
        begun = [pool.submit(function, *each) for each in others]
        return [function(*first), *(each.result() for each in begun)]


class _NoBytes(Exception):
    """The images are not bytes divided by 255."""


def _forward(windows: np.ndarray, layers: tuple[convolutions.Layer, ...], images: np.ndarray) -> Any:
    words, exact = stacks.from_floats(images)
    if not exact:
        raise _NoBytes
    return convolutions.features(words, windows, layers)


def _backward(layers: tuple[convolutions.Layer, ...], gradient: np.ndarray, tape: Any) -> list[np.ndarray]:
    own = tuple(e._replace(weight_grad=np.empty_like(e.weight), bias_grad=np.empty_like(e.bias)) for e in layers)
    convolutions.features_backward(gradient, *map(tuple, tape), own)
    return [each for layer in own for each in (layer.weight_grad, layer.bias_grad)]


class _Convolutions(th.autograd.Function):
    """Keeps nothing between two calls, so it cannot miss a change to the weights. Each thread takes some images."""

    @staticmethod
    def forward(ctx: Any, images: th.Tensor, layers: Any, mixing: Any, parts: int, *weights: th.Tensor) -> th.Tensor:
        # `_backward` brings the room for the gradients.
        windows, ctx.layers = lay_out(layers, {each: each for each in weights}, 1 / 255, mixing)
        convolutions.copy_weights(ctx.layers)
        shares = np.array_split(images.contiguous().numpy(), parts)
        results = _side_by_side(partial(_forward, windows, ctx.layers), shares)
        ctx.tapes, ctx.strides = [tape for _, *tape in results], [layer.stride for layer in layers]
        ctx.save_for_backward(images, mixing, *weights)
        return th.from_numpy(np.concatenate([flat for flat, *_ in results]))

    @staticmethod
    def backward(ctx: Any, gradient: th.Tensor) -> tuple[Any, ...]:  # type: ignore[override]
        images, mixing, *weights = ctx.saved_tensors
        if th.is_grad_enabled() or _torch_must_see(gradient):  # a gradient of this gradient, or many at once
            return None, None, None, None, *_plain_backward(images, mixing, weights, ctx.strides, gradient)
        shares = np.array_split(gradient.contiguous().numpy(), len(ctx.tapes))
        sums = map(sum, zip(*_side_by_side(partial(_backward, ctx.layers), shares, ctx.tapes), strict=True))
        return None, None, None, None, *(th.from_numpy(s).view_as(w) for s, w in zip(sums, weights, strict=True))


def _plain_backward(x: th.Tensor, mixing: Any, weights: list[th.Tensor], strides: Any, gradient: th.Tensor) -> Any:
    differentiable = th.is_grad_enabled()
    with th.enable_grad():
        x = x if mixing is None else th.einsum("mf,bfhw->bmhw", mixing, x)
        for weight, bias, stride in zip(weights[::2], weights[1::2], strides, strict=True):
            x = F.conv2d(x, weight, bias, stride).relu()
        wanted = [weight for weight in weights if weight.requires_grad]
        found = iter(th.autograd.grad(x.flatten(1), wanted, gradient, create_graph=differentiable))
    return [next(found) if weight.requires_grad else None for weight in weights]


def _torch_must_see(tensor: th.Tensor) -> bool:
    """Return whether something records or changes torch's operations, as `vmap` or a counter of FLOPs does."""
    return (
        type(tensor) is not th.Tensor
        or th._C._functorch.is_legacy_batchedtensor(tensor)
        or th._C._are_functorch_transforms_active()
        or th._C._len_torch_dispatch_stack() > 0
        or forward_ad._current_level >= 0
        or th.is_autocast_enabled("cpu")
    )


def convolve(cnn: Any, mixing: th.Tensor | None, images: th.Tensor) -> th.Tensor | None:
    """Return `cnn`'s output for these images and their mixed frames, or None if that is better left to torch."""
    if _torch_must_see(images) or not images.is_cpu or images.dtype != th.float32 or images.requires_grad:
        return None
    if images.ndim != 4 or images.shape[1] != FRAMES or len(images) < _LEAST_BATCH:
        return None
    threads = th.get_num_threads()
    parts = min(threads, max(len(images) // _IMAGES_A_PART, 1))
    if threads > _MOST_THREADS_A_PART * parts or inspection.no_convolutions(cnn, trained=False):
        return None
    layers: list[Any] = list(cnn)[:-1:2]
    weights = [weight for layer in layers for weight in (layer.weight, layer.bias)]
    plain = all(each.is_cpu for each in weights) and (mixing is None or not mixing.requires_grad)
    if not plain or inspection.unfit_convolutions(layers, images.shape[2:]):
        return None
    keep_freed_memory()
    try:
        return _Convolutions.apply(images, layers, mixing, parts, *weights)
    except _NoBytes:
        return None
