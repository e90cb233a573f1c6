"""`-conf fast` outside Atari: the seconds of the whole plain command, and the score of the saved model.

    python benchmarks/own_envs.py lunar --seeds 0 1 2 3 4 --threads 1
    python benchmarks/own_envs.py lunar --zoo --threads 1
    python benchmarks/own_envs.py car

Both envs need Box2D: pip install swig "gymnasium[box2d]".
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sb3_nature import Run

ENVS = {"lunar": ["LunarLander-v3"], "car": ["CarRacing-v3", "--env-kwargs", "continuous:False", "--eval-freq", "-1"]}

parser = argparse.ArgumentParser()
parser.add_argument("env", choices=ENVS)
parser.add_argument("--seeds", nargs="+", default=["0"])
parser.add_argument("--threads", default="-1")
parser.add_argument("--games", type=int, default=100)
parser.add_argument("--zoo", action="store_true", help="stock SB3 with the zoo's own settings")
args = parser.parse_args()
for seed in args.seeds:
    with tempfile.TemporaryDirectory() as folder:
        words = ["--algo", "dqn", "--env", *ENVS[args.env], "--seed", seed, "--num-threads", args.threads, "-f", folder]
        words += [] if args.zoo else ["-conf", "fast"]
        start = time.monotonic()
        subprocess.run([sys.executable, "-m", "rl_zoo3.train", *words], check=True, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - start
        with contextlib.redirect_stdout(io.StringIO()):
            result = Run(next(Path(folder).glob("dqn/*"))).evaluate(args.games)
    print(
        f"seed {seed}: {seconds:.0f} s, {result['mean']:.1f} +/- {result['std']:.1f} in {args.games} games", flush=True
    )
