"""The layers after a conv stack's dense product: on the kernels if they are the usual ones, or else on autograd."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch as th

from sb3_nature.inspection import head_blocks, head_modules
from sb3_nature.kernels import heads
from sb3_nature.learning.passes.split import LastingGradients
from sb3_nature.networks import DuelingHead
from sb3_nature.system.arrays import view_of


class AutogradHead:
    """Calls the modules, whatever they are.

    :param plain: they hold nobody else's code, so any thread may run their backward pass
    """

    def __init__(self, network: Any, gradients: LastingGradients, plain: bool) -> None:
        self._modules, self._plain = head_modules(network), plain
        self._gradients = [(w, gradients[w]) for module in self._modules for w in module.parameters()]

    def forward(self, hidden: th.Tensor) -> tuple[th.Tensor, Any]:
        outputs = hidden
        if th.is_grad_enabled():
            outputs = hidden.requires_grad_().clone()  # a layer may work in place
        for module in self._modules:
            outputs = module(outputs)
        return outputs, (hidden, outputs)

    def backward(self, tape: Any, gradient: th.Tensor) -> Callable[[], th.Tensor]:
        if self._plain:
            return partial(self._backward, tape, gradient)
        of_hidden = self._backward(tape, gradient)
        return lambda: of_hidden

    def _backward(self, tape: Any, gradient: th.Tensor) -> th.Tensor:
        hidden, outputs = tape
        for weight, _ in self._gradients:
            weight.grad = None
        outputs.backward(gradient)
        for weight, lasting in self._gradients:
            if weight.grad is None:
                lasting.zero_()  # it counts in the norm
            else:
                weight.grad = lasting.copy_(weight.grad)
        return hidden.grad


class KernelHead:
    """Layer norms, ReLUs and dense layers, of which the last may be a `DuelingHead`."""

    def __init__(self, network: Any, gradients: LastingGradients) -> None:
        self._gradients: list[tuple[th.Tensor, th.Tensor]] = []

        def shared(layer: Any) -> list[np.ndarray]:
            """Return the layer's weight, its gradient, the bias and its gradient."""
            if layer is None:
                return [np.empty(0, np.float32)] * 4
            self._gradients += (pairs := [(weight, gradients[weight]) for weight in (layer.weight, layer.bias)])
            return [view_of(each) for pair in pairs for each in pair]

        layers = head_blocks(network)
        self._blocks = tuple(heads.Block(n.eps if n else 0.0, *shared(n), *shared(dense)) for n, dense in layers)
        last = layers[-1][1]
        outputs = th.eye(last.out_features)
        self._mixing = (last.combine(outputs) if type(last) is DuelingHead else outputs).T.contiguous().numpy()
        # Compile before the first step, and before a process forks.
        q, tape = self.forward(th.zeros(1, layers[0][1].in_features))
        if gradients.trained:
            heads.backward(np.zeros_like(q.numpy()), tape, self._blocks, self._mixing)

    def forward(self, hidden: th.Tensor) -> tuple[th.Tensor, Any]:
        *inputs, q = self.on_arrays(hidden.numpy())
        return th.from_numpy(q), tuple(inputs)

    def on_arrays(self, hidden: np.ndarray) -> list[np.ndarray]:
        """Return each block's input, and then the outputs."""
        return heads.forward(hidden, self._blocks, self._mixing)

    def backward(self, tape: Any, gradient: th.Tensor) -> Callable[[], th.Tensor]:
        return partial(self._backward, tape, gradient)

    def _backward(self, tape: Any, gradient: th.Tensor) -> th.Tensor:
        for weight, lasting in self._gradients:
            weight.grad = lasting
        return th.from_numpy(heads.backward(np.ascontiguousarray(gradient.numpy()), tape, self._blocks, self._mixing))
