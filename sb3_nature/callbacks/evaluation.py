"""Periodic evaluation by the paper's protocol, with the files of SB3's `EvalCallback`."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.type_aliases import GymEnv

from sb3_nature import settings
from sb3_nature.callbacks.folders import FolderCallback
from sb3_nature.callbacks.periodic import PlayingCallback
from sb3_nature.protocol import EVALUATION_EPSILON
from sb3_nature.runs import names
from sb3_nature.runs.model_zips import plain_attributes
from sb3_nature.system.files import Leniency, replacing, waiting_for


class GameEvalCallback(PlayingCallback, FolderCallback):
    """Plays fresh, whole games, adds them to `evaluations.npz` and keeps the best model as `best_model.zip`.

    :param make_env: makes one env as the agent sees it, with its frame cap
    :param folder: the run folder
    :param eval_freq: in agent steps
    """

    file = names.PERIODIC_EVALUATIONS

    def __init__(
        self,
        make_env: Callable[[], GymEnv],
        folder: Path | str,
        eval_freq: int = 250_000,
        n_eval_episodes: int = 5,
        epsilon: float = EVALUATION_EPSILON,
        verbose: int = 1,
    ) -> None:
        super().__init__(make_env, eval_freq, verbose)
        self.folder = Path(folder)
        self.n_eval_episodes = settings.whole(1)("n_eval_episodes", n_eval_episodes)
        self.epsilon = epsilon
        self._leniency = Leniency()
        self._start_over()

    def _start_over(self) -> None:
        self.history: dict[str, list[Any]] = {"timesteps": [], "results": [], "ep_lengths": []}
        self._best_here = -math.inf  # its zip may be waiting under another name

    def _best_score(self) -> float:
        # The score is in the zip itself: after a kill, the zip can be newer than the checkpoint.
        best = self.folder / names.BEST_MODEL
        return plain_attributes(best).get("evaluation_score", -math.inf) if best.exists() else -math.inf

    def _on_period(self) -> bool:
        if (games := self._play(self.n_eval_episodes, self.epsilon, stream=0)) is None:
            return False
        step, scores, frames = self.model.num_timesteps, [g.score for g in games], [g.frames for g in games]
        mean = float(np.mean(scores))
        if best := mean > max(self._best_score(), self._best_here):
            self._best_here = vars(self.model)["evaluation_score"] = mean
            with self._leniency:
                self.model.save(self.folder / names.BEST_MODEL)
            del vars(self.model)["evaluation_score"]
        for column, value in zip(self.history.values(), (step, scores, frames), strict=True):
            column.append(value)
        self._update_files(patient=False)
        self.logger.record("eval/mean_reward", mean)
        self.logger.record("eval/mean_ep_length", float(np.mean(frames)))
        self.logger.dump(step)
        if self.verbose:
            summary = f"{mean:.1f} +/- {np.std(scores):.1f} over {len(games)} games"
            print(f"Evaluation at step {step:,}: {summary}{', the best so far' if best else ''}", flush=True)
        return True

    def _update_files(self, patient: bool) -> None:
        path = self.folder / names.PERIODIC_EVALUATIONS
        with self._leniency, replacing(path, patient) as scratch, scratch.open("wb") as file:
            np.savez(file, **self.history)  # type: ignore[arg-type]
        with suppress(OSError):  # usually there is none
            waiting_for(best := self.folder / names.BEST_MODEL).replace(best)

    def _on_training_end(self) -> None:
        if self.history["timesteps"]:
            self._update_files(patient=True)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "history": self.history}
