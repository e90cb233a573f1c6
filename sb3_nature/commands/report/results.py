"""What each run under a folder has come to."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd

from sb3_nature import reference
from sb3_nature.errors import UserError
from sb3_nature.protocol import game_name
from sb3_nature.runs.curves import thinned
from sb3_nature.runs.folder import Run
from sb3_nature.runs.logs import read_games
from sb3_nature.runs.study import read_cells


@dataclass
class Result:
    name: str  #: the run's path within the folder
    env: str
    setting: str
    seed: int | None
    state: str
    score: float | None = None  #: only of a finished run
    evaluated: bool = False  #: if not, the score is the mean of the last 100 training games
    curve: pd.DataFrame | None = None


@dataclass
class Entry:
    """The runs of one env and setting."""

    env: str
    setting: str
    results: list[Result]

    @property
    def game(self) -> str:
        return game_name(self.env)

    @property
    def scores(self) -> list[float]:
        return [result.score for result in self.results if result.score is not None]

    @property
    def mean(self) -> float | None:
        return fmean(self.scores) if self.scores else None

    @property
    def std(self) -> float | None:
        return stdev(self.scores) if len(self.scores) > 1 else None

    @property
    def normalized(self) -> list[float]:
        """The human-normalised score of each seed; none outside the paper's games."""
        return [value for score in self.scores if (value := reference.human_normalized(self.game, score)) is not None]

    @property
    def evaluated(self) -> bool:
        return all(result.evaluated for result in self.results if result.score is not None)

    @property
    def left_out(self) -> list[Result]:
        return [result for result in self.results if result.score is None]


def _setting(run: Run) -> str:
    """Name a run outside a sweep by what its command changed, so that only like runs count as seeds of one setting."""
    args = run.args
    words = [] if args.get("algo") == "dqn" else [str(args.get("algo"))]
    words.append(str(args.get("conf_file") or "default"))
    words += [
        f"{key}={value}" for key, value in {**(args.get("hyperparams") or {}), **(args.get("env_kwargs") or {})}.items()
    ]
    if (steps := run.status().get("planned_steps") or args.get("n_timesteps") or 0) > 0:
        words.append(f"{steps:,} steps")
    return " ".join(words if run.status() or args.get("algo") != "dqn" else ["stock", *words])


def _result(run: Run, name: str, env: str, setting: str, seed: int | None) -> Result:
    result = Result(name, env, setting, seed, "unreadable")
    try:
        state, evaluation = run.state(), run.evaluation()
        games = read_games(run) if state != "not started" else pd.DataFrame()
    except (UserError, OSError) as error:
        result.state = f"unreadable: {error}"
        return result
    result.state = f"failed: {run.status().get('error')}" if state == "failed" else state
    result.curve = None if games.empty else thinned(games[["step", "rolling_reward"]]).copy()
    if state == "finished" and "mean" in evaluation:
        result.score, result.evaluated = evaluation["mean"], True
    elif state == "finished" and result.curve is not None:
        result.score = float(result.curve.rolling_reward.iloc[-1])
    elif state == "finished":
        result.state = "finished no game"
    return result


def collect(folder: Path) -> list[Entry]:
    """Return the entries of every run under `folder`, and of every cell that a sweep there has planned."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give a sweep's folder, or a zoo log folder such as logs.")
    cells = {cell.run(folder).folder: cell for cell in read_cells(folder)}
    results = []
    for path, cell in cells.items():
        results.append(_result(cell.run(folder), str(path.relative_to(folder)), *cell.key))
        if results[-1].score is not None and not cell.is_trained(folder):
            results[-1].score, results[-1].state = None, "shorter than planned"
    for run in Run.all_under(folder):
        if run.folder not in cells:
            name = str(run.folder.relative_to(folder))
            try:
                results.append(_result(run, name, run.env_id, _setting(run), run.args.get("seed")))
            except UserError as error:
                results.append(Result(name, run.params_folder.name, "unknown", None, f"unreadable: {error}"))
    if not results:
        raise UserError(f"There are no runs under {folder}. Give a sweep's folder, or a zoo log folder such as logs.")
    grouped = defaultdict(list)
    for result in results:
        grouped[result.env, result.setting].append(result)
    return [Entry(*key, runs) for key, runs in sorted(grouped.items(), key=lambda item: item[0][0])]
