"""A conv stack's torso on the kernels, which leave out the arithmetic that equal patches and ReLUs make needless.

On Seaquest about an eighth is left. `kernels/README.md` has the method and its words.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn

from sb3_nature.kernels import convolutions, products
from sb3_nature.kernels.convolutions import CELL, FRAMES
from sb3_nature.kernels.products import LANES, TILE
from sb3_nature.learning.inspection import torso_layers
from sb3_nature.learning.passes.autograd import SparseGradient, Task
from sb3_nature.learning.passes.heads import KernelHead
from sb3_nature.learning.passes.split import LastingGradients, SplitPasses, input_scale
from sb3_nature.system.arrays import view_of
from sb3_nature.system.machine import keep_freed_memory


class _Tape(NamedTuple):
    tables: list[np.ndarray]
    contents: list[np.ndarray]
    flat: np.ndarray  #: the dense layer's input


def _lay_out(layer: nn.Conv2d, gradients: LastingGradients, cell: int, basis: th.Tensor) -> convolutions.Layer:
    """Return a convolution in the kernels' form.

    :param cell: the side of the squares of its input that count as one row: 4 pixels in the first layer, then 1
    """
    n_out, n_in, size, _ = layer.weight.shape
    side, stride = size // cell, layer.stride[0] // cell
    taps = np.arange(side**2, dtype=np.uint32).reshape(-1, 1)
    if n_out < TILE and side == 2 * stride:
        # Taps one stride apart meet nearly the same rows. With few filters, one wide product for all four is
        # quicker than four narrow ones, although a few of its results are never used.
        taps = taps.reshape(2, stride, 2, stride).transpose(1, 3, 0, 2).reshape(-1, 4).copy()
    columns = np.arange(n_in * size**2, dtype=np.uint32).reshape(n_in, side, cell, side, cell)
    order = columns.transpose(1, 3, 2, 4, 0).reshape(side**2, -1)[taps].transpose(0, 2, 1)
    assert layer.bias is not None
    return convolutions.Layer(
        weight=view_of(layer.weight).reshape(n_out, -1),
        weight_grad=view_of(gradients[layer.weight]).reshape(n_out, -1),
        bias=view_of(layer.bias)[None],
        bias_grad=view_of(gradients[layer.bias])[None],
        taps=taps,
        matrices=products.matrix(columns.size, n_out).reshape(*order.shape[:2], -1),
        order=order.reshape(len(taps), -1).copy(),
        basis=basis.numpy(),
        basis_transposed=basis.T.contiguous().numpy(),
    )


class KernelTorso:
    """If the network is not being trained, its dense weight is copied too, and runs as one more convolution."""

    def __init__(self, network: Any, gradients: LastingGradients) -> None:
        first, *others, self._dense = layers = torso_layers(network)
        self.weights = [weight for layer in layers for weight in (layer.weight, layer.bias)]
        self.shape, self._gradients = network.observation_space.shape, gradients
        self._windows = np.array(
            [(first.kernel_size[0] // CELL, 1), *((c.kernel_size[0], c.stride[0]) for c in others)], np.int64
        )
        # The kernels hold a pixel as its oldest frame and the changes since. Their running sums are the frames.
        frames, mixing = th.ones(FRAMES, FRAMES).triu(), getattr(network.features_extractor, "mixing", None)
        frames = input_scale(network) * (frames if mixing is None else frames @ mixing.T)
        self._convolutions = (
            _lay_out(first, gradients, CELL, th.block_diag(*[frames] * CELL**2)),
            *(_lay_out(layer, gradients, 1, th.empty(0, 0)) for layer in others),
        )
        (units, size), channels = self._dense.weight.shape, layers[-2].out_channels
        # Each row has a spare cache line, or all rows would compete for the same lines of the cache.
        copy = products.matrix(0 if gradients.trained else size, units + LANES).reshape(-1, channels, units + LANES)
        self._dense_arrays = convolutions.Dense(view_of(self._dense.weight), view_of(self._dense.bias)[None], copy)
        self._nonzero_rows = np.full(units // TILE, -1, np.int64)  # of the dense weight's gradient; at first, any
        self.sparse_gradient: SparseGradient | None = SparseGradient(self._dense.weight, self._nonzero_rows)
        self._gradient_version = -1
        self.refresh()
        self._compile()
        keep_freed_memory()

    def _compile(self) -> None:
        """Run the kernels once, so that they are compiled before the first step, and before a process forks."""
        hidden, tape = self.forward(th.zeros(2, *self.shape, dtype=th.uint8))
        for task in self.backward(tape, th.zeros_like(hidden)) if self._gradients.trained else ():
            task()

    def refresh(self) -> None:
        convolutions.copy_weights(self._convolutions)
        if not self._gradients.trained:
            convolutions.copy_dense_weight(self._dense_arrays.weight, self._dense_arrays.matrices)

    def forget(self) -> None:
        self._gradient_version = -1

    def takes(self, obs: Any) -> bool:
        """The kernels check no index, so anything else must go to torch."""
        return obs.dtype == th.uint8 and obs.shape[1:] == self.shape and len(obs) > 0

    def forward(self, obs: th.Tensor) -> tuple[th.Tensor, _Tape]:
        hidden, *tape = self.on_arrays(obs.numpy())
        return th.from_numpy(hidden), _Tape(*tape)

    def on_arrays(self, obs: np.ndarray) -> tuple[Any, ...]:
        pixels = np.ascontiguousarray(obs.transpose(0, 2, 3, 1)).view(np.uint32)[..., 0]
        return convolutions.forward(pixels, self._windows, self._convolutions, self._dense_arrays)

    def backward(self, tape: _Tape, gradient: th.Tensor) -> Iterable[Task]:
        grad = np.ascontiguousarray(gradient.numpy())
        tables, contents = tuple(tape.tables), tuple(tape.contents)
        return [
            partial(convolutions.backward, grad, self._dense_arrays.weight, tables, contents, self._convolutions),
            partial(self._dense_gradient, grad, tape.flat),
        ]

    def _dense_gradient(self, grad: np.ndarray, inputs: np.ndarray) -> None:
        out = self._gradients[self._dense.weight]
        if out._version != self._gradient_version:  # torch has written to it, so any row may need clearing
            self._nonzero_rows[:], self._gradient_version = -1, out._version
        products.transposed_times(grad, inputs, out.numpy(), self._nonzero_rows)
        grad.sum(axis=0, out=self._gradients[self._dense.bias].numpy())


class KernelPasses(SplitPasses):
    """Torso and head both on the kernels. Play then needs no tensors, whose making costs a tenth of an action."""

    torso: KernelTorso
    head: KernelHead

    def greedy(self, obs: Any, wanted: np.ndarray) -> np.ndarray:
        if (obs.dtype, obs.shape[1:]) != (np.uint8, self.torso.shape):
            return super().greedy(obs, wanted)
        hidden = self.torso.on_arrays(obs if len(obs) == 1 or wanted.all() else obs[wanted])[0]
        return self.head.on_arrays(hidden)[-1].argmax(axis=1)
