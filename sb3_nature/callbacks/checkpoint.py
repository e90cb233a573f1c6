"""When to checkpoint: at the start, on a clock, on a step count, on a signal and at the end."""

import pickle
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sb3_nature import schedules
from sb3_nature.callbacks.folders import FolderCallback
from sb3_nature.checkpoints import write_checkpoint
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import CheckpointError, Interrupted, RunStopped
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run, is_zoo_folder
from sb3_nature.system.files import InUse, replacing
from sb3_nature.system.notebook import in_notebook
from sb3_nature.system.signals import noting_signals

_SAME_PRESS_SECONDS = 0.5  # a launcher, such as `uv run`, may pass on a Ctrl-C that has reached us too


def save_for_playing(model: NatureDQN, path: Path, statistics_folder: Path) -> None:
    """Save the zip and, if the env has `VecNormalize`, its statistics."""
    model.save(path)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        with replacing(statistics_folder / names.NORMALIZATION) as scratch:
            normalizer.save(str(scratch))


class RunCheckpointCallback(FolderCallback):
    """Keeps `checkpoint/` of a run folder fresh. On SIGINT, SIGTERM or SIGHUP it saves, then raises `RunStopped`.

    In a notebook an interrupt raises `Interrupted` instead. A second Ctrl-C raises `KeyboardInterrupt` at once,
    and the checkpoint before stays.

    :param folder: the run folder. Another run's files there are moved to `earlier_N/`.
    :param seconds: between checkpoints
    :param save_freq: agent steps between checkpoints, as well
    :param save_model: called with the model after each checkpoint, to save a zip that can be watched meanwhile.
        By default that is `last_model.zip`.
    """

    model: NatureDQN
    runs_last = True
    file = names.CHECKPOINT

    def __init__(
        self,
        folder: Path | str,
        seconds: float = 540,
        save_freq: int | None = None,
        save_model: Callable[[NatureDQN], None] | None = None,
    ) -> None:
        super().__init__()
        self.folder, self.seconds, self.save_freq, self.save_model = Path(folder), seconds, save_freq, save_model
        self._saved_step: int | None = None
        self._handlers = ExitStack()

    def _is_resumed(self) -> bool:
        return self._is_resumed_here()

    def _start_over(self) -> None:
        self._saved_step = None

    def _make_room(self) -> None:
        if is_zoo_folder(self.folder):
            raise CheckpointError(
                f"{self.folder} holds a run of the zoo. Go on with it by `sb3-nature resume`, or choose another folder."
            )
        super()._make_room()

    def _on_training_start(self) -> None:
        self._saved_at = time.monotonic()
        if not is_zoo_folder(self.folder):  # the zoo's manager holds its own
            self._handlers.enter_context(Run(self.folder, "").held())
        self._handlers.enter_context(noting_signals(self._note_signal))
        if not (self.folder / names.CHECKPOINT).exists():
            self._save()

    def _note_signal(self, number: int) -> None:
        if not self.model.stop_signal:
            self.model.stop_signal, self._signalled_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self._signalled_at + _SAME_PRESS_SECONDS:
            raise KeyboardInterrupt

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        model, step = self.model, self.model.num_timesteps
        # The last checkpoint is taken here, ahead of the last update, so that a longer run can go on from it exactly.
        ending = step >= model._total_timesteps or model.stop_requested
        counted = self.save_freq and schedules.multiples_between(self._saved_step or 0, step, self.save_freq)
        if ending or counted or model.stop_signal or time.monotonic() - self._saved_at >= self.seconds:
            try:
                self._save()
            except InUse as error:
                if ending or model.stop_signal:
                    raise
                print(f"{error.strerror} The run goes on, and its next checkpoint tries again.", flush=True)
                self._saved_at = time.monotonic()
        if model.stop_signal == signal.SIGINT and in_notebook():
            raise Interrupted(f"Interrupted at step {step:,}. The run is saved in {self.folder}, and can go on.")
        if model.stop_signal:
            raise RunStopped(128 + model.stop_signal)

    def _save(self) -> None:
        self._saved_step = self.model.num_timesteps
        write_checkpoint(self.model, self.folder)
        (self.save_model or self._save_last_model)(self.model)
        self._saved_at = time.monotonic()

    def _save_last_model(self, model: NatureDQN) -> None:
        try:
            save_for_playing(model, self.folder / names.LAST_MODEL, self.folder)
        except (TypeError, pickle.PicklingError) as error:
            print(f"The checkpoint is written, but SB3 cannot save this model as a zip: {error}.", flush=True)
            self.save_model = lambda _: None

    def _on_training_end(self) -> None:
        if not self.save_model:  # the checkpoint was taken ahead of the last update
            self._save_last_model(self.model)

    def on_learn_exit(self) -> None:
        self._handlers.close()

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._saved_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved_step = state["step"]
