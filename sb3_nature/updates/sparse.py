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

from sb3_nature.kernels import convolutions, patches, products
from sb3_nature.kernels.convolutions import CELL, FRAMES
from sb3_nature.kernels.products import LANES, TILE
from sb3_nature.machine import keep_freed_memory
from sb3_nature.updates.passes import ConvStackPasses, Passes, Task, WrittenOutPasses, is_conv_stack


class _Indexed(NamedTuple):
    """A batch as `convolutions.index` gives it."""

    cells: np.ndarray
    contents: tuple[np.ndarray, ...]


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
            and all(w.is_cpu and w.dtype == th.float32 and w.is_contiguous() for w in extractor.parameters())
        )

    def __init__(self, network: QNetwork, standing: bool = False) -> None:
        self._standing = standing
        self._shape = network.observation_space.shape or ()
        super().__init__(network, th.float32)
        self._compile()
        keep_freed_memory()

    def _attach(self) -> None:
        first, *others, self._dense = self._layers
        windows = [(first.kernel_size[0] // CELL, 1), *((c.kernel_size[0], c.stride[0]) for c in others)]
        self._windows = np.array(windows, np.int64)
        frames = th.ones(FRAMES, FRAMES).triu()  # from the changes between them
        frames = self._input_scale * (frames if self._mixing is None else frames @ self._mixing.T)
        self._convolutions = (
            self._lay_out(first, CELL, th.block_diag(*[frames] * CELL**2)),
            *(self._lay_out(layer, 1, th.eye(layer.in_channels)) for layer in others),
        )
        self._dense_weight = self._dense.weight.detach().numpy()
        self._dense_bias = self._dense.bias.detach().numpy()[None]
        self._dense_taps = None
        if self._standing:  # with a spare cache line a row, or all rows would compete for the same lines of the cache
            units, size = self._dense_weight.shape
            channels = self._layers[-2].out_channels
            self._dense_taps = products.matrix(size, units + LANES).reshape(-1, channels, units + LANES)
        else:
            self._gradients |= {each: th.empty_like(each) for each in self._dense.parameters()}
        self._dirty_rows = np.full(len(self._dense_weight) // TILE, -1, np.int64)  # of the dense weight's gradient
        self._gradient_version = -1

    def _compile(self) -> None:
        """Run the kernels once, so that they are compiled before the first step, and before a process forks."""
        with th.no_grad():
            _, tape = self.forward(th.zeros(2, *self._shape, dtype=th.uint8))
        if tape is not None:
            tables, contents, flat, dense = tape
            for task in self._tasks(tables, contents, flat, np.zeros_like(dense)):
                task()

    def _lay_out(self, layer: nn.Conv2d, cell: int, basis: th.Tensor) -> convolutions.Layer:
        n_out, n_in, size, _ = layer.weight.shape
        side = size // cell
        order = np.arange(layer.weight.numel(), dtype=np.uint32).reshape(n_out, n_in, side, cell, side, cell)
        weight, bias = layer.parameters()
        self._gradients |= {each: th.empty_like(each) for each in (weight, bias)}
        return convolutions.Layer(
            weight=weight.detach().numpy().reshape(-1),
            weight_grad=self._gradients[weight].numpy().reshape(-1),
            bias=bias.detach().numpy()[None],
            bias_grad=self._gradients[bias].numpy()[None],
            taps=products.matrix(weight.numel() // n_out, n_out).reshape(side**2, -1, n_out),
            order=np.ascontiguousarray(order.transpose(2, 4, 3, 5, 1, 0)).reshape(side**2, -1),
            basis=basis.numpy(),
            basis_transposed=basis.T.contiguous().numpy(),
        )

    def _copy_weights(self) -> None:
        convolutions.copy_weights(self._convolutions)
        if self._dense_taps is not None:
            convolutions.copy_dense_weight(self._dense_weight, self._dense_taps)

    def prepare(self, obs: Any) -> Any:
        if isinstance(obs, _Indexed) or obs.dtype != th.uint8 or obs.shape[1:] != self._shape:
            return obs  # torch takes what `VecNormalize` makes, and refuses a wrong size. The kernels check nothing.
        pixels = np.ascontiguousarray(obs.numpy().transpose(0, 2, 3, 1)).view(np.uint32)[..., 0]
        cells, contents = convolutions.index(pixels, self._windows)
        return _Indexed(cells, tuple(contents))

    def forward(self, obs: Any) -> tuple[th.Tensor, Any]:
        if not isinstance(obs := self.prepare(obs), _Indexed):
            return super().forward(obs)
        tables = tuple(convolutions.forward(*obs, self._convolutions))
        if self._dense_taps is not None:
            product = convolutions.convolve(tables[-1], obs.contents[-1], self._dense_taps, self._dense_bias)
            return self._head(th.from_numpy(product)), None
        flat = convolutions.flatten(tables[-1], obs.contents[-1])
        product = np.empty((len(flat), len(self._dense_weight)), np.float32)
        products.times_transposed(flat, self._dense_weight, product)
        dense = th.from_numpy(product + self._dense_bias).requires_grad_(th.is_grad_enabled())
        return self._head(dense), (tables, obs.contents, flat, dense)

    def backward(self, tape: Any) -> Iterator[Task]:
        self.known_norms.clear()
        if tape is None:
            return
        tables, contents, flat, dense = tape
        for weight, gradient in self._gradients.items():
            weight.grad = gradient
        yield from self._tasks(tables, contents, flat, np.ascontiguousarray(dense.grad.numpy()))

    def _tasks(self, tables: Any, contents: Any, flat: np.ndarray, grad: np.ndarray) -> Iterator[Task]:
        yield partial(convolutions.backward, grad, self._dense_weight, tables, contents, self._convolutions)
        yield partial(self._dense_gradient, grad, flat)

    def _dense_gradient(self, grad: np.ndarray, inputs: np.ndarray) -> None:
        grad.sum(axis=0, out=self._gradients[self._dense.bias].numpy())
        out = self._gradients[self._dense.weight]
        if out._version != self._gradient_version:  # the clip or an optimiser has written to it
            self._dirty_rows[:], self._gradient_version = -1, out._version
        products.transposed_times(grad, inputs, out.numpy(), self._dirty_rows)
        self.known_norms[self._dense.weight] = th.tensor([products.norm(out.numpy(), self._dirty_rows)])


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
