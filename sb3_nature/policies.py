"""DQN policies that own their extractor, so that a zoo config or a tuning trial cannot lose it."""

import inspect
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, create_mlp
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn

from sb3_nature import settings
from sb3_nature.errors import UserError
from sb3_nature.networks import ConvExtractor, DuelingHead, NatureExtractor, Nips2013Extractor, QuantileMean
from sb3_nature.optimizers import OPTIMIZERS, check_arguments

#: The options that our policies add to SB3's. A saved model cannot change them.
NETWORK_OPTIONS = ("dueling", "layer_norm", "frame_differences", "quantiles")


def _all_in_mode(module: nn.Module | None, mode: bool) -> bool:
    if module is None:
        return True
    plain = module.training == mode and (type(module).train is nn.Module.train)  # an own `train` must be called
    return plain and all(_all_in_mode(child, mode) for child in module._modules.values())


class MlpPolicy(DQNPolicy):
    """SB3's `DQNPolicy` with more options. It is the base of the policies below.

    :param dueling: end in a `DuelingHead`
    :param layer_norm: normalise each hidden dense layer before its activation
    :param frame_differences: see `ConvExtractor`
    :param quantiles: learn that many quantiles of each action's return. The network still gives their means.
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
        quantiles: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.dueling = dueling
        self.layer_norm = layer_norm
        self.frame_differences = frame_differences
        self.quantiles = quantiles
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
        if self.dueling or self.layer_norm or self.quantiles:
            n_actions, count = int(network.action_space.n), self.quantiles or 1
            norm: list[type[nn.Module]] = [nn.LayerNorm] if self.layer_norm else []
            width = [network.features_dim, *self.net_arch][-1]
            hidden = create_mlp(network.features_dim, 0, self.net_arch, self.activation_fn, post_linear_modules=norm)
            head = DuelingHead(width, n_actions, count) if self.dueling else nn.Linear(width, count * n_actions)
            mean = [nn.Unflatten(1, (count, n_actions)), QuantileMean()] if self.quantiles else []
            network.q_net = nn.Sequential(*hidden, head, *mean).to(network.device)
        return network

    def refuse_idle_options(self) -> None:
        """Raise for an option that has left no trace in the network. A stored model is not asked: it must open."""
        layers, extractor = list(self.q_net.modules()), self.q_net.features_extractor
        if self.frame_differences and getattr(extractor, "mixing", None) is None:
            raise UserError(
                f"`frame_differences` would do nothing in {type(extractor).__name__}. "
                "Remove it, or use an extractor from sb3_nature.networks."
            )
        for option, kind in (("layer_norm", nn.LayerNorm), ("dueling", DuelingHead), ("quantiles", QuantileMean)):
            if getattr(self, option) and not any(isinstance(layer, kind) for layer in layers):
                fix = "give `net_arch` a hidden layer" if option == "layer_norm" else "keep the policy's own head"
                raise UserError(
                    f"`{option}` would do nothing: the network has no {kind.__name__}. Remove it, or {fix}."
                )

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this before each rollout, and setting every layer's flag costs as much as choosing an action.
        if mode != self.training or not _all_in_mode(self.q_net, mode):
            super().set_training_mode(mode)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), **{name: getattr(self, name) for name in NETWORK_OPTIONS}}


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


def with_options(policy: type, policy_kwargs: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Return `policy_kwargs` with what `NatureDQN`'s settings add to them, or refuse what does not fit together."""
    added: dict[str, Any] = {name: options[name] for name in NETWORK_OPTIONS if options[name]}
    if added and not issubclass(policy, MlpPolicy):
        raise UserError(f"{policy.__name__} has no {' or '.join(added)}. Use one of sb3_nature.policies.")
    kind = policy_kwargs.get("optimizer_class", th.optim.Adam)
    if (name := options["optimizer"]) is not None:
        kind = added["optimizer_class"] = OPTIMIZERS.get(name) or settings.import_class("optimizer", name)
        if (other := policy_kwargs.get("optimizer_class", kind)) is not kind:
            raise UserError(
                f"`optimizer: {name}` contradicts the optimizer_class in policy_kwargs, {other}. "
                "Remove one, or set `optimizer:null`."
            )
    if not (isinstance(kind, type) and issubclass(kind, th.optim.Optimizer)) and name is not None:
        raise settings.refuse("optimizer", name, "one of torch's optimisers, or a subclass of torch.optim.Optimizer")
    if options["optimizer_kwargs"] is not None:
        added["optimizer_kwargs"] = options["optimizer_kwargs"]
    if arguments := (policy_kwargs | added).get("optimizer_kwargs"):
        check_arguments(kind, arguments)
    if policy.__module__ == __name__:
        settings.refuse_unknown(
            policy_kwargs, {*inspect.signature(DQNPolicy).parameters, *NETWORK_OPTIONS}, "policy_kwargs"
        )
    return policy_kwargs | added


def refuse_two_optimizer_kwargs(policy_kwargs: dict[str, Any], setting: dict[str, Any] | None) -> None:
    if setting is not None and (inner := policy_kwargs.get("optimizer_kwargs") or setting) != setting:
        raise UserError(
            f"`optimizer_kwargs: {setting}` contradicts those in policy_kwargs, {inner}. "
            "Remove one, or set `optimizer_kwargs:null`."
        )


def refuse_other_options(policy: DQNPolicy, options: dict[str, Any]) -> None:
    """Raise unless a loaded policy already has these of the settings that cannot change."""
    for name, value in settings.clean(options, settings.OWN).items():
        if name != "optimizer":
            if (was := getattr(policy, name, None) or None) != (value or None):
                raise settings.refuse_change(name, value, was)
        elif value and (OPTIMIZERS.get(value) or settings.import_class(name, value)) is not type(policy.optimizer):
            raise settings.refuse_change(name, value, type(policy.optimizer).__name__)
