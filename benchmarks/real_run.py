"""The speed that a user gets: 50,000 steps of the plain zoo command, with its evaluations, plots and checkpoints.

python benchmarks/real_run.py [GAME or GROUP ...]   against stock SB3
python benchmarks/real_run.py Seaquest --run RUN    from the weights and the full replay of a default run
python benchmarks/real_run.py Seaquest --peers tianshou torchrl tianshou+compile+bf16

Epsilon is 0.1 after a short warm-up. The runs take short turns, so a busy machine slows them alike. A peer is timed
for 3,000 steps only, so it pays for no evaluation. It needs Linux, and `peers.py` says what the libraries need.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import speed
import yaml
from common import HERE, environment, header, row, train_command
from turns import WARM_UP, seconds_in_turns

GROUPS = {
    "usual": ["Seaquest", "Breakout", "Pong", "MsPacman", "Qbert", "Enduro", "Riverraid", "Zaxxon"],
    "unseen": ["Boxing", "Frostbite", "TimePilot", "WizardOfWor"],  # no speed work has looked at these
}
OUR_TURN, PEERS_TURN = 1000, 60  # steps


def start(side, game, work, args):
    if side not in ("ours", "stock"):
        words = [args.python, HERE / "peers.py", *side.split("+"), "--game", game, "--turn", str(PEERS_TURN)]
        return subprocess.Popen([*words, "--warm-up", str(WARM_UP)], stdout=subprocess.DEVNULL, process_group=0)
    stock = side == "stock"
    block = speed.our_block(speed.Case(game, params=speed.LATE))
    callbacks = [{"turns.GiveWay": {"turn": PEERS_TURN if stock else OUR_TURN, "plots": True}}]
    if args.run:
        callbacks.append({"stopwatch.Restore": {"run": args.run, "replay": not stock}})
    file = Path(work, f"{side}.yml")
    file.write_text(yaml.safe_dump({"atari": (speed.stock_block(block) if stock else block) | {"callback": callbacks}}))
    command = train_command(f"{game}NoFrameskip-v4", Path(work, side), "-conf", file, "--seed", 0, "--device", "cpu")
    return subprocess.Popen(command, env=environment(stock), stdout=subprocess.DEVNULL, process_group=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("games", nargs="*", default=["usual"])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--run")
    parser.add_argument("--peers", nargs="+", default=["stock"])
    parser.add_argument("--python", default=sys.executable, help="the one that has the other libraries")
    args = parser.parse_args()
    header("Game", "Peer", "Its steps/s", "Ours", "Ratio")
    turns = args.steps // OUR_TURN
    for game in [each for word in args.games for each in GROUPS.get(word, [word])]:
        with tempfile.TemporaryDirectory() as work:
            own, *others = seconds_in_turns((start(side, game, work, args) for side in ("ours", *args.peers)), turns)
        for peer, seconds in zip(args.peers, others, strict=True):
            theirs, ours = turns * PEERS_TURN / seconds, turns * OUR_TURN / own
            row(game, peer, f"{theirs:.0f}", f"{ours:.0f}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
