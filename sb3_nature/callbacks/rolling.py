"""Rolling reward and loss: on the console, in SB3's logger, in `rolling.csv` and in `curves.png`."""

import csv
import gc
import math
import time
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Any

from sb3_nature import settings
from sb3_nature.callbacks.folders import FolderCallback, set_aside
from sb3_nature.checkpoints.env_state import monitor_folder
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run
from sb3_nature.system.files import Leniency, append_text, write_text
from sb3_nature.system.notebook import StatusLine, in_notebook
from sb3_nature.vec_envs.access import game_of, map_envs
from sb3_nature.vec_envs.scoring import Game, Scorekeeper

COLUMNS = "episode,step,seconds,reward,length,rolling_reward,loss,rolling_loss,epsilon,updates"
_FIRST_PLOT_SECONDS = 10


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


class RollingStatsCallback(FolderCallback):
    """Logs a row per whole game, with its real score.

    :param folder: for `rolling.csv` and `curves.png`. By default that of the env's monitor file, which under the
        zoo is the run folder; with neither, no file is written. An earlier run's files move to `earlier_N/`.
    :param window: games in the rolling means
    :param print_seconds: between progress lines: 10 by default, and 2 in a notebook, where one line is updated
    :param plot_seconds: the longest time between two drawings of `curves.png`
    :param verbose: 0 prints nothing
    """

    file = names.ROLLING

    def __init__(
        self,
        folder: Path | str | None = None,
        window: int = 100,
        print_seconds: float | None = None,
        plot_seconds: float = 120,
        verbose: int = 1,
    ) -> None:
        super().__init__(verbose)
        self.folder = None if folder is None else Path(folder)
        self.window = settings.whole(1)("window", window)
        print_seconds = (2 if in_notebook() else 10) if print_seconds is None else print_seconds
        self.print_seconds = settings.number(0)("print_seconds", print_seconds)
        self.plot_seconds = settings.number(0)("plot_seconds", plot_seconds)
        self._restored: dict[str, Any] | None = None
        self._running = False
        self._leniency = Leniency()
        self._unwritten = ""  # rows that wait for another program, such as a spreadsheet, to let go of the log
        self._start_over()

    def _start_over(self) -> None:
        self.games = 0
        self.rewards: deque[float] = deque(maxlen=self.window)
        self.losses: deque[float] = deque(maxlen=self.window)
        self._loss_sum, self._loss_count, self._seconds_before = 0.0, 0, 0.0

    def _init_callback(self) -> None:
        self.folder = self.folder or map_envs(self.training_env, monitor_folder)[0]
        super()._init_callback()

    def _goes_on(self) -> bool:
        """The log itself says so, also for a model that was loaded from a zip."""
        return 0 < self.model.num_timesteps >= Run(self.folder, "").last_logged_step()

    def _on_training_start(self) -> None:
        self._line = StatusLine()
        self._title = game_of(self.training_env) or "Training"  # at the last plot, the envs may hang or be dead
        state, self._restored = self._restored, None
        if self.num_timesteps == 0:
            self._start_over()
        if self.num_timesteps == 0 or not hasattr(self, "_keeper"):
            self._keeper = Scorekeeper(self.training_env)
        if self.folder:
            self._open_log(self.folder / names.ROLLING, state["csv"] if state else None)
        if state:
            self._keeper.steps, self._keeper.rewards = state["open_games"]
            self._loss_sum, self._loss_count = state["loss"]
            self._seconds_before = state["seconds"]
        self._updates_seen = self.model._n_updates
        self._started = now = time.monotonic()
        self._printed = now, self.num_timesteps
        self._next_plot = now + min(_FIRST_PLOT_SECONDS, self.plot_seconds)
        self._running = True

    def _open_log(self, path: Path, restored: bytes | None) -> None:
        """Start the log, or take up the one that this run has written so far."""
        if restored:
            write_text(path, restored.decode())
        rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())) if path.exists() else []
        if rows and int(rows[-1]["step"]) > self.num_timesteps:  # resumed from a checkpoint that has no log
            set_aside(path.parent, only=path.name)
            rows = []
        if not rows:
            return write_text(path, COLUMNS + "\n")
        self._start_over()
        self.games, self._seconds_before = len(rows), float(rows[-1]["seconds"])
        self.rewards.extend(float(row["reward"]) for row in rows[-self.window :])
        self.losses.extend(float(row["loss"]) for row in rows[-self.window :] if row["loss"])

    @property
    def seconds(self) -> float:
        """Training time, over all the sessions of a resumed run."""
        return self._seconds_before + time.monotonic() - self._started

    def _note_loss(self) -> None:
        # The mean loss of the updates since the last step stays in the logger until the next dump, after this step.
        updates, self._updates_seen = self.model._n_updates - self._updates_seen, self.model._n_updates
        if updates and (loss := self.logger.name_to_value.get("train/loss")) is not None:
            self._loss_sum += float(loss) * updates
            self._loss_count += updates

    def _on_step(self) -> bool:
        self._note_loss()
        for game in self._keeper.step(self.locals["rewards"], self.locals["dones"], self.locals["infos"]):
            self._log_game(game)
        now = time.monotonic()
        if now >= self._printed[0] + self.print_seconds:
            self._print_progress()
        if now >= self._next_plot:
            self._plot()
            self._next_plot = time.monotonic() + min(2 * (now - self._started), self.plot_seconds)
        return True

    def _log_game(self, game: Game) -> None:
        self.games += 1
        self.rewards.append(game.score)
        if self._loss_count or self.losses:
            self.losses.append(
                float(f"{self._loss_sum / self._loss_count:.6g}") if self._loss_count else self.losses[-1]
            )
            self.logger.record("rolling/loss", fmean(self.losses))
        self._loss_sum, self._loss_count = 0.0, 0
        self.logger.record("rolling/reward", fmean(self.rewards))
        self.logger.record("rolling/games", self.games)
        if self.folder:
            loss = f"{self.losses[-1]},{fmean(self.losses):.6g}" if self.losses else ","
            row = f"{self.games},{self.num_timesteps},{self.seconds:.2f},{game.score},{game.steps},"
            row += f"{round(fmean(self.rewards), 6)},{loss},{self._epsilon:.6g},{self.model._n_updates}\n"
            self._unwritten += row
            self._write_rows()

    def _write_rows(self) -> None:
        if self.folder and self._unwritten:
            with self._leniency:
                append_text(self.folder / names.ROLLING, self._unwritten)
                self._unwritten = ""

    @property
    def _epsilon(self) -> float:
        return getattr(self.model, "exploration_rate", math.nan)

    def _print_progress(self) -> None:
        now, step = time.monotonic(), self.model.num_timesteps
        (then, step_then), self._printed = self._printed, (now, step)
        if not self.verbose or step == step_then:
            return
        speed = (step - step_then) / max(now - then, 1e-9)
        buffer = getattr(self.model, "replay_buffer", None)
        parts = [
            _clock(self.seconds),
            f"step {step:,}",
            f"game {self.games}",
            f"score {self.rewards[-1]:g}" if self.rewards else "score -",
            f"rolling {fmean(self.rewards):.1f}" if self.rewards else "rolling -",
            f"loss {fmean(self.losses):.3g}" if self.losses else "loss -",
            f"epsilon {self._epsilon:.3f}",
            f"{speed:,.0f} steps/s",
            f"replay {buffer.size() * buffer.n_envs if buffer else 0:,}",
            f"left {_clock(max(self.model._total_timesteps - step, 0) / speed)}",
        ]
        self._line.show(" | ".join(parts))

    def _plot(self) -> None:
        if self.folder is None or not self.games:
            return
        from sb3_nature.runs import curves, logs  # matplotlib and pandas take a second to load

        label = f"Last {self.window} games"
        with self._leniency:
            games = logs.read_log(self.folder / names.ROLLING, COLUMNS.split(","))
            curves.draw_curves([curves.Curves(label, games)], self.folder / names.CURVES, self._title)
        gc.collect()  # a figure is megabytes in reference cycles, and a training loop seldom triggers a full collection

    def _on_training_end(self) -> None:
        if self._running:  # the zoo calls this twice
            self._running = False
            self._seconds_before, self._started = self.seconds, time.monotonic()
            self._print_progress()
            self._write_last_rows()
            self._plot()

    def _write_last_rows(self) -> None:
        self._write_rows()
        if self.folder and self._unwritten:
            with self._leniency:
                write_text(self.folder / names.ROLLING, self._whole_log().decode())
                self._unwritten = ""

    def _whole_log(self) -> bytes:
        return (self.folder / names.ROLLING).read_bytes() + self._unwritten.encode() if self.folder else b""

    def on_learn_exit(self) -> None:
        if getattr(self.model, "stop_signal", None):
            self._on_training_end()
        elif self._running:  # an error has ended the run
            self._write_last_rows()

    def state_dict(self) -> dict[str, Any]:
        return {
            "csv": self._whole_log(),
            "open_games": (self._keeper.steps, self._keeper.rewards),
            "loss": (self._loss_sum, self._loss_count),
            "seconds": self.seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._restored = state
