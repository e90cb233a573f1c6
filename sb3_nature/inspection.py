"""Whether modules and optimisers are plain. Each answer is a reason to step aside, or empty if there is none."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn
from torch.nn.modules import module as torch_module
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from sb3_nature.kernels import patches
from sb3_nature.kernels.convolutions import CELL, FRAMES
from sb3_nature.kernels.products import LANES, TILE
from sb3_nature.networks import DuelingHead, QuantileMean
from sb3_nature.optimizers import NatureRMSprop

_PACKAGES = ("sb3_nature.", "stable_baselines3.", "torch.")
_CONV_STACKS = ("ConvExtractor.forward", "NatureCNN.forward")
#: Layers that draw no random numbers, keep no state, and do the same in training and in play
_PLAIN_LAYERS = {
    *(nn.Sequential, nn.Conv2d, nn.Linear, nn.LayerNorm, nn.Flatten, nn.Unflatten, nn.Identity),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, FlattenExtractor, DuelingHead, QuantileMean),
}
#: Optimisers whose step reads only the weights, the gradients and their own state, and changes those in place
_PLAIN_OPTIMIZERS = (th.optim.Adam, th.optim.AdamW, th.optim.RMSprop, th.optim.SGD, NatureRMSprop)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
GLOBAL_HOOKS = [getattr(torch_module, f"_global{name}") for name in _HOOKS]
GLOBAL_STEP_HOOKS = [_global_optimizer_pre_hooks, _global_optimizer_post_hooks]


def source_of(holder: Any, method: str) -> str:
    """Return a name such as `QNetwork.forward` if the method is SB3's, torch's or ours, and otherwise nothing."""
    bound = getattr(holder, method)
    function = getattr(bound, "__func__", None)
    if function is None or bound.__self__ is not holder or hasattr(function, "__wrapped__"):
        return ""
    return function.__qualname__ if function.__module__.startswith(_PACKAGES) else ""


def own_method(holder: Any, *methods: str) -> str:
    return next(
        (f"{type(holder).__name__} has its own {name}()" for name in methods if not source_of(holder, name)), ""
    )


def hooks_of(module: nn.Module) -> list[dict[int, Any]]:
    return [getattr(module, name) for name in _HOOKS]


def is_plain_kind(module: nn.Module) -> bool:
    return type(module) in _PLAIN_LAYERS or source_of(module, "forward") in ("QNetwork.forward", *_CONV_STACKS)


def own_module_code(modules: Iterable[nn.Module], trained: bool) -> str:
    """Name what makes one of these modules more than a plain layer. Their children are not looked at.

    :param trained: gradients matter too
    """
    if any(GLOBAL_HOOKS):
        return "torch has a global module hook"
    for module in modules:
        name = type(module).__name__
        if not is_plain_kind(module):
            return f"{name} is no plain layer"
        if reason := own_method(module, "forward"):
            return reason
        if any(hooks_of(module)):
            return f"a {name} has a hook"
        for weight in module.parameters(recurse=False):
            if type(weight) is not nn.Parameter or weight.dtype != th.float32 or not weight.is_contiguous():
                return f"a {name}'s weights are not plain float32"
            if trained and not weight.requires_grad:
                return f"a {name} is frozen"
            if trained and (weight._backward_hooks or weight._post_accumulate_grad_hooks):
                return f"a {name}'s weight has a hook"
    return ""


def own_optimizer_code(optimizer: th.optim.Optimizer) -> str:
    if type(optimizer) not in _PLAIN_OPTIMIZERS:
        return f"{type(optimizer).__name__} is an optimiser that we do not know"
    hooks = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks, *GLOBAL_STEP_HOOKS
    # A learning-rate scheduler replaces `step`, to count its calls.
    return "the optimiser's step has a hook" if any(hooks) or "step" in vars(optimizer) else ""


def torso_layers(network: Any) -> list[Any]:
    """Return a conv stack's convolutions, then its dense layer. The torso ends before that layer's activation."""
    extractor = network.features_extractor
    return [*list(extractor.cnn)[:-1:2], extractor.linear[0]]


def head_modules(network: Any) -> list[nn.Module]:
    """Return what follows a conv stack's torso, in order."""
    return [*list(network.features_extractor.linear)[1:], network.q_net]


