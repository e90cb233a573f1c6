"""A conv stack's passes on a CPU, less the arithmetic that equal patches and ReLUs make needless.

On Seaquest that leaves about an eighth of it. The results are torch's within rounding, on any image.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from sb3_nature.kernels import convolutions, heads, patches, products
from sb3_nature.kernels.convolutions import CELL, FRAMES
from sb3_nature.kernels.products import LANES, TILE
from sb3_nature.machine import keep_freed_memory
from sb3_nature.networks import DuelingHead
from sb3_nature.optimizers import SparseGradient
from sb3_nature.updates.passes import ConvStackPasses, Passes, Task, WrittenOutPasses, is_conv_stack


class _Indexed(NamedTuple):
    """A batch as `convolutions.index` gives it."""

    cells: np.ndarray
    contents: tuple[np.ndarray, ...]


class _Tape(NamedTuple):
    tables: tuple[np.ndarray, ...]
    contents: tuple[np.ndarray, ...]
    flat: np.ndarray
    head_inputs: tuple[np.ndarray, ...]
    q: th.Tensor


def _blocks(network: QNetwork) -> list[tuple[Any, Any]]:
    """Return the layer norm, or None, and the dense layer of each `heads.Block`. Any other head gives no block."""
    extractor: Any = network.features_extractor
    layers, blocks = [*extractor.linear[1:], *network.q_net], []
    while layers:
        norm = layers.pop(0) if type(layers[0]) is nn.LayerNorm else None
        kinds = [type(layer) for layer in layers]
        if kinds[:2] != [nn.ReLU, nn.Linear] and kinds != [nn.ReLU, DuelingHead]:
            return []
        _, dense, *layers = layers
        if any(layer.bias is None for layer in (norm, dense) if layer):
            return []
        blocks.append((norm, dense))
    return blocks


class SparsePasses(WrittenOutPasses):
    """See `kernels.convolutions` for the method.

    :param standing: the weights seldom change and need no gradient, so the dense one is worth a copy too
    """

    @staticmethod
    def supports(network: QNetwork) -> bool:
        """Return whether a conv stack has sizes that the kernels take, as both papers' have."""
        extractor: Any = network.features_extractor
        first, *others = layers = list(extractor.cnn[:-1:2])
        return (
            (network.observation_space.dtype, first.in_channels) == (np.uint8, FRAMES)
            and first.stride == (CELL, CELL)
            and all(
                side in patches.SIDES for side in (first.kernel_size[0] / CELL, *(c.kernel_size[0] for c in others))
            )
            and all(len({*c.kernel_size}) == len({*c.stride}) == 1 and c.out_channels % LANES == 0 for c in layers)
            and extractor.linear[0].out_features % TILE == 0
            and bool(_blocks(network))
            and all(
                w.is_cpu and w.dtype == th.float32 and w.is_contiguous() and w.requires_grad
                for w in network.parameters()
            )
        )

    def __init__(self, network: QNetwork, standing: bool = False) -> None:
        self._standing = standing
        self._shape = network.observation_space.shape or ()
        super().__init__(network, th.float32)
        self._compile()
        keep_freed_memory()

    def _attach(self) -> None:
        first, *others, self._dense = self._layers
        self._windows = np.array(
            [(first.kernel_size[0] // CELL, 1), *((c.kernel_size[0], c.stride[0]) for c in others)], np.int64
        )
        small = [weight for weight in self.weights if weight is not self._dense.weight]
        self._small_gradients = th.empty(sum(map(th.numel, small)))  # side by side, for their norm
        parts = self._small_gradients.split([*map(th.numel, small)])
        self._gradients = {weight: part.view_as(weight).data for weight, part in zip(small, parts, strict=True)}
        frames = th.ones(FRAMES, FRAMES).triu()  # from the changes between them
        frames = self._input_scale * (frames if self._mixing is None else frames @ self._mixing.T)
        self._convolutions = (
            self._lay_out(first, CELL, th.block_diag(*[frames] * CELL**2)),
            *(self._lay_out(layer, 1, th.empty(0, 0)) for layer in others),
        )
        self._attach_head()
        self._dense_weight = self._dense.weight.detach().numpy()
        self._dense_bias = self._dense.bias.detach().numpy()[None]
        (units, size), channels = self._dense_weight.shape, self._layers[-2].out_channels
        if self._standing:  # with a spare cache line a row, or all rows would compete for the same lines of the cache
            self._dense_matrices = products.matrix(size, units + LANES).reshape(-1, channels, units + LANES)
            self._dense_taps = products.every_row(size // channels).reshape(-1, 1)
        else:
            self._gradients[self._dense.weight] = th.from_numpy(products.matrix(units, size))
        self._dirty_rows = np.full(units // TILE, -1, np.int64)  # of the dense weight's gradient
        self._gradient_version = -1

    def _shared(self, *weights: Any) -> list[np.ndarray]:
        """Return each weight and its gradient."""
        return [each.detach().numpy() for weight in weights for each in (weight, self._gradients[weight])]

    def _attach_head(self) -> None:
        blocks = []
        for norm, dense in _blocks(self.network):
            norm_arrays = self._shared(norm.weight, norm.bias) if norm else [np.empty(0, np.float32)] * 4
            blocks.append(heads.Block(norm.eps if norm else 0.0, *norm_arrays, *self._shared(dense.weight, dense.bias)))
        self._blocks, outputs = tuple(blocks), th.eye(dense.out_features)
        self._head_mixing = (dense.combine(outputs) if type(dense) is DuelingHead else outputs).T.contiguous().numpy()

    def _lay_out(self, layer: nn.Conv2d, cell: int, basis: th.Tensor) -> convolutions.Layer:
        n_out, n_in, size, _ = layer.weight.shape
        side, stride = size // cell, layer.stride[0] // cell
        taps = np.arange(side**2, dtype=np.uint32).reshape(-1, 1)
        if n_out < TILE and side == 2 * stride:  # a narrow product wastes more than a group's few needless pairs
            taps = taps.reshape(2, stride, 2, stride).transpose(1, 3, 0, 2).reshape(-1, 4).copy()
        columns = np.arange(n_in * size**2, dtype=np.uint32).reshape(n_in, side, cell, side, cell)
        order = columns.transpose(1, 3, 2, 4, 0).reshape(side**2, -1)[taps].transpose(0, 2, 1)
        weight, weight_grad, bias, bias_grad = self._shared(layer.weight, layer.bias)
        return convolutions.Layer(
            weight=weight.reshape(n_out, -1),
            weight_grad=weight_grad.reshape(n_out, -1),
            bias=bias[None],
            bias_grad=bias_grad[None],
            taps=taps,
            matrices=products.matrix(columns.size, n_out).reshape(*order.shape[:2], -1),
            order=order.reshape(len(taps), -1).copy(),
            basis=basis.numpy(),
            basis_transposed=basis.T.contiguous().numpy(),
        )

    def _copy_weights(self) -> None:
        convolutions.copy_weights(self._convolutions)
        if self._standing:
            convolutions.copy_dense_weight(self._dense_weight, self._dense_matrices)

    def _compile(self) -> None:
        """Run the kernels once, so that they are compiled before the first step, and before a process forks."""
        _, tape = self.forward(th.zeros(2, *self._shape, dtype=th.uint8))
        for task in self._tasks(tape, th.zeros_like(tape.q)) if tape else ():
            task()

    def prepare(self, obs: Any) -> Any:
        if isinstance(obs, _Indexed) or obs.dtype != th.uint8 or obs.shape[1:] != self._shape:
            return obs  # torch takes what `VecNormalize` makes, and refuses a wrong size. The kernels check nothing.
        pixels = np.ascontiguousarray(obs.numpy().transpose(0, 2, 3, 1)).view(np.uint32)[..., 0]
        cells, contents = convolutions.index(pixels, self._windows)
        return _Indexed(cells, tuple(contents))

    def forward(self, obs: Any) -> tuple[th.Tensor, Any]:
        if not isinstance(obs := self.prepare(obs), _Indexed):
            return super().forward(obs)
        tables, places = tuple(convolutions.forward(*obs, self._convolutions)), obs.contents[-1]
        if self._standing:
            dense = convolutions.convolve(tables[-1], places, self._dense_taps, self._dense_matrices, self._dense_bias)
        else:
            flat = convolutions.flatten(tables[-1], places)
            dense = np.empty((len(flat), len(self._dense_weight)), np.float32)
            products.times_transposed(flat, self._dense_weight, dense)
            dense += self._dense_bias
        *head_inputs, values = heads.forward(dense, self._blocks, self._head_mixing)
        q = th.from_numpy(values)
        if self._standing:
            return q, None
        return q.requires_grad_(th.is_grad_enabled()), _Tape(tables, obs.contents, flat, tuple(head_inputs), q)

    def start_backward(self, q: th.Tensor, gradient: th.Tensor) -> None:
        if q.is_leaf:  # the kernels made it, and autograd has no part
            q.grad = gradient
        else:
            super().start_backward(q, gradient)

    def backward(self, tape: Any) -> Iterator[Task]:
        self.sparse_gradient = tape and SparseGradient(self._dense.weight, self._dirty_rows)
        if tape is None:
            return super().backward(tape)
        for weight, gradient in self._gradients.items():
            weight.grad = gradient
        return iter(self._tasks(tape, tape.q.grad))

    def _tasks(self, tape: _Tape, q_grad: th.Tensor) -> list[Task]:
        grad = heads.backward(np.ascontiguousarray(q_grad.numpy()), tape.head_inputs, self._blocks, self._head_mixing)
        return [
            partial(convolutions.backward, grad, self._dense_weight, tape.tables, tape.contents, self._convolutions),
            partial(self._dense_gradient, grad, tape.flat),
        ]

    def _dense_gradient(self, grad: np.ndarray, inputs: np.ndarray) -> None:
        out = self._gradients[self._dense.weight]
        if out._version != self._gradient_version:  # the clip or an optimiser has written to it
            self._dirty_rows[:], self._gradient_version = -1, out._version
        products.transposed_times(grad, inputs, out.numpy(), self._dirty_rows)
        grad.sum(axis=0, out=self._gradients[self._dense.bias].numpy())

    def gradient_norm(self) -> Any:
        if self.sparse_gradient is None:
            return super().gradient_norm()
        dense = self._gradients[self._dense.weight].numpy()
        return products.norm(dense, self._dirty_rows, self._small_gradients.numpy())


def make_passes(network: QNetwork, precision: str = "fp32", standing: bool = False) -> Passes:
    """Return the quickest passes that can run this network.

    :param standing: its weights seldom change, and need no gradient
    """
    dtype = th.bfloat16 if precision == "bf16" else th.float32
    if not is_conv_stack(network):
        return Passes(network, dtype)
    if precision == "fp32" and SparsePasses.supports(network):
        return SparsePasses(network, standing)
    return ConvStackPasses(network, dtype)
