"""The memory of a 1M replay in each of the paper's games, from 1,000 steps of random play with its default file.

python benchmarks/replay_size.py
"""

import ale_py  # noqa: F401  (registers the games)
from common import header, row, spread
from speed import Case, our_block
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_nature import NatureDQN, reference
from sb3_nature.wrappers import NatureAtari


def gigabytes(game):
    (options,) = our_block(Case(game))["env_wrapper"][0].values()
    env = make_vec_env(f"{game}NoFrameskip-v4", seed=0, wrapper_class=NatureAtari, wrapper_kwargs=options)
    model = NatureDQN("CnnPolicy", VecFrameStack(env, 4), learning_starts=1000, seed=0, device="cpu")
    return model.learn(1000).replay_buffer.bytes_per_step() / 1000


if __name__ == "__main__":
    header("Game", "GB")
    sizes = []
    for game in reference.scores():
        sizes.append(gigabytes(game))
        row(game, f"{sizes[-1]:.2f}")
    row("Median", spread(sizes, 2))
