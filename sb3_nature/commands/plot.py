"""`sb3-nature plot`: the curves of single runs, or the mean and spread of each setting's seeds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sb3_nature import reference
from sb3_nature.errors import UserError
from sb3_nature.runs import names
from sb3_nature.runs.curves import Curves, draw_curves, save_figure
from sb3_nature.runs.finding import is_run, open_run
from sb3_nature.runs.folder import Run
from sb3_nature.runs.logs import WINDOW, read_games, read_log
from sb3_nature.runs.loose import ZipRun
from sb3_nature.runs.results import Entry, grouped, result_of, results_under
from sb3_nature.runs.seed_curves import seed_curves


def _run_names(runs: Sequence[Run]) -> list[str]:
    short = [run.name for run in runs]
    return short if len(set(short)) == len(short) else [str(run.location) for run in runs]


def _draw_runs(runs: Sequence[Run], labels: Sequence[str], path: Path, window: int | None, x: str) -> None:
    curves = []
    for run, label in zip(runs, labels, strict=True):
        held_out = run.file(names.HELD_OUT_Q)
        values = read_log(held_out, ["step", "mean_max_q"]) if held_out.exists() else None
        curves.append(Curves(label, read_games(run, window), values))
    title = ", ".join(dict.fromkeys(run.game for run in runs))  # with several games, it matches no published one
    in_zip = all(isinstance(run, ZipRun) for run in runs)
    published = reference.published_curves(title) if x == "steps" and not in_zip else {}
    note = ": the last games, which are all that a zip keeps" * in_zip
    draw_curves(curves, path, title + note, reference.random_score(title), published, x)


def _labelled(entries: list[Entry], labels: Sequence[str]) -> list[Entry]:
    settings = list(dict.fromkeys(entry.setting for entry in entries))
    if len(set(labels)) != len(settings) or len(labels) != len(settings):
        raise UserError(
            f"--labels has {len(set(labels))} different label(s) for {len(settings)} setting(s). "
            f"Give one for each, in this order: {'; '.join(settings)}."
        )
    new = dict(zip(settings, labels, strict=True))
    for old, label in new.items():
        print(f"{label}: {old}")
    return [replace(entry, setting=new[entry.setting]) for entry in entries]


def plot(
    sources: Sequence[Run | Path], path: Path | None, labels: Sequence[str] | None, window: int | None, x: str
) -> Path:
    """Draw runs, zips and folders of runs, and return the figure's file."""
    opened = [
        each if isinstance(each, Run) or (each.is_dir() and not is_run(each)) else open_run(each) for each in sources
    ]
    runs = [each for each in opened if isinstance(each, Run)]
    only_runs = len(runs) == len(opened)
    if len(opened) > 1:
        path = path or Path("comparison.png")
    path = path or (runs[0].file(names.PLOT) if runs else Path(opened[0], names.PLOT))  # type: ignore[arg-type]
    results = []
    for each in opened:
        if isinstance(each, Path):
            results += results_under(each, window)
        elif read_games(each).empty:
            raise UserError(f"{each.location} has finished no game yet, so there is nothing to plot.")
        else:
            results.append(result_of(each, str(each.location), window))
    if only_runs and labels and len(labels) == len(runs):  # the labels say which runs belong together
        keys = dict.fromkeys((result.env, label) for result, label in zip(results, labels, strict=True))
        pairs = list(zip(results, labels, strict=True))
        entries = [Entry(*key, [result for result, label in pairs if (result.env, label) == key]) for key in keys]
    else:
        entries = _labelled(grouped(results), labels) if labels else grouped(results)
    if only_runs and all(sum(result.curve is not None for result in entry.results) == 1 for entry in entries):
        _draw_runs(runs, labels if labels and len(labels) == len(runs) else _run_names(runs), path, window, x)
    elif all(result.curve is None for result in results):
        raise UserError("None of these runs has finished a game yet, so there is nothing to plot.")
    else:
        for result in (result for result in results if result.state != "finished"):
            print(
                f"{result.name} is {'left out' if result.curve is None else 'drawn as far as it got'}: {result.state}"
            )
        save_figure(seed_curves(entries, window or WINDOW, x), path)
    return path
