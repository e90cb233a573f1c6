"""The steps of `sb3-nature sweep`."""

import argparse
import importlib.util
import sys

from sb3_nature import settings
from sb3_nature.commands.sweep.plan import make_plan
from sb3_nature.errors import UserError
from sb3_nature.runs.folder import command_line
from sb3_nature.runs.study import add_cells
from sb3_nature.system.machine import free_memory, usable_cores
from sb3_nature.zoo.config_files import import_packages

_CELL_OPTIONS = ("device", "threads", "eval_freq", "save_freq", "episodes", "keep_replay", "gym_packages")


def sweep(args: argparse.Namespace) -> None:
    study = args.folder.resolve()
    pairs = (text.partition("=") for text in args.resources)
    resources = {name: settings.number(0, above=True)(f"--resources {name}", amount) for name, _, amount in pairs}
    import_packages(args.gym_packages)
    plan = make_plan(args.env, args.conf, args.vary, args.seeds, args.n_timesteps, args.arm)
    for name, algorithm in plan.algorithms if args.arm else ():  # a name is no proof of what the config has switched on
        print(f"{name}: {algorithm}")
    left = [cell for cell in plan.cells if not cell.is_done(study, args.episodes)]
    print(
        f"{len(plan.cells)} cells in {args.folder}: {len(plan.cells) - len(left)} done, {len(left)} to run.", flush=True
    )
    if args.dry_run:
        for each in plan.cells:
            state = each.run(study).state()
            print(f"{each}: {'shorter than planned' if state == 'finished' and not each.is_trained(study) else state}")
        return None
    if importlib.util.find_spec("distributed") is None:
        raise UserError(
            "A sweep needs Dask. Install the `sweep` extra: pip install '.[sweep]' in the project's folder."
        )
    from sb3_nature.commands.sweep.cluster import run_cells

    add_cells(study, plan.cells)
    workers = args.workers or max(min(usable_cores() // args.threads, int(free_memory() / plan.bytes_per_run)), 1)
    options = {name: getattr(args, name) for name in _CELL_OPTIONS}
    failures = run_cells(left, study, options, args.scheduler, workers, resources) if left else {}
    print(f"For the report:\n  {command_line('sb3-nature', 'report', args.folder)}", flush=True)
    for cell, reason in failures.items():
        print(f"Failed: {cell}: {reason}", file=sys.stderr)
    if failures:
        raise UserError(f"{len(failures)} of {len(plan.cells)} cells failed. The same command tries them again.")
