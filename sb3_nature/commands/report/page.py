"""Writing `report.html`, `summary.csv` and the figures."""

import base64
import csv
import io
from pathlib import Path
from statistics import fmean

import jinja2

from sb3_nature import reference
from sb3_nature.commands.report import figures
from sb3_nature.commands.report.aggregates import HUMAN_LEVEL, aggregate
from sb3_nature.runs.curves import save_figure
from sb3_nature.runs.logs import WINDOW
from sb3_nature.runs.results import Entry, collect
from sb3_nature.runs.seed_curves import seed_curves
from sb3_nature.system.files import write_text

_COLUMNS = (
    "env,setting,seeds,mean,std,human_normalized,score_source,paper_random,paper_human,paper_dqn,scores,left_out,"
    "steps,protocol,algorithm,target,steps_to_target,median_steps_to_target,share,minutes"
)


def _as_text(name: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(("\t", "\r")) else name


def _summary(entries: list[Entry], target: float | None) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_COLUMNS.split(","))
    for entry in entries:
        paper = reference.scores().get(entry.game, {})
        writer.writerow(
            [
                *(_as_text(entry.env), _as_text(entry.setting), len(entry.scores), entry.mean, entry.std),
                fmean(entry.normalized) if entry.normalized else None,
                ("evaluation" if entry.evaluated else "training") if entry.scores else None,
                *(paper.get(name) for name in ("random", "human", "dqn")),
                str(entry.scores),
                _as_text("; ".join(f"{result.name} ({result.state})" for result in entry.left_out)),
                *(str(entry.steps), entry.protocol, _as_text(entry.algorithm)),
                *(
                    (target, str(entry.steps_to_target), entry.median_steps_to_target)
                    if target is not None
                    else [None] * 3
                ),
                *(fmean(entry.shares) if entry.shares else None, str(entry.minutes)),
            ]
        )
    return text.getvalue()


def write_report(folder: Path, target: float | None = None, window: int | None = None) -> list[Path]:
    """Write the page, the table and the figures into `folder`, and return their paths.

    :param target: give the steps until the mean of `window` training games first reached this score
    """
    entries = collect(folder, window, target)
    settings = list(dict.fromkeys(entry.setting for entry in entries))
    drawn = {
        folder / "report_curves.png": seed_curves(entries, window or WINDOW, published=True),
        folder / "report_minutes.png": seed_curves(entries, window or WINDOW, "minutes"),
        folder / "report_games.png": figures.human_level_bars(entries, settings),
    }
    for path, figure in drawn.items():
        save_figure(figure, path, dpi=150 if len(entries) < 50 else 100) if figure else path.unlink(missing_ok=True)
    curves, minutes, bars = (figure and path.read_bytes() for path, figure in drawn.items())
    normalized = {name: [e.normalized for e in entries if e.setting == name and e.normalized] for name in settings}
    shares = {name: [e.shares for e in entries if e.setting == name and e.shares] for name in settings}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    templates.filters["score"] = lambda value: f"{value:,.1f}"
    templates.filters["share"] = lambda value: f"{value:,.2f}"
    templates.filters["mean"] = fmean
    templates.filters["png"] = lambda data: "data:image/png;base64," + base64.b64encode(data).decode()
    page = templates.get_template("template.html").render(
        title=folder.resolve().name,
        entries=entries,
        results=[result for entry in entries for result in entry.results],
        aggregates={name: aggregate(scores) for name, scores in normalized.items() if scores},
        shares={name: aggregate(each).median for name, each in shares.items() if each},
        paper=reference.scores(),
        human_level=HUMAN_LEVEL,
        curves=curves,
        minutes=minutes,
        bars=bars,
        target=target,
        window=window or WINDOW,
    )
    paths = folder / "report.html", folder / "summary.csv"
    for path, text in zip(paths, (page, _summary(entries, target)), strict=True):
        write_text(path, text)
    return [*paths, *(path for path, figure in drawn.items() if figure)]
