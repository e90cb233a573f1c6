"""The state that a user's subclass, objective or callback has added to a model."""

import builtins
import collections
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.save_util import recursive_getattr, recursive_setattr

from sb3_nature.checkpoints.env_state import attributes, is_plain, set_attributes
from sb3_nature.dqn import NatureDQN

_STORED = ("policy", "policy.optimizer")
#: Attributes that SB3, `NatureDQN` and the zoo's manager set after the constructor
_SET_LATER = (
    *("n_envs", "batch_norm_stats", "batch_norm_stats_target", "sb3_nature_format", "first_settings", "_loaded_ours"),
    *("_asked_of_replay", "_engine", "_interleaved_env", "algorithm", "run_settings", "evaluation_score", "_logger"),
    *("policy", "q_net", "q_net_target", "observation_space", "action_space", "_made_schedules"),
    *("lr_schedule", "exploration_schedule"),
)
_COLLECTIONS = (set, deque, dict, defaultdict, Counter, OrderedDict)


def _is_data(value: Any) -> bool:
    """Return whether the archive gives this value back as it is."""
    if type(value) is dict:
        return all(type(key) in (str, int) and _is_data(each) for key, each in value.items())
    if type(value) in (list, tuple):
        return all(map(_is_data, value)) and len({type(each) is bytes for each in value}) < 2
    if isinstance(value, th.Tensor):
        return value.is_cpu and not value.requires_grad and value.dtype != th.bfloat16
    return type(value) is bytes or (is_plain(value) and not isinstance(value, dict))


def _pack(value: Any) -> tuple[str, Any] | None:
    """Return a value's kind and its state, or None if a checkpoint cannot hold it."""
    if isinstance(value, th.Tensor):
        return "tensor", value
    if hasattr(value, "load_state_dict") and not isinstance(value, type):
        state, of_torch = dict(value.state_dict()), isinstance(value, th.nn.Module | th.optim.Optimizer)
        return ("state_dict", state) if of_torch or _is_data(state) else None
    if _is_data(value):
        return "data", value
    if type(value) in _COLLECTIONS:
        parts = [[*value], [*value.values()]] if isinstance(value, dict) else [[*value]]
        return (type(value).__name__, parts) if _is_data(parts) else None
    if isinstance(value, np.random.RandomState):
        return "RandomState", value.get_state()
    return ("Random", value.getstate()) if type(value) is random.Random else None


def _unpack(model: NatureDQN, name: str, kind: str, state: Any) -> bool:
    """Put the state back, in the object that the model already has if there is one. Return whether that worked."""
    now = recursive_getattr(model, name, None)
    if kind == "tensor" and isinstance(now, th.Tensor):
        now.data = state.to(now.device)
    elif kind in ("data", "tensor"):
        recursive_setattr(model, name, state)
    elif kind in ("state_dict", "RandomState", "Random"):
        if now is None:
            return False
        getattr(now, {"state_dict": "load_state_dict", "RandomState": "set_state", "Random": "setstate"}[kind])(state)
    else:
        if type(now).__name__ != kind:  # it was made later than the constructor, so its other options are unknown
            if kind in ("defaultdict", "deque"):
                return False
            recursive_setattr(model, name, now := (getattr(collections, kind, None) or getattr(builtins, kind))())
        now.clear()
        fill = now.extend if kind == "deque" else now.update
        fill(dict(zip(*state, strict=True)) if isinstance(now, dict) else state[0])
    return True


def own_state(model: NatureDQN) -> dict[str, Any]:
    usual = {*vars(NatureDQN(model.policy_class, None, _init_setup_model=False)), *_SET_LATER}  # type: ignore[arg-type]
    added = {name: value for name, value in vars(model).items() if name not in usual}
    declared = [name for names in model._get_torch_save_params() for name in names if name not in _STORED]
    helpers = attributes(SimpleNamespace(**added))
    with_helpers = {*helpers["generators"], *helpers["holders"]}
    packed = {name: _pack(value) for name, value in added.items() if name not in with_helpers}
    for name in declared:
        value = recursive_getattr(model, name)
        packed[name] = ("state_dict", value.state_dict()) if hasattr(value, "state_dict") else _pack(value)
    replaced = [name for name, made in model._made_schedules.items() if getattr(model, name) is not made]
    objective = getattr(model.objective, "objective", None)
    return {
        "kept": {name: each for name, each in packed.items() if each},
        "helpers": {**helpers, "plain": {}},
        "lost": [name for name, each in packed.items() if not (each or callable(added.get(name)))] + replaced,
        "frozen": [name for name, weight in model.q_net.named_parameters() if not weight.requires_grad],
        "objective": objective.state_dict() if hasattr(objective, "state_dict") else None,  # type: ignore[union-attr]
    }


def restore_own_state(model: NatureDQN, state: dict[str, Any], but: Collection[str]) -> None:
    """Print what cannot be put back.

    :param but: attributes that have been given a new value on purpose
    """
    set_attributes(model, state["helpers"])
    failed = [name for name, each in state["kept"].items() if name not in but and not _unpack(model, name, *each)]
    for name, weight in model.q_net.named_parameters():
        weight.requires_grad_(name not in state["frozen"])
    if state["objective"] is not None:
        model.objective.objective.load_state_dict(state["objective"])
    if lost := [*state["lost"], *failed]:
        print(
            f"The checkpoint cannot put back {', '.join(f'`{name}`' for name in lost)}, so each is as in a new run. "
            "docs/extending.md says what it keeps."
        )
