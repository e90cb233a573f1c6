"""The `sb3-nature` command. Each subcommand imports what it needs, so that none waits for the others' libraries."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sb3_nature import api, settings
from sb3_nature.errors import UserError, one_line_errors


def _typed(rule: settings.Rule) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            return rule("it", text)
        except UserError as error:
            raise argparse.ArgumentTypeError(f"{text} is not valid:{str(error).partition('valid:')[2]}") from error

    return read


_COUNT, _SEED = _typed(settings.whole(1)), _typed(settings.whole(0, 2**31))


def _run(args: argparse.Namespace) -> api.Run:
    if args.gym_packages:
        from sb3_nature.zoo.config_files import import_packages

        import_packages(args.gym_packages)
    return api.Run(args.run, args.env)


def _evaluate(args: argparse.Namespace) -> None:
    _run(args).evaluate(args.episodes, args.seed, args.best, args.epsilon)


def _plot(args: argparse.Namespace) -> None:
    api.plot(*args.runs, output=args.output, labels=args.labels, window=args.window, x=args.x)


def _video(args: argparse.Namespace) -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    _run(args).video(args.output, args.seed, args.best, args.panel, args.saliency, args.seconds, args.overwrite)


def _resume(args: argparse.Namespace) -> None:
    api.Run(args.run).resume(args.n_timesteps, args.device, args.num_threads)


def _sweep(args: argparse.Namespace) -> None:
    from sb3_nature.commands.sweep.command import sweep

    sweep(args)


def _report(args: argparse.Namespace) -> None:
    from sb3_nature.commands.report import write_report

    print("Wrote", ", ".join(map(str, write_report(args.folder, args.target, args.window))))


def _add_sweep_options(sweep: argparse.ArgumentParser) -> None:
    add = sweep.add_argument
    add("--env", nargs="+", required=True, help="env ids, or the game sets `nature` (49 games) and `nips2013` (7)")
    add("--conf", nargs="+", default=["default"], help="presets, files, or `default` for each game's own file")
    add("--seeds", nargs="+", type=_SEED, default=[0], help="default: 0")
    add(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="a setting as an axis, such as `--vary target_network true false`; with one value, a fixed setting",
    )
    add(
        "--arm",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "KEY:VALUE"),
        help="a named setting, such as `--arm Double double_q:true`; give one for each",
    )
    add("--gym-packages", nargs="+", default=[], metavar="MODULE", help="modules that register your own envs")
    add("-n", "--n-timesteps", type=_COUNT, help="agent steps per run; default: the config's")
    add("-f", "--folder", type=Path, default=Path("study"), help="where the runs go; default: study")
    add("--episodes", type=_COUNT, default=30, help="games in each run's final evaluation; default: 30")
    add("--eval-freq", type=int, default=-1, help="the zoo's periodic evaluation, in steps; default: none")
    add("--save-freq", type=int, default=-1, help="checkpoint every so many steps, as well as by the clock")
    add("--device", default="auto", help="cpu, cuda or auto")
    add("--threads", type=_COUNT, default=1, help="CPU threads per run; default: 1, which does most in all")
    add("--workers", type=_COUNT, help="runs at once on this machine; default: what its cores and memory allow")
    add("--scheduler", metavar="ADDRESS", help="join this Dask cluster, whose workers must see the same folder")
    add("--resources", nargs="+", default=[], metavar="NAME=AMOUNT", help="Dask resources per run, such as GPU=0.25")
    add("--keep-replay", action="store_true", help="keep the replay in finished runs' checkpoints")
    add("--dry-run", action="store_true", help="list the runs and their states, and train none")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sb3-nature", description="Work with the DQN runs that rl_zoo3.train makes.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        function: Callable[[argparse.Namespace], None], text: str, takes_run: bool = True
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(function.__name__.lstrip("_"), help=text, description=text)
        sub.set_defaults(function=function)
        if takes_run:
            sub.add_argument(
                "run",
                nargs="?",
                type=Path,
                metavar="RUN",
                help="a run folder, a zip, or a shipped agent such as Seaquest; default: the newest under logs/",
            )
        return sub

    evaluate = command(_evaluate, "score a run by the paper's protocol")
    evaluate.add_argument(
        "--episodes", type=_typed(settings.whole(1, 100_000)), default=30, help="whole games; default: 30"
    )
    evaluate.add_argument("--epsilon", type=_typed(settings.number(0, 1)), help="default: 0.05 on Atari, 0 elsewhere")

    plot = command(_plot, "draw the curves of runs, or the mean and spread of each setting's seeds", takes_run=False)
    plot.add_argument(
        "runs", nargs="*", type=Path, metavar="RUN", help="runs, zips or studies; default: the newest run under logs/"
    )
    plot.add_argument(
        "--labels", nargs="+", help="one per setting, or one per run: those with the same label are pooled"
    )
    plot.add_argument("--x", choices=("steps", "minutes"), default="steps", help="the x axis; default: steps")
    plot.add_argument(
        "-o", "--output", type=Path, help="a .png, .svg or .pdf; default: RUN/plot.png, or comparison.png"
    )

    video = command(_video, "record one whole game at true speed")
    video.add_argument("-o", "--output", type=Path, help="an .mp4 or .gif; default: a new RUN/video*.mp4")
    video.add_argument(
        "--panel", action="store_true", help="show what the agent sees, its Q-values, and the value over time"
    )
    video.add_argument("--saliency", action="store_true", help="colour the pixels on which the value depends most")
    video.add_argument("--seconds", type=_typed(settings.number(0, above=True)), help="end the video early")
    video.add_argument("--overwrite", action="store_true", help="replace the file given with -o")
    for sub in (evaluate, video):
        sub.add_argument("--seed", type=_SEED, default=0, help="the same seed gives the same games; default: 0")
        sub.add_argument("--best", action="store_true", help="use best_model.zip, not the last model")
        sub.add_argument("--env", help="the env of a zip that does not name it; with no RUN, play an agent of this env")
        sub.add_argument("--gym-packages", nargs="+", metavar="MODULE", help="modules that register your own envs")

    resume = command(_resume, "go on with a stopped run, in its own folder")
    resume.add_argument("-n", "--n-timesteps", type=_COUNT, metavar="TOTAL", help="a new total length, in agent steps")
    resume.add_argument("--device", help="cpu or cuda; default: the run's")
    resume.add_argument("--num-threads", type=_COUNT, help="default: the run's")

    _add_sweep_options(command(_sweep, "train and evaluate a grid of games, settings and seeds", takes_run=False))
    report = command(_report, "write a page, a table and figures for a folder of runs", takes_run=False)
    report.add_argument("folder", nargs="?", type=Path, default=Path("logs"), metavar="FOLDER", help="default: logs")
    report.add_argument(
        "--target", type=_typed(settings.number()), metavar="SCORE", help="give the steps to this training score"
    )
    for sub in (plot, report):
        sub.add_argument("--window", type=_COUNT, metavar="GAMES", help="games in the rolling mean; default: 100")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    if os.getcwd() not in sys.path:  # a run may name the user's own classes, which `python -m` finds there
        sys.path.append(os.getcwd())
    with one_line_errors():
        args.function(args)
