"""Steps per second through the zoo's command, beside stock SB3 with the same settings, in interleaved repeats.

python benchmarks/speed.py [CASE or GROUP ...] [--repeats 3] [--run RUN]

These are short runs of other settings than the default's; `real_run.py` has the figure that a user gets.
The group `trained` starts both sides from the weights of RUN, a default Seaquest run whose replay is full.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml
from common import environment, header, row, spread, train_command

from sb3_nature.zoo import config, config_files

WARM_UP = 3000  # steps, on both sides: the speed after it does not depend on its length
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}
LATE = {"exploration_initial_eps": 0.1}  # as in the last 90% of a default run, when most actions need the network


@dataclass
class Case:
    game: str = "Seaquest"
    preset: str | None = None
    params: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    device: str = "cpu"
    cores: int | None = None
    copies: int = 1  # runs at once
    steps: int = 3000  # timed
    stock_steps: int = 1000
    peer: Case | None = None  # another case of ours, in place of stock SB3
    restored: tuple[str, ...] = ()  # of the run's checkpoint


CPU = {
    **{game.lower(): Case(game) for game in ("Seaquest", "Breakout", "MsPacman", "Pong", "Qbert")},
    "enduro": Case("Enduro"),  # the whole screen moves, so few patches repeat
    "late": Case(params=LATE),
    "fp32": Case(params={"precision": "fp32"}),
    "avx2": Case(variables=AVX2),
    "one-core": Case(cores=1, stock_steps=600),
    "two-runs": Case(copies=2, stock_steps=200),
    "paper": Case(preset="paper"),
    "paper2013": Case(preset="paper2013", steps=1200, stock_steps=400),
    "tutorial": Case(preset="tutorial", steps=1200, stock_steps=400),
    "fast": Case("Pong", preset="fast", params={"exploration_initial_eps": 0.01}, steps=4000, stock_steps=2400),
    "8-envs": Case(params={"n_envs": 8}),
    "32-envs": Case(params={"n_envs": 32}),
    "batch-256": Case(params={"batch_size": 256}, steps=480, stock_steps=160),
}
FULL = Case(params=LATE, restored=("policy", "replay"))
TRAINED = {
    "full-replay": replace(FULL, peer=replace(FULL, restored=("policy",))),
    "prioritized": replace(FULL, params={**LATE, "prioritized_replay": True}, peer=FULL),
}
GPU = {
    "gpu": Case(device="cuda", params=LATE, steps=15_000, stock_steps=4000),
    **{
        f"gpu-{n}-envs": Case(device="cuda", params={**LATE, "n_envs": n}, steps=50_000, stock_steps=6000)
        for n in (16, 32, 64, 128)
    },
}
CORES = {
    f"{name}-{cores}-cores": replace(CPU[name], cores=cores, peer=replace(CPU[name], cores=2))
    for name in ("late", "fast")
    for cores in (4, 8)
}
GROUPS = {"cpu": CPU, "trained": TRAINED, "cuda": GPU, "cores": CORES}
CASES = CPU | TRAINED | GPU | CORES


def our_block(case):
    file = config_files.PRESETS[case.preset] if case.preset else config_files.default_file(case.game, atari=True)
    block = config_files.block_for(file, f"{case.game}NoFrameskip-v4")
    return config.clean({**block, "learning_starts": WARM_UP, **case.params})


def stock_block(ours):
    """Return the nearest settings that stock SB3 takes. Where it has no equal, it gets the cheaper choice."""
    same = (
        "frame_stack",
        "n_timesteps",
        "n_envs",
        "learning_starts",
        "batch_size",
        "gamma",
        "learning_rate",
        "n_steps",
    )
    block = {key: ours[key] for key in (*same, "max_grad_norm", "exploration_final_eps") if key in ours}
    (rules,) = ours["env_wrapper"][0].values()
    wrapper = {key: rules[key] for key in ("noop_max", "terminal_on_life_loss") if key in rules}
    centred = {"centered": True} if ours.get("optimizer") == "nature_rmsprop" else {}
    policy = [f"optimizer_kwargs={ours.get('optimizer_kwargs', {}) | centred}"]
    policy.append(
        {
            "nature_rmsprop": "optimizer_class=RMSpropTFLike",
            "rmsprop": "optimizer_class=th.optim.RMSprop",
            "sgd": "optimizer_class=th.optim.SGD",
        }.get(ours.get("optimizer"), "optimizer_class=th.optim.Adam")
    )
    if not ours["policy"].endswith("NaturePolicy"):  # stock has no 2013 network, so it borrows the plain torch module
        policy.append("net_arch=[], features_extractor_class=importlib.import_module('stopwatch').Plain2013")
    n_envs = ours.get("n_envs", 1)
    return {
        **block,
        "env_wrapper": [{"stable_baselines3.common.atari_wrappers.AtariWrapper": wrapper}],
        "policy": "CnnPolicy",
        "policy_kwargs": f"dict({', '.join(policy)})",
        "buffer_size": 100_000,  # the zoo's; 1M would take 56 GB
        "train_freq": max(ours["train_freq"] // n_envs, 1),
        "gradient_steps": max(n_envs // ours["train_freq"], 1),
        "target_update_interval": ours.get("target_update_interval", 10_000),
        "exploration_initial_eps": ours.get("exploration_initial_eps", 1.0),
        "exploration_fraction": (WARM_UP + ours["exploration_steps"]) / ours["n_timesteps"],
    }


def measure(case, peer, run=None):
    """Return the seconds to the first step, and the steps per second in the warm-up and after it."""
    if peer and case.peer:
        return measure(case.peer, False, run)
    stock, restored = peer, [part for part in case.restored if not peer or part != "replay"]
    block = stock_block(our_block(case)) if stock else our_block(case)
    settled = WARM_UP + (2000 if case.device == "cuda" else 96)
    marks = [1, 320, WARM_UP - 32, settled, settled + (case.stock_steps if peer else case.steps)]
    with tempfile.TemporaryDirectory() as work:
        processes, started = [], time.time()
        for copy in range(case.copies):
            # Loading a run must not shift the first plot into one side's window.
            watch = {"stopwatch.Stopwatch": {"path": f"{work}/{copy}.json", "marks": marks, "plots": not restored}}
            restore = [{"stopwatch.Restore": {"run": run, "replay": "replay" in restored}}] if restored else []
            file = Path(work, f"{copy}.yml")
            file.write_text(yaml.safe_dump({"atari": {**block, "callback": [*restore, watch]}}))
            options = ["-conf", file, "--seed", copy, "--eval-freq", -1, "--device", case.device]
            if stock and case.device == "cuda" and block.get("n_envs", 1) > 1:
                options += ["--vec-env", "subproc"]
            command = train_command(f"{case.game}NoFrameskip-v4", work, *options)
            cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: case.cores])) if case.cores else None
            pin = ["taskset", "-c", cores] if cores else []
            with Path(work, f"{copy}.log").open("w") as log:
                variables = environment(stock, **case.variables)
                processes.append(subprocess.Popen([*pin, *command], env=variables, stdout=log, stderr=log))
        if any([process.wait() for process in processes]):  # noqa: C419
            raise SystemExit(Path(work, "0.log").read_text())
        first, *points = json.loads(Path(work, "0.json").read_text())
    rates = [(b[0] - a[0]) / (b[1] - a[1]) for a, b in (points[:2], points[2:])]
    return first[1] - started, *rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["cpu"], help=", ".join([*GROUPS, *CASES]))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--run")
    args = parser.parse_args()
    header("Case", "Peer's steps/s", "Ours", "Ratio", "Warm-up ratio", "Seconds to first step: peer, ours")
    for name in [each for word in args.cases for each in GROUPS.get(word, [word])]:
        case = CASES[name]
        if case.restored and not args.run:
            parser.error(f"{name} needs --run")
        pairs = [[measure(case, peer, args.run) for peer in (True, False)] for _ in range(args.repeats)]
        row(
            name,
            *(spread([pair[side][2] for pair in pairs]) for side in (0, 1)),
            *(spread([ours[index] / stock[index] for stock, ours in pairs], 2) for index in (2, 1)),
            ", ".join(f"{sorted(pair[side][0] for pair in pairs)[len(pairs) // 2]:.1f}" for side in (0, 1)),
        )


if __name__ == "__main__":
    main()
