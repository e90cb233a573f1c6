"""All that a `NatureDQN` run is between two rollouts."""

import random
from collections import deque
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch as th

from sb3_nature import settings
from sb3_nature.buffers import ArrayReplayBuffer, FrameReplayBuffer
from sb3_nature.buffers.base import ColumnReplayBuffer
from sb3_nature.buffers.choice import make_replay_buffer
from sb3_nature.checkpoints import archive
from sb3_nature.checkpoints.env_state import attributes, restore_vec_env, set_attributes, vec_env_state
from sb3_nature.checkpoints.own_state import own_state, restore_own_state
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import CheckpointError
from sb3_nature.optimizers import use_own_arguments
from sb3_nature.runs import names
from sb3_nature.system.files import remove_partial_files
from sb3_nature.system.machine import processor_kind

_PROGRESS = (
    "num_timesteps",
    "_n_updates",
    "_n_calls",
    "_episode_num",
    "_updates_due",
    "_refill_until",
    "_last_obs",
    "_last_original_obs",
)


_SHAPE = ("buffer_size", "n_envs", "optimize_memory_usage")  # of one of SB3's buffers


def _platform(model: NatureDQN) -> dict[str, Any]:
    """Return what must be the same for a resumed run to match an unbroken one to the bit."""
    plan = model.plan
    processor = processor_kind() if model.device.type == "cpu" else model.device.type
    return {"processor": processor, "threads": plan.threads, "precision": plan.precision, "timetable": plan.timetable}


def _identity(model: NatureDQN) -> dict[str, Any]:
    return {
        "game": model.game,
        "n_envs": model.n_envs,
        "optimizer": type(model.policy.optimizer).__name__,
        "weight shapes": [list(weight.shape) for weight in model.q_net.state_dict().values()],
    }


def _changed_settings(model: NatureDQN, saved: dict[str, Any]) -> dict[str, Any]:
    """Return the run's first values of the settings in which this model differs, or refuse one that cannot change."""
    changed = {name: was for name, was in saved["first"].items() if model.first_settings.get(name, was) != was}
    for name, was in changed.items():
        if settings.ALGORITHM[name].fixed and name != "optimizer":  # the optimiser's class is compared instead
            raise settings.refuse_change(name, model.first_settings[name], was)
    return changed


def _restore_settings(model: NatureDQN, saved: dict[str, Any], changed: dict[str, Any]) -> None:
    """Keep what callbacks had changed, but for the settings that the new model was given another value of."""
    for name, value in saved["now"].items():
        if name not in changed and value != saved["first"].get(name, value):
            setattr(model, name, tuple(value) if isinstance(value, list) else value)
    model._convert_train_freq()
    if "optimizer_kwargs" in changed:
        use_own_arguments(model.policy.optimizer)


def write_checkpoint(model: NatureDQN, folder: Path) -> None:
    """Replace the run folder's checkpoint. Call it between rollouts, as `RunCheckpointCallback` does."""
    assert model.env is not None
    model.finish_updates()
    model.count_due_updates()
    model.check_finite()
    buffer = model.replay_buffer
    path = folder / names.CHECKPOINT
    remove_partial_files(path.parent)
    sections = {
        "identity": _identity(model),
        "platform": _platform(model),
        "settings": {"first": model.first_settings, "now": settings.plain_values(vars(model))},
        "own": own_state(model),
        "progress": {name: getattr(model, name) for name in _PROGRESS},
        "recent_episodes": list(model.ep_info_buffer or ()),
        "policy": dict(model.policy.state_dict()),
        "optimizer": model.policy.optimizer.state_dict(),
        "random": {
            "python": random.getstate(),
            "numpy": np.random.get_state(),
            "torch": th.get_rng_state(),
            "cuda": th.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None,
            "evaluation": model._evaluation_rng.bit_generator.state,
        },
        "env": vec_env_state(model.env),
        "callbacks": {
            name: {"n_calls": each.n_calls, "own": getattr(each, "state_dict", lambda: None)()}
            for name, each in model.named_callbacks().items()
        },
        "replay": buffer.state_dict() if isinstance(buffer, ColumnReplayBuffer) else attributes(buffer),
    }
    archive.write(path, sections)


def read_checkpoint(folder: Path | str) -> dict[str, Any]:
    """Return the run folder's checkpoint, checked in full."""
    return {**archive.read(Path(folder) / names.CHECKPOINT), "folder": Path(folder).resolve()}


