"""bf16 products for a processor that has none, several times as fast as torch's own emulation."""

from types import SimpleNamespace

import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from torch.utils._pytree import tree_map_only

from sb3_nature.learning.passes import convolutions as passes


def widened(product):
    """Do as bf16 hardware does: take bf16 factors, sum in fp32, and round the result to bf16."""

    def call(*args):
        if args[0].dtype != th.bfloat16:
            return product(*args)
        return tree_map_only(
            th.Tensor, th.Tensor.bfloat16, product(*(a.float() if th.is_tensor(a) else a for a in args))
        )

    return call


class EmulatedBf16(BaseCallback):
    """Replaces the products that `ConvolutionTorso` calls. The rest of the bf16 path runs as it is."""

    def _init_callback(self):
        th.Tensor.__matmul__ = widened(th.Tensor.__matmul__)
        passes.F = SimpleNamespace(conv2d=widened(passes.F.conv2d), linear=widened(passes.F.linear))
        passes.aten = SimpleNamespace(
            convolution_backward=widened(passes.aten.convolution_backward),
            threshold_backward=passes.aten.threshold_backward,
        )

    def _on_step(self):
        return True
