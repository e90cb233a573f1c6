"""Which passes and which timetable a model gets, and why. A quick way is chosen only where it is sure to be right."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_nature import inspection
from sb3_nature.inspection import own_method, own_module_code, source_of
from sb3_nature.losses import BUILT_IN
from sb3_nature.optimizers import can_be_captured
from sb3_nature.system.machine import has_native_bf16

_MOST_THREADS = 8  # a batch of 32 does not divide further with any gain
_SMALL_NETWORK = 200_000  # weights; below this a second thread costs more than it saves
_LIGHT_UPDATE = 4_000_000  # weights times samples a step; the 2015 paper has 13M
KERNELS, CONVOLUTIONS, AUTOGRAD = "the kernels", "torch's convolutions", "autograd"
_TIMETABLES = {
    "inline": "updates between rollouts",
    "overlapped": "updates beside play",
    "interleaved": "updates while the envs step",
    "graphed": "updates as a CUDA graph",
}


class Route(NamedTuple):
    """What one network runs on."""

    torso: str
    head: str
    why: str = ""  #: it is not quicker

    def __str__(self) -> str:
        if self.torso == self.head:
            return f"on {self.torso}{_because(self.why)}"
        return f"on {self.torso}, its head on {self.head}{_because(self.why)}"


def _because(reason: str) -> str:
    return f" ({reason})" if reason else ""


@dataclass(frozen=True)
class Plan:
    device: str
    precision: str
    threads: int
    online: Route
    target: Route | None  #: None without a target network
    timetable: str
    why_inline: str
    why_predict: str  #: if there is a reason, training's actions come from `model.predict`
    own_code_in_updates: bool  #: so an update may have changed anything
    has_modes: bool  #: the network may differ between training and play, as with dropout
    own_train: bool

    @property
    def learns_while_envs_step(self) -> bool:
        return self.timetable in ("interleaved", "graphed")

    def __str__(self) -> str:
        parts = [f"on {self.device} in {self.precision}, {self.threads} thread(s)", f"the network {self.online}"]
        if self.target and self.target.torso != self.online.torso:
            parts.append(f"the target network {self.target}")
        parts.append(_TIMETABLES[self.timetable] + _because(self.why_inline))
        if self.why_predict:
            parts.append(f"actions from predict() ({self.why_predict})")
        return "; ".join(parts)


def choose_route(network: Any, precision: str = "fp32", trained: bool = False) -> Route:
    """Return the quickest way to compute a Q-network.

    :param trained: it needs gradients
    """
    if why := inspection.no_conv_stack(network, trained):
        flat = type(network.features_extractor) is FlattenExtractor
        return Route(AUTOGRAD, AUTOGRAD, "" if flat else why)
    if network.device.type != "cpu" or precision == "bf16":
        return Route(CONVOLUTIONS, AUTOGRAD)
    if why := inspection.unfit_for_kernels(network):
        return Route(CONVOLUTIONS, AUTOGRAD, why)
    why = own_module_code((each for part in inspection.head_modules(network) for each in part.modules()), trained)
    return Route(KERNELS, KERNELS if not why and inspection.head_blocks(network) else AUTOGRAD, why)


def own_play(model: Any) -> str:
    """Name the user's code, if there is any, that stands between an observation and the best Q-value's action."""
    if source_of(model, "predict") not in ("NatureDQN.predict", "DQN.predict"):
        return f"{type(model).__name__} has its own predict()"
    if model.q_net is not model.policy.q_net:
        return "the policy has another network"
    return own_method(model.policy, "predict", "_predict", "obs_to_tensor") or own_method(model.q_net, "_predict")


def _routes(model: Any, precision: str) -> tuple[Route, Route | None, str]:
    """Return the routes of both networks, and the reason if they cannot be computed side by side."""
    weights = list(model.q_net.parameters())
    online = choose_route(model.q_net, precision, trained=True)
    stepped = {weight for group in model.policy.optimizer.param_groups for weight in group["params"]}
    if not {weight for weight in weights if weight.requires_grad} <= stepped <= set(weights):
        online = Route(AUTOGRAD, AUTOGRAD, "the optimiser's weights are not the network's")
    if not model.target_network:
        return online, None, ""
    if {weight.data_ptr() for weight in weights} & {weight.data_ptr() for weight in model.q_net_target.parameters()}:
        why = "the two networks share weights"
        return online, Route(AUTOGRAD, AUTOGRAD, why), why
    return online, choose_route(model.q_net_target, precision), ""


def _why_no_graph(model: Any) -> str:
    """A graph replays the card's work and runs no Python, so it can hold nobody else's code."""
    if model.loss not in BUILT_IN:
        return "the objective is Python"
    if not isinstance(model.observation_space, spaces.Box) or not can_be_captured(model.policy.optimizer):
        return "a graph cannot hold these observations or this optimiser"
    return own_module_code(model.q_net_target.modules(), False) or own_module_code(model.q_net.modules(), True)


def make_plan(model: Any, threads: int, envs_are_slow: Callable[[], bool] | None) -> Plan:
    """Look at a `NatureDQN` as it is now.

    :param threads: the CPU threads that may be used
    :param envs_are_slow: says whether this process waits a good while for each step. None outside `learn`.
    """
    network, device = model.q_net, model.device.type
    precision = "fp32" if model.precision == "auto" else model.precision
    online, target, sharing = _routes(model, precision)
    # bf16 halves the cost of torch's arithmetic. The kernels, which are fp32, save more.
    if model.precision == "auto" and device == "cpu" and online.torso == CONVOLUTIONS and has_native_bf16():
        precision, target = "bf16", _routes(model, "bf16")[1]
    size = sum(map(th.numel, network.parameters()))
    small = size < _SMALL_NETWORK and online.torso == AUTOGRAD
    threads = 1 if small or device != "cpu" else min(threads, _MOST_THREADS)

    in_updates = inspection.own_optimizer_code(model.policy.optimizer)
    in_updates = in_updates or own_method(model.replay_buffer, "sample", "_get_samples")
    own_train = "" if source_of(model, "train") == "NatureDQN.train" else f"{type(model).__name__} has its own train()"
    why_predict, own_modes = own_play(model), own_method(model.policy, "set_training_mode")
    timetable, why_inline = "inline", ""
    if envs_are_slow and device == "cuda":
        why_inline = own_train or in_updates or sharing or why_predict or own_modes or _why_no_graph(model)
        timetable = "inline" if why_inline else "graphed"
    elif envs_are_slow and threads > 1 and online.torso != AUTOGRAD:
        why_inline = own_train or in_updates or sharing or why_predict
        updates_per_step = 1 if model.gradient_steps < 0 else model.gradient_steps / model.train_freq.frequency
        light = model.batch_size * updates_per_step * size < _LIGHT_UPDATE and online.torso == KERNELS
        if not why_inline:
            timetable = "interleaved" if light and threads == 2 and envs_are_slow() else "overlapped"
    has_modes = bool(own_modes or own_module_code(network.modules(), trained=False))
    choices = device, precision, threads, online, target, timetable, why_inline or own_train, why_predict
    return Plan(*choices, bool(in_updates), has_modes, bool(own_train))
