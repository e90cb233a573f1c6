"""Which replay buffer a model gets, and keeping it in line with the model's settings."""

import inspect
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_nature import settings
from sb3_nature.buffers.arrays import ArrayReplayBuffer
from sb3_nature.buffers.base import ColumnReplayBuffer
from sb3_nature.buffers.frames import FrameReplayBuffer
from sb3_nature.errors import UserError
from sb3_nature.vec_envs.stacking import has_stacked_frames


def wanted_of_replay(model: Any) -> dict[str, Any]:
    """Return the model's settings that the buffer carries out, by the names of its arguments."""
    alpha = model.priority_alpha if model.prioritized_replay else None
    return {"n_steps": model.n_steps, "gamma": model.gamma, "priority_alpha": alpha}


def _refuse_unless_able(kind: type | None, wanted: dict[str, Any]) -> None:
    if kind and issubclass(kind, ColumnReplayBuffer):
        return
    n_step = kind and issubclass(kind, NStepReplayBuffer)
    if wanted.get("priority_alpha") is not None or (wanted.get("n_steps", 1) > 1 and not n_step):
        raise UserError(
            "`n_steps` and `prioritized_replay` need our replay buffers. "
            "Set `replay_buffer_class` to None, and flatten dictionary observations."
        )


def make_replay_buffer(model: Any) -> ReplayBuffer | None:
    """Set the model's `replay_buffer_class`, and return the buffer, or None to leave a class of its own to SB3."""
    kind = settings.import_class("replay_buffer_class", model.replay_buffer_class)
    if kind is None and not isinstance(model.observation_space, spaces.Dict):
        stacked = model.env is not None and model.get_vec_normalize_env() is None and has_stacked_frames(model.env)
        kind = FrameReplayBuffer if stacked else ArrayReplayBuffer
    if kind is not None and not isinstance(kind, type):
        raise settings.refuse("replay_buffer_class", kind, "a class, such as sb3_nature.buffers.ArrayReplayBuffer")
    model.replay_buffer_class, wanted, given = kind, wanted_of_replay(model), model.replay_buffer_kwargs
    _refuse_unless_able(kind, wanted)
    parameters = inspect.signature(kind or ReplayBuffer).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if not takes_any:
        passed = {"buffer_size", "observation_space", "action_space", "device", "n_envs", "optimize_memory_usage"}
        settings.refuse_unknown(given, set(parameters) - passed, "replay_buffer_kwargs")
    if kind is None or not issubclass(kind, ColumnReplayBuffer | NStepReplayBuffer):
        return None
    rules = {name: settings.ALGORITHM[name].rule for name in wanted}
    given = {
        name: rules[name](name, each) if name in rules and each is not None else each for name, each in given.items()
    }
    buffer = kind(
        model.buffer_size, model.observation_space, model.action_space, model.device, n_envs=model.n_envs, **given
    )
    apply_to_replay(buffer, {name: value for name, value in wanted.items() if name not in given})
    return buffer


def apply_to_replay(buffer: ReplayBuffer, wanted: dict[str, Any]) -> None:
    """:param wanted: some of `wanted_of_replay`"""
    _refuse_unless_able(type(buffer), wanted)
    if isinstance(buffer, ColumnReplayBuffer | NStepReplayBuffer):
        vars(buffer).update({name: wanted[name] for name in ("n_steps", "gamma") if name in wanted})
    if isinstance(buffer, ColumnReplayBuffer) and "priority_alpha" in wanted:
        buffer.use_priorities(wanted["priority_alpha"])
