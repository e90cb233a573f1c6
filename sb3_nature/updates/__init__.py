"""The learning step. Its arithmetic is in `eager`; the other modules only decide where and when the pieces run."""

import torch as th
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_nature.machine import allowed_threads, has_native_bf16
from sb3_nature.optimizers import can_be_captured
from sb3_nature.updates.eager import Recipe, Update
from sb3_nature.updates.graphed import GraphedUpdate
from sb3_nature.updates.interleaved import InterleavedUpdate, Meanwhile
from sb3_nature.updates.overlapped import OverlappedUpdate
from sb3_nature.updates.passes import is_conv_stack
from sb3_nature.updates.sparse import SparsePasses
from sb3_nature.vec_envs import spreads_emulators

__all__ = [
    "GraphedUpdate",
    "InterleavedUpdate",
    "Meanwhile",
    "OverlappedUpdate",
    "Recipe",
    "Update",
    "choose_precision",
    "choose_threads",
    "choose_update",
]

_MOST_THREADS = 8  # a batch of 32 does not divide further with any gain
_SMALL_NETWORK = 200_000  # weights; below this a second thread costs more than it saves
_LIGHT_UPDATE = 4_000_000  # weights times samples a step; the 2015 paper has 13M


def _size(policy: DQNPolicy) -> int:
    return sum(map(th.numel, policy.q_net.parameters()))


def choose_precision(policy: DQNPolicy) -> str:
    """Return what `precision: auto` means here. bf16 halves the cost of arithmetic; `SparsePasses` saves more."""
    by_torch = policy.device.type == "cpu" and is_conv_stack(policy.q_net) and not SparsePasses.supports(policy.q_net)
    return "bf16" if by_torch and has_native_bf16() else "fp32"


def choose_threads(policy: DQNPolicy) -> int:
    """Return the CPU threads that learning uses."""
    small = not is_conv_stack(policy.q_net) and _size(policy) < _SMALL_NETWORK
    return 1 if small or policy.device.type != "cpu" else min(allowed_threads(), _MOST_THREADS)


def choose_update(recipe: Recipe) -> Update:
    """Return the quickest way to run this recipe's updates during `learn`."""
    policy = recipe.policy
    if policy.device.type == "cuda" and can_be_captured(policy.optimizer) and GraphedUpdate.supports(policy):
        return GraphedUpdate(recipe)
    if recipe.threads == 1 or not is_conv_stack(policy.q_net):
        return Update(recipe)
    light = recipe.samples_per_step * _size(policy) < _LIGHT_UPDATE and SparsePasses.supports(policy.q_net)
    if light and recipe.threads == 2 and recipe.env is not None and spreads_emulators(recipe.env):
        return InterleavedUpdate(recipe)
    return OverlappedUpdate(recipe)
