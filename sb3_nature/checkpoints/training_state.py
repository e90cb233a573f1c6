"""All that a `NatureDQN` run is between two rollouts."""

import random
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import torch as th

from sb3_nature.buffers.base import ColumnReplayBuffer
from sb3_nature.checkpoints import archive
from sb3_nature.checkpoints.env_state import attributes, restore_vec_env, set_attributes, vec_env_state
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import CheckpointError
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


def _platform(model: NatureDQN) -> dict[str, Any]:
    """Return what must be the same for a resumed run to match an unbroken one to the bit."""
    plan = model.plan
    processor = processor_kind() if model.device.type == "cpu" else model.device.type
    return {"processor": processor, "threads": plan.threads, "precision": plan.precision}


def _identity(model: NatureDQN) -> dict[str, Any]:
    return {
        "game": model.game,
        "n_envs": model.n_envs,
        "optimizer": type(model.policy.optimizer).__name__,
        "weight shapes": [list(weight.shape) for weight in model.q_net.state_dict().values()],
    }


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
    return archive.read(Path(folder) / names.CHECKPOINT)


def drop_replay(folder: Path) -> None:
    """Rewrite the checkpoint without its replay, which is nearly all of its size."""
    path = folder / names.CHECKPOINT
    archive.write(path, {**archive.read(path, without=["replay"]), "replay": None})


def restore_replay(model: NatureDQN, replay: dict[str, Any] | None) -> bool:
    """Fill the model's buffer, and return True, if the saved replay is of its kind and size."""
    buffer = model.replay_buffer
    if replay is not None and isinstance(buffer, ColumnReplayBuffer) and buffer.fits(replay):
        buffer.load_state_dict(replay)
    elif replay is not None and replay.get("plain", {}).get("buffer_size") == buffer.buffer_size:
        set_attributes(buffer, replay)
    else:
        return False
    return True


def restore(model: NatureDQN, checkpoint: dict[str, Any]) -> None:
    """Bring a model that was made as the run's was to the checkpoint's moment. Print what cannot be the same."""
    assert model.env is not None
    for name, value in _identity(model).items():
        if checkpoint["identity"][name] != value:
            raise CheckpointError(
                f"The checkpoint has {name} {checkpoint['identity'][name]}, but the model has {value}. "
                "Make the model with the run's own env and settings."
            )
    if not restore_replay(model, checkpoint["replay"]):
        if checkpoint["replay"] is not None:
            raise CheckpointError("The checkpoint's replay is of another size or kind. Use the run's own buffer_size.")
        print(f"The checkpoint has no replay, so {model.learning_starts:,} steps refill it before learning goes on.")
    model.policy.load_state_dict(checkpoint["policy"])
    model.policy.optimizer.load_state_dict(checkpoint["optimizer"])
    vars(model).update(checkpoint["progress"])
    model.ep_info_buffer = deque(checkpoint["recent_episodes"], maxlen=model._stats_window_size)
    model.ep_success_buffer = deque(maxlen=model._stats_window_size)
    model.callback_states = checkpoint["callbacks"]
    if not restore_vec_env(model.env, checkpoint["env"]):
        print("This env cannot be put back in the middle of a game, so new games start.")
        model._last_obs = None
        model.env.seed((model.seed or 0) + model.num_timesteps)
    if (now := _platform(model)) != checkpoint["platform"]:
        print(f"The checkpoint was made with {checkpoint['platform']} and goes on with {now}: rounding will differ.")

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
