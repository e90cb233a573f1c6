"""The papers' smooth measure of progress: the mean max Q of a fixed set of states."""

from pathlib import Path
from typing import Any

import numpy as np
import torch as th

from sb3_nature.arena import Player
from sb3_nature.buffers.base import ColumnReplayBuffer
from sb3_nature.callbacks.folders import FolderCallback
from sb3_nature.callbacks.periodic import PeriodicCallback
from sb3_nature.runs import names
from sb3_nature.system.files import Leniency, write_text

_N_STATES = 500
_BATCH = 50


class HeldOutQCallback(PeriodicCallback, FolderCallback):
    """Draws 500 states from the replay once the warm-up is over and it holds that many, and logs their mean max Q.

    :param period: in agent steps
    """

    file = names.HELD_OUT_Q

    def __init__(self, folder: Path | str, period: int = 10_000) -> None:
        super().__init__(period)
        self.folder, self._leniency = Path(folder), Leniency()
        self._start_over()

    def _start_over(self) -> None:
        self.states: th.Tensor | None = None
        self.csv = "step,mean_max_q\n"

    def _write(self, patient: bool = False) -> None:
        with self._leniency:
            write_text(self.folder / self.file, self.csv, patient)

    def _on_training_start(self) -> None:
        self._write()
        super()._on_training_start()

    def _on_training_end(self) -> None:
        self._write(patient=True)

    def _is_due(self, step: int) -> bool:
        if self.states is not None:
            return super()._is_due(step)
        model = self.model
        warm = model.replay_size >= min(max(model.learning_starts, _N_STATES), model.replay_buffer.buffer_size)
        return warm and step >= model.learning_starts and isinstance(model.replay_buffer, ColumnReplayBuffer)

    def _on_period(self) -> bool:
        model = self.model
        if self.states is None:
            rng = np.random.default_rng(model.seed)  # not the global generator: logging must not change the run
            slots = rng.choice(model.replay_size, min(_N_STATES, model.replay_size), replace=False)
            self.states = model.replay_buffer.transitions(slots, model.get_vec_normalize_env()).observations  # type: ignore[attr-defined]
        assert self.states is not None
        player = Player(model.q_net, epsilon=0.0)
        with player.playing(seed=[model.seed or 0]):
            values = [player.q_values(batch.cpu()).max(1) for batch in self.states.split(_BATCH)]
        mean = float(np.concatenate(values).mean())
        self.logger.record("train/held_out_q", mean)
        self.csv += f"{model.num_timesteps},{mean:.6g}\n"
        self._write()
        return True

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "states": self.states, "csv": self.csv}
