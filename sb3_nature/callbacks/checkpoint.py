"""When to checkpoint: at the start, on a clock, on a step count, on a signal and at the end."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_nature import schedules
from sb3_nature.checkpoints import write_checkpoint
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import CheckpointError, RunStopped
from sb3_nature.runs import names
from sb3_nature.system.files import InUse
from sb3_nature.system.signals import noting_signals

_SAME_PRESS_SECONDS = 0.5  # a launcher, such as `uv run`, may pass on a Ctrl-C that has reached us too


class RunCheckpointCallback(BaseCallback):
    """Keeps `checkpoint/` of a run folder fresh. On SIGINT, SIGTERM or SIGHUP it saves, then raises `RunStopped`.

    A second Ctrl-C raises `KeyboardInterrupt` at once, and the checkpoint before stays.

    :param folder: the run folder. One that holds another run's checkpoint is refused.
    :param seconds: between checkpoints
    :param save_freq: agent steps between checkpoints, as well
    :param save_model: called with the model after each checkpoint, to save a zip that can be watched meanwhile
    """

    model: NatureDQN
    runs_last = True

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

    def _init_callback(self) -> None:
        resuming = any(name.startswith(type(self).__name__) for name in self.model.callback_states)
        continuing = self._saved_step is not None and self.model.num_timesteps >= self._saved_step
        if (self.folder / names.CHECKPOINT).exists() and not (resuming or continuing):
            raise CheckpointError(
                f"{self.folder} already holds a checkpoint. Go on from it with "
                "sb3_nature.checkpoints.resume(model, folder) and reset_num_timesteps=False, or choose another folder."
            )

    def _on_training_start(self) -> None:
        self._saved_at = time.monotonic()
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
        if model.stop_signal:
            raise RunStopped(128 + model.stop_signal)

    def _save(self) -> None:
        self._saved_step = self.model.num_timesteps
        write_checkpoint(self.model, self.folder)
        if self.save_model:
            self.save_model(self.model)
        self._saved_at = time.monotonic()

    def on_learn_exit(self) -> None:
        self._handlers.close()

    def state_dict(self) -> dict[str, Any]:
        return {"step": self._saved_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved_step = state["step"]
