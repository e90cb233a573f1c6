"""Env workers where there is no fork, as on Windows and macOS."""

import numpy as np
import pytest
from conftest import QUICK, atari, python, train

from sb3_nature import Run
from sb3_nature.checkpoints.env_state import vec_env_state
from sb3_nature.commands import sharing
from sb3_nature.vec_envs import ParallelVecEnv
from sb3_nature.vec_envs.recipe import recipe_of

pytestmark = pytest.mark.slow
HEAVY = "[name for name in ('torch', 'pandas', 'matplotlib', 'rl_zoo3.utils') if name in __import__('sys').modules]"
SCRIPT = """
import multiprocessing
import gymnasium as gym, numpy as np
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_vec_env
from sb3_nature.vec_envs import ParallelVecEnv
import my_wrappers

my_wrappers.BONUS = 7
gym.register("Short-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=1)

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    env = make_vec_env("Short-v0", wrapper_class=my_wrappers.Bonus, vec_env_cls=ParallelVecEnv)
    env.reset()
    print(*env.step(np.array([0]))[1:3])
    env.close()
"""
WRAPPERS = """
import gymnasium as gym, torch
from stable_baselines3 import DQN
from stable_baselines3.common.preprocessing import preprocess_obs
BONUS = 0

class Bonus(gym.RewardWrapper):
    def reward(self, reward):
        return reward + BONUS + preprocess_obs(torch.tensor([1]), gym.spaces.Discrete(3)).sum().item()
"""


@pytest.fixture(autouse=True)
def no_fork(monkeypatch):
    for module in ("vec_envs.parallel", "arena", "commands.evaluate"):
        monkeypatch.setattr(f"sb3_nature.{module}.can_fork", lambda: False)


class HeavyModules:
    """Is unpickled in a worker as the list of them, and hands that back."""

    def __reduce__(self):
        return eval, (f"lambda env: {HEAVY}",)


def test_a_worker_plays_and_is_checkpointed_as_a_local_env_is_without_importing_torch():
    there, here = atari(n_envs=2, vec_env_cls=ParallelVecEnv, vec_env_kwargs={"n_workers": 1}), atari(n_envs=2)
    assert np.array_equal(there.reset(), here.reset())
    for step in range(20):
        assert np.array_equal(*(env.step(np.array([1, step % 4]))[0] for env in (there, here)))
    assert vec_env_state(there)["envs"][1]["game"]["actions"] == vec_env_state(here)["envs"][1]["game"]["actions"]
    assert recipe_of(there) == recipe_of(here)
    assert there.unwrapped.map_envs(HeavyModules(), [(), ()]) == [[], []]
    there.close()


def test_a_users_wrapper_gets_torch_and_what_the_main_program_has_set(tmp_path):
    (tmp_path / "main.py").write_text(SCRIPT)
    (tmp_path / "my_wrappers.py").write_text(WRAPPERS)
    assert python("main.py", cwd=tmp_path).stdout.strip() == "[9.] [ True]"  # 1 + 7 + the sum of a one-hot row


def test_evaluate_gives_the_same_scores_when_a_helper_plays_some_games(tmp_path, two_threads, monkeypatch):
    words = ["-n", 220, "--env-kwargs", "max_num_frames_per_episode:700"]
    run = Run(train("MsPacmanNoFrameskip-v4", tmp_path, *words, params=QUICK))

    def only_the_first(counter):  # for this process, so that the helper is sure to play the other three groups
        yield next(claimed(counter))

    claimed, played, play = sharing._claimed, [], sharing.Job.play
    monkeypatch.setattr(sharing, "_claimed", only_the_first)
    monkeypatch.setattr(sharing.Job, "play", lambda *args: played.append(1) or play(*args))
    shared = run.evaluate(episodes=17, epsilon=0.5)["scores"]
    monkeypatch.setattr("sb3_nature.commands.evaluate.allowed_threads", lambda: 1)
    assert run.evaluate(episodes=17, epsilon=0.5)["scores"] == shared
    assert len(played) == 1 and len(set(shared)) > 2
