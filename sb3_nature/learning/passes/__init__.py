"""How a Q-network is computed, forward and backward. Every way gives the modules' own results, within rounding."""

from typing import Any

import torch as th

from sb3_nature.learning.passes import compiler
from sb3_nature.learning.passes.autograd import Passes, SparseGradient, Task
from sb3_nature.learning.passes.convolutions import ConvolutionTorso
from sb3_nature.learning.passes.heads import AutogradHead, KernelHead
from sb3_nature.learning.passes.sparse import KernelPasses, KernelTorso
from sb3_nature.learning.passes.split import LastingGradients, SplitPasses
from sb3_nature.learning.plan import AUTOGRAD, KERNELS, Route, choose_route

__all__ = ["Passes", "SparseGradient", "Task", "make_passes"]


def make_passes(network: Any, route: Route | None = None, precision: str = "fp32", policy: Any = None) -> Passes:
    """Return the passes of a route, by default the quickest for a network that is only played.

    :param policy: the one whose optimiser trains this network. With none, the weights are taken to change seldom.
    """
    route, dtype = route or choose_route(network), th.bfloat16 if precision == "bf16" else th.float32
    if route.torso == AUTOGRAD:
        return Passes(network, dtype, policy)
    compiler.wait(for_training=policy is not None)
    gradients = LastingGradients(network, trained=policy is not None)
    torso = KernelTorso(network, gradients) if route.torso == KERNELS else ConvolutionTorso(network, gradients, dtype)
    plain = route.torso == KERNELS and not route.why
    head = KernelHead(network, gradients) if route.head == KERNELS else AutogradHead(network, gradients, plain)
    return (KernelPasses if route.head == KERNELS else SplitPasses)(network, dtype, policy, torso, head, gradients)
