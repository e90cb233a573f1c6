"""Forward and backward passes of a Q-network, quick ones for the papers' conv stacks and autograd for the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.dqn.policies import QNetwork
from torch import nn
from torch.nn import functional as F

from sb3_nature.networks import ConvExtractor
from sb3_nature.optimizers import SparseGradient

Task = Callable[[], None]
aten = th.ops.aten


def is_conv_stack(network: QNetwork) -> bool:
    """Return whether the extractor is plain convolutions with ReLUs and a dense layer, with no hook to call."""
    extractor: Any = network.features_extractor
    if type(extractor).forward not in (ConvExtractor.forward, NatureCNN.forward) or type(network) is not QNetwork:
        return False
    convolutions = list(extractor.cnn[:-1:2])
    return (
        [type(layer) for layer in extractor.cnn] == [nn.Conv2d, nn.ReLU] * len(convolutions) + [nn.Flatten]
        and all((c.padding, c.dilation, c.groups) == ((0, 0), (1, 1), 1) for c in convolutions)
        and [type(layer) for layer in extractor.linear] in ([nn.Linear, nn.ReLU], [nn.Linear, nn.LayerNorm, nn.ReLU])
        and all(layer.bias is not None for layer in [*convolutions, extractor.linear[0]])
        and all(weight.requires_grad for weight in extractor.parameters())
        and not any(
            each._forward_pre_hooks or each._forward_hooks or each._backward_hooks for each in network.modules()
        )
    )


class Passes:
    """Runs any Q-network through autograd. The extractor works in `dtype`; weights and the Q head stay fp32."""

    def __init__(self, network: QNetwork, dtype: th.dtype) -> None:
        self.network = network
        self.dtype = dtype
        self.device = network.device
        self.weights = list(network.parameters())
        #: What the last `backward` knows of its zeros
        self.sparse_gradient: SparseGradient | None = None

    def refresh(self) -> None:
        """Take note of changed weights."""

    def prepare(self, obs: Any) -> Any:
        """Do the part of `forward` that needs no weights. `forward` takes the result in place of `obs`."""
        return obs

    def forward(self, obs: Any) -> tuple[th.Tensor, Any]:
        """Return the Q-values, (batch, n_actions), and what `backward` needs of this pass."""
        if self.dtype == th.float32:
            return self.network(obs), None
        with th.autocast(self.device.type, self.dtype, cache_enabled=False):
            features = self.network.extract_features(obs, self.network.features_extractor)
        return self.network.q_net(features.float()), None

    def start_backward(self, q: th.Tensor, gradient: th.Tensor) -> None:
        """Take the gradient with respect to `forward`'s Q-values back as far as autograd goes."""
        for weight in self.weights:
            weight.grad = None
        q.backward(gradient)

    def backward(self, tape: Any) -> Iterator[Task]:
        """Go on from `start_backward`. Yield the work left, as tasks that may run in any order on any thread."""
        return iter(())

    def gradients(self) -> list[th.Tensor]:
        return [weight.grad for weight in self.weights if weight.grad is not None]

    def gradient_norm(self) -> Any:
        """Return the norm of the whole gradient, as a number or a tensor."""
        return th.linalg.vector_norm(th.stack(th._foreach_norm(self.gradients())))

    @th.no_grad()
    def q_values(self, obs: Any) -> th.Tensor:
        return self.forward(obs)[0]

    def numpy_q_values(self, obs: Any) -> np.ndarray:
        if isinstance(obs, dict):
            tensors: Any = {key: th.as_tensor(value, device=self.device) for key, value in obs.items()}
        else:
            tensors = th.as_tensor(obs, device=self.device)
        return self.q_values(tensors).cpu().numpy()

    def greedy(self, obs: Any) -> np.ndarray:
        """Return the best action for each of a batch of observations in NumPy."""
        return self.numpy_q_values(obs).argmax(axis=1)


