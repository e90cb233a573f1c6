"""A conv stack's torso on the kernels, which leave out the arithmetic that equal patches and ReLUs make needless.

On Seaquest about an eighth is left. `kernels/README.md` has the method and its words.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_nature.inspection import torso_layers
from sb3_nature.kernel_cnn import lay_out
from sb3_nature.kernels import convolutions, products
from sb3_nature.kernels.products import LANES, TILE
from sb3_nature.learning.passes.autograd import SparseGradient, Task
from sb3_nature.learning.passes.heads import KernelHead
from sb3_nature.learning.passes.split import LastingGradients, SplitPasses, input_scale
from sb3_nature.system.arrays import view_of
from sb3_nature.system.machine import keep_freed_memory


class _Tape(NamedTuple):
    tables: list[np.ndarray]
    contents: list[np.ndarray]
    flat: np.ndarray  #: the dense layer's input


class KernelTorso:
    """If the network is not being trained, its dense weight is copied too, and runs as one more convolution."""

    def __init__(self, network: Any, gradients: LastingGradients) -> None:
        *_, self._dense = layers = torso_layers(network)
        self.weights = [weight for layer in layers for weight in (layer.weight, layer.bias)]
        self.shape, self._gradients = network.observation_space.shape, gradients
        mixing = getattr(network.features_extractor, "mixing", None)
        self._windows, self._convolutions = lay_out(layers[:-1], gradients, input_scale(network), mixing)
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
