"""A conv stack's torso on torch's convolutions, with its backward pass written out."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch as th
from torch.nn import functional as F

from sb3_nature.inspection import torso_layers
from sb3_nature.learning.passes.autograd import SparseGradient, Task
from sb3_nature.learning.passes.split import LastingGradients, input_scale

aten = th.ops.aten


class ConvolutionTorso:
    """Runs on working copies of the weights, which are channels-last and in `dtype`, and are made once per update.

    The first layer's copy includes the division by 255 and any mixing of frames, so pixels enter as whole numbers,
    which bf16 holds exactly. The backward pass is written out so that each weight's gradient is a task of its own.
    """

    sparse_gradient: SparseGradient | None = None

    def __init__(self, network: Any, gradients: LastingGradients, dtype: th.dtype) -> None:
        self._layers, self._gradients, self._dtype = torso_layers(network), gradients, dtype
        self._scale, self._mixing = input_scale(network), getattr(network.features_extractor, "mixing", None)
        *convolutions, dense = self._layers
        self._strides = [layer.stride for layer in convolutions]
        self.weights = [layer.weight for layer in self._layers] + [layer.bias for layer in self._layers]
        self._working = [c.weight.detach().to(dtype, memory_format=th.channels_last, copy=True) for c in convolutions]
        self._working.append(dense.weight.detach().to(dtype))  # in fp32, this one needs no copy
        self._biases = [layer.bias.detach().to(dtype) for layer in self._layers]
        pairs = list(zip(self._working + self._biases, self.weights, strict=True))[1:]
        self._copies = [(copy, weight) for copy, weight in pairs if copy.data_ptr() != weight.data_ptr()]
        self.refresh()

    @th.no_grad()
    def refresh(self) -> None:
        first = self.weights[0] if self._mixing is None else th.einsum("omhw,mf->ofhw", self.weights[0], self._mixing)
        th.mul(first, self._scale, out=self._working[0])
        for copy, weight in self._copies:
            copy.copy_(weight)

    def forget(self) -> None:
        pass

    def takes(self, obs: Any) -> bool:
        return not obs.requires_grad

    def forward(self, obs: th.Tensor) -> tuple[th.Tensor, Any]:
        inputs = [obs.to(self._dtype, memory_format=th.channels_last)]
        for weight, bias, stride in zip(self._working, self._biases, self._strides, strict=False):
            inputs.append(F.conv2d(inputs[-1], weight, bias, stride).relu_())
        flat = inputs[-1].flatten(1)
        return F.linear(flat, self._working[-1], self._biases[-1]).float(), (inputs, flat)

    def backward(self, tape: Any, gradient: th.Tensor) -> Iterator[Task]:
        inputs, flat = tape
        grad = gradient.to(self._dtype)
        yield partial(self._dense_gradients, grad, flat)
        grad = (grad @ self._working[-1]).view(inputs[-1].shape).contiguous(memory_format=th.channels_last)
        for index in reversed(range(len(self._strides))):
            grad = aten.threshold_backward(grad, inputs[index + 1], 0)
            yield partial(self._conv_gradients, index, grad, inputs[index])
            if index:
                grad = self._conv_backward(index, grad, inputs[index], of_input=True)[0]

    def _conv_backward(self, index: int, grad: th.Tensor, inputs: th.Tensor, of_input: bool) -> tuple[th.Tensor, ...]:
        weight, wanted = self._working[index], (of_input, not of_input, not of_input)
        return aten.convolution_backward(
            grad, inputs, weight, [len(weight)], self._strides[index], (0, 0), (1, 1), False, (0, 0), 1, wanted
        )

    def _conv_gradients(self, index: int, grad: th.Tensor, inputs: th.Tensor) -> None:
        _, of_weight, of_bias = self._conv_backward(index, grad, inputs, of_input=False)
        self._gradients[self._layers[index].bias].copy_(of_bias)
        if index == 0:
            of_weight = of_weight.float() * self._scale
            if self._mixing is not None:
                of_weight = th.einsum("ofhw,mf->omhw", of_weight, self._mixing)
        self._gradients[self._layers[index].weight].copy_(of_weight)

    def _dense_gradients(self, grad: th.Tensor, inputs: th.Tensor) -> None:
        layer = self._layers[-1]
        th.sum(grad, dim=0, dtype=th.float32, out=self._gradients[layer.bias])
        if self._dtype == th.float32:
            th.mm(grad.T, inputs, out=self._gradients[layer.weight])
        else:
            self._gradients[layer.weight].copy_(grad.T @ inputs)