def no_convolutions(cnn: Any, trained: bool) -> str:
    """Say why a module is not a row of plain convolutions with ReLUs, whose output is flattened."""
    if type(cnn) is not nn.Sequential:
        return "the extractor's layers are not in a Sequential"
    if reason := own_module_code([cnn, *cnn], trained):
        return reason
    convolutions, kinds = list(cnn)[:-1:2], [*map(type, cnn)]
    if not convolutions or kinds != [nn.Conv2d, nn.ReLU] * len(convolutions) + [nn.Flatten]:
        return "the extractor is not convolutions with ReLUs and a dense layer"
    if any((c.padding, c.dilation, c.groups) != ((0, 0), (1, 1), 1) for c in convolutions):
        return "a convolution has padding, dilation or groups"
    return "a layer has no bias" if any(layer.bias is None for layer in convolutions) else ""


def no_conv_stack(network: Any, trained: bool) -> str:
    """Say why the network does not begin with plain convolutions, ReLUs and a dense layer."""
    if reason := own_method(network, "forward", "extract_features"):
        return reason
    extractor = network.features_extractor
    if source_of(extractor, "forward") not in _CONV_STACKS:
        return f"{type(extractor).__name__} is not one of the papers' conv stacks"
    if type(extractor.linear) is not nn.Sequential:
        return "the extractor's layers are not in a Sequential"
    dense = extractor.linear[0]
    reason = own_module_code([network, extractor], trained) or no_convolutions(extractor.cnn, trained)
    if reason := reason or own_module_code([extractor.linear, dense], trained):
        return reason
    if type(dense) is not nn.Linear:
        return "the extractor is not convolutions with ReLUs and a dense layer"
    if dense.bias is None:
        return "a layer has no bias"
    weights = [weight for _, weight in network.named_parameters(remove_duplicate=False)]
    if any(weight.dtype != th.float32 for weight in weights):
        return "some weights are not float32"
    return "two layers share a weight" if len({weight.data_ptr() for weight in weights}) < len(weights) else ""


def unfit_convolutions(layers: Sequence[Any], image: Sequence[int]) -> bool:
    """Return whether the kernels, which check no index, cannot take these on an image of this height and width."""
    first, *others = layers
    channels, shortest = FRAMES, min(image)
    for layer in layers:
        filters, *shape = layer.weight.shape
        size, stride = shape[-1], layer.stride[0]
        square = (shape, layer.stride, layer.bias.shape) == ([channels, size, size], (stride, stride), (filters,))
        if not square or filters % LANES or shortest < size:
            return True
        channels, shortest = filters, (shortest - size) // stride + 1
    sides = (first.weight.shape[-1] / CELL, *(layer.weight.shape[-1] for layer in others))
    return first.stride[0] != CELL or any(side not in patches.SIDES for side in sides)


def unfit_for_kernels(network: Any) -> str:
    """Say why the kernels cannot take a conv stack. They take both papers', at any image size."""
    (*convolutions, dense), space = torso_layers(network), network.observation_space
    if (space.dtype, convolutions[0].in_channels) != (np.uint8, FRAMES):
        return f"the kernels take {FRAMES} frames of bytes"
    unfit = unfit_convolutions(convolutions, space.shape[1:]) or dense.out_features % TILE
    return "the kernels do not take these layers' sizes" if unfit else ""


def head_blocks(network: Any) -> list[tuple[Any, Any]]:
    """Return the layer norm, or None, and the dense layer of each `heads.Block`. Any other head gives no block."""
    *layers, rest = head_modules(network)
    layers += rest if type(rest) is nn.Sequential else [rest]
    blocks = []
    while layers:
        norm: Any = layers.pop(0) if type(layers[0]) is nn.LayerNorm else None
        kinds = [type(layer) for layer in layers]
        if kinds[:2] != [nn.ReLU, nn.Linear] and kinds != [nn.ReLU, DuelingHead]:
            return []
        _, dense, *layers = layers
        if any(layer.bias is None for layer in (norm, dense) if layer):
            return []
        blocks.append((norm, dense))
    return blocks
