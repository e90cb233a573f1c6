"""Other libraries' DQN at the default settings, for `real_run.py`. It needs `pip install tianshou torchrl`.

Each gets a bare loop at epsilon 0.1, with no logging and no gradient clip, and stops its process after each turn.
The tunings are `compile` (torch.compile), `bf16` (autocast) and `fused` (Adam in one pass, and channels last).
"""

import argparse
import os
import signal

import ale_py
import gymnasium as gym
import torch as th
from torch import nn

gym.register_envs(ale_py)
REPLAY, PERIOD, EPSILON = 100_000, 4, 0.1


class Tuned(nn.Module):
    """Calls some layers on bytes, with the tunings."""

    def __init__(self, layers, tunings):
        super().__init__()
        self.layout = th.channels_last if "fused" in tunings else th.contiguous_format
        self.layers, self.bf16 = layers.to(memory_format=self.layout), "bf16" in tunings
        self.compiled = "compile" in tunings

    def forward(self, frames):
        batch = frames.reshape(-1, 4, 84, 84)
        q = (_compiled_call if self.compiled else _call)(self, batch)
        return q.reshape(*frames.shape[:-3], -1)


def _call(tuned, frames):
    with th.autocast("cpu", th.bfloat16, enabled=tuned.bf16):
        return tuned.layers(frames.contiguous(memory_format=tuned.layout) / 255).float()


_compiled_call = th.compile(_call, dynamic=False)


def tianshou(env_id, tunings):
    """Return a function that plays 4 steps, and one that makes an update."""
    from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
    from tianshou.algorithm.optim import TorchOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env.atari.atari_network import DQNet
    from tianshou.env.atari.atari_wrapper import wrap_deepmind
    from tianshou.utils.torch_utils import policy_within_training_step

    env = wrap_deepmind(gym.make(env_id))
    network = DQNet(4, 84, 84, env.action_space.n)
    network.net = Tuned(network.net, tunings)
    policy = DiscreteQLearningPolicy(model=network, action_space=env.action_space, eps_training=EPSILON)
    options = {"target_update_freq": 10_000 // PERIOD, "is_double": False, "huber_loss_delta": 1.0}
    dqn = DQN(policy=policy, optim=TorchOptimizerFactory(th.optim.Adam, lr=1e-4, fused="fused" in tunings), **options)
    buffer = VectorReplayBuffer(REPLAY, 1, ignore_obs_next=True, save_only_last_obs=True, stack_num=4)
    collector = Collector(dqn, env, buffer, exploration_noise=True)
    collector.reset()

    def play():
        with policy_within_training_step(policy):
            collector.collect(n_step=PERIOD)

    def update():
        with policy_within_training_step(policy):
            dqn.update(buffer, 32)

    return play, update


def torchrl(env_id, tunings):
    from stable_baselines3.common.atari_wrappers import AtariWrapper
    from tensordict.nn import TensorDictModule, TensorDictSequential
    from torchrl.collectors import Collector
    from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
    from torchrl.envs import GymWrapper
    from torchrl.modules import ConvNet, EGreedyModule, QValueActor
    from torchrl.objectives import DQNLoss, HardUpdate

    grey = gym.wrappers.ReshapeObservation(AtariWrapper(gym.make(env_id)), (84, 84))
    env = GymWrapper(gym.wrappers.FrameStackObservation(grey, 4), categorical_action_encoding=True)
    stack = ConvNet(4, num_cells=[32, 64, 64], kernel_sizes=[8, 4, 3], strides=[4, 2, 1], activation_class=nn.ReLU)
    layers = nn.Sequential(stack, nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, int(grey.action_space.n)))
    (key,) = env.observation_spec.keys()
    actor = QValueActor(TensorDictModule(Tuned(layers, tunings), [key], ["action_value"]), spec=env.action_spec)
    loss = DQNLoss(actor, loss_function="smooth_l1", delay_value=True, action_space="categorical")
    loss.make_value_estimator(gamma=0.99)
    target = HardUpdate(loss, value_network_update_interval=10_000 // PERIOD)
    optimizer = th.optim.Adam(loss.parameters(), 1e-4, fused="fused" in tunings)
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(REPLAY), batch_size=32)
    exploring = TensorDictSequential(actor, EGreedyModule(env.action_spec, EPSILON, EPSILON))
    rollouts = iter(Collector(env, exploring, frames_per_batch=PERIOD))

    def update():
        optimizer.zero_grad()
        loss(buffer.sample())["loss"].backward()
        optimizer.step()
        target.step()

    return lambda: buffer.extend(next(rollouts)), update


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["tianshou", "torchrl"])
    parser.add_argument("tunings", nargs="*", choices=["compile", "bf16", "fused"])
    parser.add_argument("--game", required=True)
    parser.add_argument("--warm-up", type=int, required=True)
    parser.add_argument("--turn", type=int, required=True)
    args = parser.parse_args()
    play, update = globals()[args.library](f"{args.game}NoFrameskip-v4", args.tunings)
    for _ in range(args.warm_up // PERIOD):
        play()
    while True:  # the first round, in which torch compiles, is not timed
        for _ in range(args.turn // PERIOD):
            play()
            update()
        os.killpg(0, signal.SIGSTOP)


if __name__ == "__main__":
    main()