def drop_replay(folder: Path) -> None:
    """Rewrite the checkpoint without its replay, which is nearly all of its size."""
    path = folder / names.CHECKPOINT
    archive.write(path, {**archive.read(path, without=["replay"]), "replay": None})


def restore_replay(model: NatureDQN, replay: dict[str, Any] | None) -> bool:
    """Fill the model's buffer with the newest steps that fit, and return True, if the saved replay is of its kind."""
    if type(model.replay_buffer) is FrameReplayBuffer and "observations" in (replay or {}).get("columns", ()):
        compressed, model.replay_buffer_class = model.replay_buffer, ArrayReplayBuffer  # as releases up to 0.4 chose
        model.replay_buffer = make_replay_buffer(model)  # type: ignore[assignment]
        if not model.replay_buffer.fits(replay):  # type: ignore[attr-defined]
            model.replay_buffer, model.replay_buffer_class = compressed, FrameReplayBuffer
    buffer = model.replay_buffer
    if replay is not None and isinstance(buffer, ColumnReplayBuffer) and buffer.fits(replay):
        buffer.load_state_dict(replay)
    elif replay is not None and all(replay.get("plain", {}).get(name) == getattr(buffer, name) for name in _SHAPE):
        own = {name: getattr(buffer, name) for name in ("n_steps", "gamma") if hasattr(buffer, name)}
        set_attributes(buffer, replay)
        vars(buffer).update(own)
    else:
        return False
    return True


def restore(model: NatureDQN, checkpoint: dict[str, Any], renewed: Collection[str] = ()) -> None:
    """Bring a model that was made as the run's was to the checkpoint's moment. Print what cannot be the same.

    :param renewed: settings and attributes whose new values the caller has announced. The model keeps them.
    """
    assert model.env is not None
    for name, value in _identity(model).items():
        if checkpoint["identity"][name] != value:
            raise CheckpointError(
                f"The checkpoint has {name} {checkpoint['identity'][name]}, but the model has {value}. "
                "Make the model with the run's own env and settings."
            )
    changed = _changed_settings(model, checkpoint["settings"]) if "settings" in checkpoint else {}
    if not restore_replay(model, checkpoint["replay"]):
        if checkpoint["replay"] is not None:
            raise CheckpointError("The checkpoint's replay is of another size or kind. Use the run's own buffer_size.")
        print(f"The checkpoint has no replay, so {model.learning_starts:,} steps refill it before learning goes on.")
    model.policy.load_state_dict(checkpoint["policy"])
    model.policy.optimizer.load_state_dict(checkpoint["optimizer"])
    vars(model).update(checkpoint["progress"])
    if "settings" in checkpoint:  # from format 3 on
        _restore_settings(model, checkpoint["settings"], changed)
        for name in (name for name in changed if name not in renewed):
            print(f"`{name}` changes from {changed[name]} to {model.first_settings[name]}.")
        restore_own_state(model, checkpoint["own"], but=renewed)
    model.ep_info_buffer = deque(checkpoint["recent_episodes"], maxlen=model._stats_window_size)
    model.ep_success_buffer = deque(maxlen=model._stats_window_size)
    model.callback_states, model.restored_from = checkpoint["callbacks"], checkpoint["folder"]
    if not restore_vec_env(model.env, checkpoint["env"]):
        print("This env cannot be put back in the middle of a game, so new games start.")
        model._last_obs = None
        model.env.seed((model.seed or 0) + model.num_timesteps)
    if (now := _platform(model)) != checkpoint["platform"]:
        changes = [
            f"{name} {was} is now {now[name]}" for name, was in checkpoint["platform"].items() if was != now[name]
        ]
        print(f"Rounding will differ from an unbroken run's: {', '.join(changes) or 'this is another release'}.")

    streams = checkpoint["random"]
    random.setstate(streams["python"])
    np.random.set_state(streams["numpy"])
    th.set_rng_state(streams["torch"])
    model._evaluation_rng.bit_generator.state = streams["evaluation"]
    if streams["cuda"] is not None and model.device.type == "cuda":
        th.cuda.set_rng_state(streams["cuda"], model.device)


def resume(model: NatureDQN, folder: Path | str) -> None:
    """Load the checkpoint of a run folder into `model`. Go on with `learn(..., reset_num_timesteps=False)`."""
    restore(model, read_checkpoint(folder))
