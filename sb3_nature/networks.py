"""The papers' conv stacks as SB3 features extractors, and the dueling and quantile heads."""

from typing import ClassVar

import gymnasium as gym
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_nature.errors import UserError


def _differences(frames: int) -> th.Tensor:
    """Return the matrix that turns a stack into 4 times each change between its frames, and 1/4 of its newest."""
    identity = th.eye(frames)
    return th.cat([4 * identity.diff(dim=0), identity[-1:] / 4])


class ConvExtractor(BaseFeaturesExtractor):
    """Convolutions with ReLUs, then one dense layer. Its weights have the names of SB3's `NatureCNN`.

    :param observation_space: images as (frames, height, width)
    :param features_dim: width of the dense layer; the paper's by default
    :param layer_norm: normalise the dense layer before its ReLU
    :param frame_differences: show the first layer the changes between frames, and the newest frame. It can compute
        the same functions, but what moves is no longer a speck beside the background, so it is learned sooner.
    """

    #: (filters, kernel size, stride) of each convolution
    convolutions: ClassVar[tuple[tuple[int, int, int], ...]]
    dense_width: ClassVar[int]
    #: Whether a call may run on the kernels, where they give torch's result sooner
    use_kernels = True
    mixing: th.Tensor | None

    def __init__(
        self,
        observation_space: gym.Space,
        features_dim: int | None = None,
        layer_norm: bool = False,
        frame_differences: bool = False,
    ) -> None:
        super().__init__(observation_space, features_dim or self.dense_width)
        name = type(self).__name__
        if not isinstance(observation_space, spaces.Box) or len(observation_space.shape) != 3:
            raise UserError(f"{name} needs images, but observations are {observation_space}. Use `MlpPolicy`.")
        channels, height, width = observation_space.shape
        self.register_buffer("mixing", _differences(channels) if frame_differences else None, persistent=False)
        layers: list[nn.Module] = []
        for filters, kernel, stride in self.convolutions:
            layers += [nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()]
            channels, height, width = filters, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        if min(height, width) < 1:
            raise UserError(
                f"Images of shape {observation_space.shape} are too small for {name}. "
                "It takes (frames, height, width), such as (4, 84, 84): raise `screen_size` or widen the crop."
            )
        self.cnn = nn.Sequential(*layers, nn.Flatten())
        norm = [nn.LayerNorm(self.features_dim)] if layer_norm else []
        self.linear = nn.Sequential(nn.Linear(channels * height * width, self.features_dim), *norm, nn.ReLU())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        if self.use_kernels and not th.compiler.is_compiling():
            from sb3_nature.kernel_cnn import convolve  # not at the top, since it looks at this module's classes

            if (flat := convolve(self.cnn, self.mixing, observations)) is not None:
                return self.linear(flat)
        if self.mixing is not None:
            observations = th.einsum("mf,bfhw->bmhw", self.mixing, observations)
        return self.linear(self.cnn(observations))


class NatureExtractor(ConvExtractor):
    """The 2015 paper's network: 32, 64 and 64 filters, then 512 units."""

    convolutions = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    dense_width = 512


class Nips2013Extractor(ConvExtractor):
    """The 2013 paper's network, which the Seaquest tutorial uses: 16 and 32 filters, then 256 units."""

    convolutions = ((16, 8, 4), (32, 4, 2))
    dense_width = 256


class DuelingHead(nn.Linear):
    """Q(s, a) = V(s) + A(s, a) - mean A(s, .), as in Wang et al. 2016, equation 9.

    V is output 0 of one linear layer, and A is the rest.

    :param quantiles: give that many such rows of Q-values, end to end
    """

    def __init__(self, in_features: int, n_actions: int, quantiles: int = 1) -> None:
        super().__init__(in_features, quantiles * (1 + n_actions))
        self.n_actions = n_actions

    def forward(self, features: th.Tensor) -> th.Tensor:
        return self.combine(super().forward(features))

    def combine(self, outputs: th.Tensor) -> th.Tensor:
        value, advantages = outputs.reshape(-1, 1 + self.n_actions).split([1, self.n_actions], dim=1)
        return (value + advantages - advantages.mean(dim=1, keepdim=True)).reshape(outputs.shape[0], -1)


class QuantileMean(nn.Module):
    """Ends a quantile head: from (batch, n_quantiles, n_actions) to Q-values. The learner takes its input."""

    def forward(self, quantiles: th.Tensor) -> th.Tensor:
        return quantiles.mean(dim=1)