class WrittenOutPasses(Passes, ABC):
    """Base of the passes that run a conv stack themselves."""

    def __init__(self, network: QNetwork, dtype: th.dtype) -> None:
        super().__init__(network, dtype)
        extractor: Any = network.features_extractor
        self._layers: list[Any] = [*extractor.cnn[:-1:2], extractor.linear[0]]
        scaled = network.normalize_images and network.observation_space.dtype == np.uint8
        self._input_scale = 1 / 255 if scaled else 1.0
        self._mixing = getattr(extractor, "mixing", None)
        self._gradients: dict[th.Tensor, th.Tensor] = {}
        self._addresses: list[int] = []
        self.refresh()

    def refresh(self) -> None:
        # `load_from_vector` gives the weights new memory.
        if (addresses := [weight.data_ptr() for weight in self.weights]) != self._addresses:
            self._addresses = addresses
            self._attach()
        self._copy_weights()

    @abstractmethod
    def _attach(self) -> None:
        """Make the views of the weights, and the room for their working copies."""

    @abstractmethod
    def _copy_weights(self) -> None:
        """Bring the working copies up to date."""


class ConvStackPasses(WrittenOutPasses):
    """Runs a conv stack with torch's convolutions, on working copies of its weights.

    The copies are channels-last and in `dtype`, and are made once per update, not once per pass. The first layer's
    copy includes the division by 255 and any mixing of frames, so pixels enter as whole numbers, which bf16 holds
    exactly. The backward pass is written out so that each layer's weight gradient is a task of its own. The layers
    after the dense product go through autograd.
    """

    def _attach(self) -> None:
        dtype = self.dtype
        extractor: Any = self.network.features_extractor
        self._head = nn.Sequential(*extractor.linear[1:], *self.network.q_net)
        self._strides = [layer.stride for layer in self._layers[:-1]]
        self._working = [layer.weight.detach().to(dtype, memory_format=th.channels_last) for layer in self._layers[:-1]]
        self._working[0] = self._working[0].clone()
        self._working.append(self._layers[-1].weight.detach().to(dtype))
        self._biases = [layer.bias.detach().to(dtype) for layer in self._layers]
        originals = [layer.weight.detach() for layer in self._layers] + [layer.bias.detach() for layer in self._layers]
        self._first_weight = originals[0]
        self._copies = [
            (copy, original)
            for copy, original in zip((self._working + self._biases)[1:], originals[1:], strict=True)
            if copy.data_ptr() != original.data_ptr()
        ]

    def _copy_weights(self) -> None:
        first = (
            self._first_weight if self._mixing is None else th.einsum("omhw,mf->ofhw", self._first_weight, self._mixing)
        )
        th.mul(first, self._input_scale, out=self._working[0])
        for copy, original in self._copies:
            copy.copy_(original)

    def forward(self, obs: th.Tensor) -> tuple[th.Tensor, Any]:
        inputs = [obs.to(self.dtype, memory_format=th.channels_last)]
        for weight, bias, stride in zip(self._working, self._biases, self._strides, strict=False):
            inputs.append(F.conv2d(inputs[-1], weight, bias, stride).relu_())
        flat = inputs[-1].flatten(1)
        dense = F.linear(flat, self._working[-1], self._biases[-1]).float().requires_grad_(th.is_grad_enabled())
        return self._head(dense), (inputs, flat, dense)

    def backward(self, tape: Any) -> Iterator[Task]:
        inputs, flat, dense = tape
        grad = dense.grad.to(self.dtype)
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

    def _gradient_of(self, weight: th.Tensor) -> th.Tensor:
        """Return `weight.grad`, in the same memory each time: fresh megabytes would cost their page faults."""
        if weight not in self._gradients:
            self._gradients[weight] = th.empty_like(weight)
        weight.grad = self._gradients[weight]
        return weight.grad

    def _conv_gradients(self, index: int, grad: th.Tensor, inputs: th.Tensor) -> None:
        _, of_weight, of_bias = self._conv_backward(index, grad, inputs, of_input=False)
        self._gradient_of(self._layers[index].bias).copy_(of_bias)
        if index == 0:
            of_weight = of_weight.float() * self._input_scale
            if self._mixing is not None:
                of_weight = th.einsum("ofhw,mf->omhw", of_weight, self._mixing)
        self._gradient_of(self._layers[index].weight).copy_(of_weight)

    def _dense_gradients(self, grad: th.Tensor, inputs: th.Tensor) -> None:
        layer = self._layers[-1]
        th.sum(grad, dim=0, dtype=th.float32, out=self._gradient_of(layer.bias))
        if self.dtype == th.float32:
            th.mm(grad.T, inputs, out=self._gradient_of(layer.weight))
        else:
            self._gradient_of(layer.weight).copy_(grad.T @ inputs)
