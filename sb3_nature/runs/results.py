"""What runs have come to, and which of them are seeds of one setting."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median, stdev

import pandas as pd

from sb3_nature import reference, settings
from sb3_nature.errors import UserError
from sb3_nature.protocol import game_name
from sb3_nature.runs.curves import thinned
from sb3_nature.runs.folder import Run
from sb3_nature.runs.logs import WINDOW, read_games
from sb3_nature.runs.loose import CallbackRun
from sb3_nature.runs.scores import GAMES, read_score
from sb3_nature.runs.study import read_cells


@dataclass
class Result:
    name: str  #: the run's path within the folder
    env: str
    setting: str
    seed: int | None
    state: str = "unreadable"
    score: float | None = None  #: only of a finished run
    evaluated: bool = False  #: if not, the score is the mean of the last 100 training games
    curve: pd.DataFrame | None = None
    protocol: str = ""  #: of the score
    steps: int | None = None  #: those that it really took
    algorithm: str = ""  #: in words
    learned: bool = True
    steps_to_target: int | None = None
    #: What the seeds of one setting must agree in: their settings, and then their length in words
    kind: tuple[str, str] = ("", "")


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
    def shares(self) -> list[float]:
        """Each seed's part of the way from random play to the paper's DQN; none outside the paper's games."""
        return [value for score in self.scores if (value := reference.share(self.game, score)) is not None]

    @property
    def minutes(self) -> list[float]:
        """Of training, to each seed's last game."""
        return [round(float(result.curve.minutes.iloc[-1]), 2) for result in self.scored if result.curve is not None]

    @property
    def evaluated(self) -> bool:
        return all(result.evaluated for result in self.results if result.score is not None)

    @property
    def scored(self) -> list[Result]:
        return [result for result in self.results if result.score is not None]

    @property
    def protocol(self) -> str:
        return "; ".join(dict.fromkeys(result.protocol for result in self.scored))

    @property
    def steps(self) -> list[int]:
        return [result.steps for result in self.scored if result.steps is not None]

    @property
    def steps_to_target(self) -> list[int | None]:
        return [result.steps_to_target for result in self.scored]

    @property
    def median_steps_to_target(self) -> float | None:
        """A seed that never got there counts as the slowest. If half of them did not, there is no median."""
        middle = median([math.inf if steps is None else steps for steps in self.steps_to_target] or [math.inf])
        return None if middle == math.inf else middle

    @property
    def algorithm(self) -> str:
        named = next((result.algorithm for result in self.results if result.algorithm), "")
        idle = sum(not result.learned for result in self.scored)
        return named + f". {idle} run(s) ended before the first update, and learned nothing" * bool(idle)

    @property
    def left_out(self) -> list[Result]:
        return [result for result in self.results if result.score is None]


def _setting(run: Run) -> str:
    """Name a run outside a sweep by what its command changed, so that only like runs count as seeds of one setting."""
    if isinstance(run, CallbackRun):
        return f"{settings.in_words(run.settings)}" if run.saved else run.name
    args = run.args
    words = [] if args.get("algo") == "dqn" else [str(args.get("algo"))]
    words += [str(args.get("conf_file") or "default")] if args.get("conf_file") or not args.get("trained_agent") else []
    words += [
        f"{key}={value}" for key, value in {**(args.get("hyperparams") or {}), **(args.get("env_kwargs") or {})}.items()
    ]
    if args.get("trained_agent"):
        words.append(f"from {args['trained_agent']}")
    if (steps := run.status().get("planned_steps") or args.get("n_timesteps") or 0) > 0:
        words.append(f"{steps:,} steps")
    return " ".join(words if run.status() or args.get("algo") != "dqn" else ["stock", *words])


def _name_in_study(run: Run) -> str | None:
    folder = run.location.resolve()
    named = (cell for study in folder.parents[3:4] for cell in read_cells(study) if cell.run(study).folder == folder)
    return next((cell.setting for cell in named), None)


def _describe(result: Result, run: Run) -> None:
    status, record = run.status(), run.settings
    result.steps, result.learned = status.get("steps"), status.get("updates") != 0
    if not run.params_folder.exists() or not record:
        return
    algo = run.args.get("algo") if isinstance(run, CallbackRun) or (run.params_folder / "args.yml").exists() else "dqn"
    result.algorithm = settings.in_words(record) if algo == "dqn" else str(algo)
    length = f"{planned:,} steps" if (planned := status.get("planned_steps")) else ""
    if extended := status.get("extended_at"):
        length += f", extended at {', '.join(f'{step:,}' for step in extended)}"
    for step, changed in status.get("changed_at", ()):
        length += (words := f", with {', '.join(changed)} changed at step {step:,}")
        result.algorithm += words
    rest = settings.without_defaults({name: value for name, value in record.items() if name != "n_timesteps"})
    result.kind = repr(sorted(rest.items())), length


