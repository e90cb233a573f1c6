"""Whether a run that learns badly does so through our code: its next updates, beside stock SB3's on the same batches.

python benchmarks/same_batches.py RUN [--updates 200], for a run with `optimizer: nature_rmsprop` and Huber's loss.
Both sides start from the run's checkpoint. Stock SB3 uses torch's modules, autograd and its own `RMSpropTFLike`.
"""

import argparse
import copy

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from sb3_nature import NatureDQN, checkpoints
from sb3_nature.checkpoints.training_state import restore_replay
from sb3_nature.runs.folder import Run


def as_stock(model):
    stock = DQN.__new__(DQN)
    vars(stock).update(vars(model), policy=copy.deepcopy(model.policy))
    stock._create_aliases()
    ours = model.policy.optimizer
    options = {name: ours.defaults[name] for name in ("lr", "alpha", "eps", "centered")}
    stock.policy.optimizer = RMSpropTFLike(stock.q_net.parameters(), **options)
    for weight, twin in zip(model.q_net.parameters(), stock.q_net.parameters(), strict=True):
        stock.policy.optimizer.state[twin] = {"step": 0, **copy.deepcopy(ours.state[weight])}
    return stock


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run)
    parser.add_argument("--updates", type=int, default=200)
    args = parser.parse_args()
    model = NatureDQN.load(args.run.model_zip, device="cpu")
    model.set_logger(Logger(None, []))
    if not restore_replay(model, checkpoints.read_checkpoint(args.run.folder)["replay"]):
        raise SystemExit("The run's checkpoint has no replay.")
    start, moves = th.as_tensor(model.q_net.parameters_to_vector()), []
    for side in (as_stock(model), model):
        np.random.seed(0)
        side.train(args.updates, side.batch_size)
        moves.append(th.as_tensor(side.q_net.parameters_to_vector()) - start)
        print(f"{type(side).__name__}: mean loss {side.logger.name_to_value['train/loss']:.6g}")
    share = float((moves[1] - moves[0]).norm() / moves[0].norm())
    print(
        f"From step {model.num_timesteps:,}, the weights of the two differ by {share:.2%} of the way that they moved."
    )


if __name__ == "__main__":
    main()
