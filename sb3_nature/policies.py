"""DQN policies that own their extractor, so that a zoo config or a tuning trial cannot lose it."""

from typing import Any, ClassVar

from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, create_mlp
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn

from sb3_nature.networks import ConvExtractor, DuelingHead, NatureExtractor, Nips2013Extractor

#: The options that our policies add to SB3's. A saved model cannot change them.
NETWORK_OPTIONS = ("dueling", "layer_norm", "frame_differences")


class MlpPolicy(DQNPolicy):
    """SB3's `DQNPolicy` with more options. It is the base of the policies below.

    :param dueling: end in a `DuelingHead`
    :param layer_norm: normalise each hidden dense layer before its activation
    :param frame_differences: see `ConvExtractor`; without one it has no effect
    """

    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        dueling: bool = False,
        layer_norm: bool = False,
        frame_differences: bool = False,
        **kwargs: Any,
    ) -> None:
        self.dueling = dueling
        self.layer_norm = layer_norm
        if issubclass(kwargs.setdefault("features_extractor_class", self.default_extractor), ConvExtractor):
            kwargs["net_arch"] = kwargs.get("net_arch") or []
            kwargs["features_extractor_kwargs"] = {
                "layer_norm": layer_norm,
                "frame_differences": frame_differences,
                **(kwargs.get("features_extractor_kwargs") or {}),
            }
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        if self.dueling or self.layer_norm:
            n_actions = int(network.action_space.n)
            norm: list[type[nn.Module]] = [nn.LayerNorm] if self.layer_norm else []
            width = [network.features_dim, *self.net_arch][-1]
            hidden = create_mlp(network.features_dim, 0, self.net_arch, self.activation_fn, post_linear_modules=norm)
            head = DuelingHead(width, n_actions) if self.dueling else nn.Linear(width, n_actions)
            network.q_net = nn.Sequential(*hidden, head).to(network.device)
        return network

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this twice an update, and walking the layers costs as much as choosing an action.
        if mode != self.q_net.training or mode != self.training:
            super().set_training_mode(mode)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "dueling": self.dueling, "layer_norm": self.layer_norm}


class NaturePolicy(MlpPolicy):
    """The 2015 paper's network."""

    default_extractor = NatureExtractor


class Nips2013Policy(MlpPolicy):
    """The 2013 paper's network."""

    default_extractor = Nips2013Extractor


class TutorialPolicy(Nips2013Policy):
    """The Seaquest tutorial's network: the 2013 one, with Kaiming-normal dense weights."""

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        return network