def _split_unlike(results: list[Result]) -> list[list[Result]]:
    """Split runs of one name into those with the same settings and length, and name the parts apart."""
    kinds = list(dict.fromkeys(result.kind for result in results if result.score is not None)) or [results[0].kind]
    records, lengths = (list(dict.fromkeys(each)) for each in zip(*kinds, strict=True))
    parts: dict[tuple[str, str], list[Result]] = {kind: [] for kind in kinds}
    for result in results:
        parts.setdefault(result.kind if result.kind in parts else kinds[-1], []).append(result)
    for (record, length), part in parts.items():
        marks = [f"settings {records.index(record) + 1}"] * (len(records) > 1) + [length] * (len(lengths) > 1)
        for result in part:
            result.setting += f" ({', '.join(marks)})" if marks else ""
    return list(parts.values())


def _count_each_seed_once(results: list[Result]) -> None:
    """A seed that was run twice is one sample. The first run counts, or the first that was evaluated."""
    first: dict[int | None, Result] = {}
    for result in sorted(results, key=lambda result: not result.evaluated):
        if result.score is not None and result.seed is not None and first.setdefault(result.seed, result) is not result:
            result.score, result.curve, result.state = None, None, f"the same seed as {first[result.seed].name}"


def _first_step_at(target: float, games: pd.DataFrame, window: int) -> int | None:
    """Only a mean of a full window counts, or one lucky first game would."""
    steps = games.step[games.reward.rolling(window).mean() >= target]
    return round(steps.iloc[0]) if len(steps) else None


def _result(run: Run, result: Result, window: int | None, target: float | None) -> Result:
    try:
        state, evaluation = run.state(), read_score(run)
        _describe(result, run)
        games = read_games(run, window) if state != "not started" else pd.DataFrame()
    except (UserError, OSError) as error:
        result.state = f"unreadable: {error}"
        return result
    if target is not None and not games.empty:
        result.steps_to_target = _first_step_at(target, games, window or WINDOW)
    result.state = f"failed: {run.status().get('error')}" if state == "failed" else state
    result.curve = None if games.empty else thinned(games[["step", "minutes", "rolling_reward"]]).copy()
    if result.steps is None and result.curve is not None:  # a stock run keeps no count
        result.steps = round(result.curve.step.iloc[-1])
    if state == "finished" and "mean" in evaluation:
        result.score, result.evaluated = evaluation["mean"], True
        games_played, epsilon = len(evaluation.get("scores", range(GAMES))), evaluation.get("epsilon")
        result.protocol = f"last model, {games_played} games" + ("" if epsilon is None else f" at epsilon {epsilon:g}")
    elif state == "finished" and result.curve is not None:
        result.score, result.protocol = (
            float(result.curve.rolling_reward.iloc[-1]),
            f"last {window or WINDOW} training games",
        )
    elif state == "finished":
        result.state = "finished no game"
    return result


def result_of(run: Run, name: str, window: int | None = None, target: float | None = None) -> Result:
    """Return what a run has come to.

    :param window: games in its rolling mean
    :param target: the score to which its steps are counted
    """
    try:
        setting = _name_in_study(run) or _setting(run)
        return _result(run, Result(name, run.env_id, setting, run.args.get("seed")), window, target)
    except UserError as error:
        return Result(name, run.params_folder.name, "unknown", None, f"unreadable: {error}")


def results_under(folder: Path, window: int | None = None, target: float | None = None) -> list[Result]:
    """Return those of every run under `folder`, and of every cell that a sweep there has planned."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give a sweep's folder, or a zoo log folder such as logs.")
    cells = {cell.run(folder).folder: cell for cell in read_cells(folder)}
    results = []
    for path, cell in cells.items():
        results.append(_result(cell.run(folder), Result(str(path.relative_to(folder)), *cell.key), window, target))
        if results[-1].score is not None and not cell.is_trained(folder):
            results[-1].score, results[-1].state = None, "shorter than planned"
    for run in [*Run.all_under(folder), *CallbackRun.all_under(folder)]:
        if run.folder not in cells:
            results.append(result_of(run, str(run.folder.relative_to(folder)), window, target))
    if not results:
        raise UserError(f"There are no runs under {folder}. Give a sweep's folder, or a zoo log folder such as logs.")
    return results


def grouped(results: list[Result]) -> list[Entry]:
    groups = defaultdict(list)
    for result in results:
        groups[result.env, result.setting].append(result)
    parts = [part for key in sorted(groups, key=lambda key: key[0]) for part in _split_unlike(groups[key])]
    for part in parts:
        _count_each_seed_once(part)
    return [Entry(part[0].env, part[0].setting, part) for part in parts]


def collect(folder: Path, window: int | None = None, target: float | None = None) -> list[Entry]:
    return grouped(results_under(folder, window, target))
