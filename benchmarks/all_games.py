"""Train every game that ale-py registers for 300 steps through the zoo's command, and name any that is refused."""

import contextlib
import io
import sys
import tempfile

import gymnasium as gym
from rl_zoo3.train import train

if __name__ == "__main__":
    ids, refused = [name for name in gym.registry if name.startswith("ALE/")], 0
    for env_id in ids:
        with tempfile.TemporaryDirectory() as work, contextlib.redirect_stdout(io.StringIO()):
            sys.argv = ["train", "--algo", "dqn", "--env", env_id, "-f", work, "-n", "300", "--seed", "0"]
            sys.argv += ["-params", "learning_starts:280", "batch_size:4"]
            try:
                train()
            except (Exception, SystemExit) as error:
                refused += 1
                print(f"{env_id}: {error}", file=sys.stderr)
    print(f"{len(ids) - refused} of {len(ids)} games trained")
