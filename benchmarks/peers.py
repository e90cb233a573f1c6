"""Other libraries' DQN at the default Seaquest settings, for `speed.py`. It needs `pip install tianshou torchrl`.

python benchmarks/peers.py LIBRARY WARM_UP STEPS prints the steps per second in the warm-up and after it. Each gets a
bare loop, with no logging and no gradient clip.
"""

import json
import sys
import time

import ale_py
import gymnasium as gym
import torch as th
from torch import nn

gym.register_envs(ale_py)
ENV_ID, REPLAY, PERIOD = "SeaquestNoFrameskip-v4", 100_000, 4


def tianshou():
    """Return a function that plays 4 steps, and one that makes an update."""
    from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env.atari.atari_network import DQNet
    from tianshou.env.atari.atari_wrapper import wrap_deepmind
    from tianshou.utils.torch_utils import policy_within_training_step

    env = wrap_deepmind(gym.make(ENV_ID))
    network = DQNet(4, 84, 84, env.action_space.n)
    policy = DiscreteQLearningPolicy(model=network, action_space=env.action_space, eps_training=1.0)
    options = {"target_update_freq": 10_000 // PERIOD, "is_double": False, "huber_loss_delta": 1.0}
    dqn = DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-4), **options)
    buffer = VectorReplayBuffer(REPLAY, 1, ignore_obs_next=True, save_only_last_obs=True, stack_num=4)
    collector = Collector(dqn, env, buffer)
    collector.reset()

    def update():
        with policy_within_training_step(policy):
            dqn.update(buffer, 32)

    return lambda: collector.collect(n_step=PERIOD, random=True), update


def torchrl():
    from stable_baselines3.common.atari_wrappers import AtariWrapper
    from tensordict.nn import TensorDictModule
    from torchrl.collectors import Collector
    from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
    from torchrl.envs import GymWrapper
    from torchrl.modules import ConvNet, QValueActor
    from torchrl.objectives import DQNLoss, HardUpdate

    class Scale(nn.Module):
        def forward(self, frames):
            return frames / 255

    grey = gym.wrappers.ReshapeObservation(AtariWrapper(gym.make(ENV_ID)), (84, 84))
    env = GymWrapper(gym.wrappers.FrameStackObservation(grey, 4), categorical_action_encoding=True)
    stack = ConvNet(4, num_cells=[32, 64, 64], kernel_sizes=[8, 4, 3], strides=[4, 2, 1], activation_class=nn.ReLU)
    network = nn.Sequential(Scale(), stack, nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 18))
    (key,) = env.observation_spec.keys()
    actor = QValueActor(TensorDictModule(network, [key], ["action_value"]), spec=env.action_spec)
    loss = DQNLoss(actor, loss_function="smooth_l1", delay_value=True, action_space="categorical")
    loss.make_value_estimator(gamma=0.99)
    target, optimizer = HardUpdate(loss, value_network_update_interval=2500), th.optim.Adam(loss.parameters(), 1e-4)
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(REPLAY), batch_size=32)
    rollouts = iter(Collector(env, None, frames_per_batch=PERIOD))

    def update():
        optimizer.zero_grad()
        loss(buffer.sample())["loss"].backward()
        optimizer.step()
        target.step()

    return lambda: buffer.extend(next(rollouts)), update


def rate(steps, *work):
    started = time.time()
    for _ in range(steps // PERIOD):
        for function in work:
            function()
    return steps / (time.time() - started)


if __name__ == "__main__":
    play, update = {"tianshou": tianshou, "torchrl": torchrl}[sys.argv[1]]()
    play()
    first_step, warm_up = time.time(), rate(int(sys.argv[2]), play)
    rate(96, play, update)
    print(json.dumps([first_step, warm_up, rate(int(sys.argv[3]), play, update)]))
