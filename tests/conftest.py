import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import ale_py  # noqa: F401  (registers the games)
import gymnasium as gym
import numpy as np
import pytest
import torch as th
import yaml
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_nature import NatureDQN, cli
from sb3_nature.errors import RunStopped
from sb3_nature.policies import Nips2013Policy
from sb3_nature.wrappers import NatureAtari

os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
# The tests run side by side, and spinning OpenMP threads would starve each other.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["OMP_NUM_THREADS"] = "2"

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's signals, process groups or fork")


def pytest_addoption(parser):
    parser.addoption("--start-method", choices=multiprocessing.get_all_start_methods(), help="multiprocessing's")


def pytest_configure(config):
    multiprocessing.set_start_method(config.getoption("start_method"), force=True)


def copied(folder, to, **options):
    def copy(source, target):  # as `shutil.copy2` does, which needs a function that Wine lacks
        shutil.copystat(source, shutil.copyfile(source, target))

    return shutil.copytree(folder, to, copy_function=copy, **options)


@pytest.fixture(autouse=True)
def one_thread():
    th.set_num_threads(1)


@pytest.fixture
def plain_extractors(monkeypatch):
    """For tests whose independent answer comes from calling our modules."""
    monkeypatch.setattr("sb3_nature.networks.ConvExtractor.use_kernels", False)


@pytest.fixture
def two_threads(monkeypatch):
    """Makes `NatureDQN` overlap its updates with play, also on a machine with one core."""
    monkeypatch.setattr("sb3_nature.system.machine.usable_cores", lambda: 2)
    th.set_num_threads(2)


def atari(env_id="BreakoutNoFrameskip-v4", n_envs=1, seed=0, wrapper=None, **options):
    env = make_vec_env(env_id, n_envs, seed, wrapper_class=NatureAtari, wrapper_kwargs=wrapper, **options)
    return VecFrameStack(env, 4)


def weights(model):
    return th.cat([tensor.flatten().cpu() for tensor in model.policy.state_dict().values()])


def filled(env=None, policy="CnnPolicy", **options):
    model = NatureDQN(
        policy, env or atari("SeaquestNoFrameskip-v4"), learning_starts=200, seed=0, device="cpu", **options
    )
    model.learn(200)
    with th.no_grad():  # so that the two networks differ, and pick different actions
        for weight in model.q_net_target.parameters():
            weight.mul_(1 + th.randn_like(weight))
    return model


def gradient(model):
    return th.cat([weight.grad.flatten() for weight in model.q_net.parameters()])


class At(BaseCallback):
    """Calls `change(model)` at some steps."""

    def __init__(self, steps, change):
        super().__init__()
        self.steps, self.change = steps, change

    def _on_step(self):
        if self.num_timesteps in self.steps:
            self.change(self.model)
        return True


class Sprites(gym.Env):
    """Four frames of a square that jumps about, whatever is done. The action that names its half of the screen pays."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, high=255):
        self.observation_space, self.high = gym.spaces.Box(0, high, (4, 36, 36), np.uint8), high

    def _next(self):
        frame, (row, self.column) = np.zeros((1, 36, 36), np.uint8), self.np_random.integers(28, size=2)
        frame[0, row : row + 8, self.column : self.column + 8] = self.high
        self.stack = np.concatenate([self.stack[1:], frame])
        return self.stack

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stack = np.zeros((4, 36, 36), np.uint8)
        return self._next(), {}

    def step(self, action):
        reward = float(action == (self.column >= 14))
        return self._next(), reward, self.np_random.random() < 0.1, False, {}


def small(kind=NatureDQN, policy=Nips2013Policy, env=None, **options):
    """Returns a model on `Sprites`, whose updates are cheap and take the same paths as an Atari game's."""
    usual = {"learning_starts": 16, "batch_size": 8, "buffer_size": 1000, "target_update_interval": 40}
    return kind(policy, env or Sprites(), **{**usual, "seed": 0, "device": "cpu", **options})


def python(*words, cwd, check=True, **variables):
    result = subprocess.run(
        [sys.executable, *map(str, words)], cwd=cwd, capture_output=True, text=True, env={**os.environ, **variables}
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def in_process(module, *words):
    """Runs one of the zoo's commands without the 3 seconds that a new process takes to import it."""
    import rl_zoo3.enjoy
    import rl_zoo3.train

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [module, "--algo", "dqn", *map(str, words)])
        getattr(getattr(rl_zoo3, module), module)()


def train(env_id, folder, *words, params=()):
    """Trains with the zoo's command, and returns the run folder."""
    before = set(folder.glob("dqn/*"))
    defaults = ["--seed", 0, "--eval-freq", -1, "--device", "cpu"]
    in_process("train", "--env", env_id, "-f", folder, *defaults, *words, *(["-params", *params] if params else []))
    return next(iter(set(folder.glob("dqn/*_*[0-9]")) - before), None)


def command(*words):
    """Runs `sb3-nature`."""
    cli.main([str(word) for word in words])


@contextmanager
def signal_at(step, number=signal.SIGTERM):
    on_step = NatureDQN._on_step

    def interrupting(model):
        on_step(model)
        if model.num_timesteps - model.n_envs < step <= model.num_timesteps:
            signal.raise_signal(number)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunStopped) as stopped:
        patch.setattr(NatureDQN, "_on_step", interrupting)
        yield
    assert stopped.value.code == 128 + number


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


#: Makes an Atari run learn within a few hundred steps, cheaply
QUICK = ["learning_starts:200", "batch_size:4", "buffer_size:400", "target_update_interval:96", "exploration_steps:100"]


def edit_config(run, **changes):
    (path,) = run.glob("*/config.yml")
    path.write_text(yaml.dump({**yaml.unsafe_load(path.read_text()), **changes}))
