import inspect
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rl_zoo3.exp_manager
import rl_zoo3.utils
import torch as th
import yaml
from conftest import QUICK, copied, in_process, python, train, weights
from stable_baselines3 import DQN

from sb3_nature import NatureDQN
from sb3_nature.runs.model_zips import is_ours, plain_attributes
from sb3_nature.vec_envs import ParallelVecEnv
from sb3_nature.zoo import config_files
from sb3_nature.zoo.manager import NatureManager

ROOT = Path(__file__).parent.parent
TRAIN = ["-m", "rl_zoo3.train", "--algo", "dqn"]
pytestmark = pytest.mark.slow


def test_the_two_readme_commands_run_from_the_built_wheel_outside_the_checkout(tmp_path):
    source, site, elsewhere = tmp_path / "source", tmp_path / "site", tmp_path / "else where"
    copied(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "logs", "study", "tests"))
    python("-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, cwd=source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    elsewhere.mkdir()
    env = ["--env", "SeaquestNoFrameskip-v4"]
    trained = python(
        *TRAIN, *env, "-n", 600, "-params", "learning_starts:580", cwd=elsewhere, PYTHONPATH=str(site)
    ).stdout
    enjoy = ["-m", "rl_zoo3.enjoy", "--algo", "dqn", *env, "-f", "logs"]
    shown = python(*enjoy, "-n", 20, cwd=elsewhere, PYTHONPATH=str(site)).stdout

    assert f"NatureDQN from {site / 'sb3_nature/hyperparams/Seaquest.yml'} (set SB3_NATURE=off" in trained
    assert trained.splitlines()[-1].split() == ["python", *enjoy, "--exp-id", "1"]
    assert f"Loading {Path('logs/dqn/SeaquestNoFrameskip-v4_1/SeaquestNoFrameskip-v4.zip')}" in shown
    saved = plain_attributes(elsewhere / "logs/dqn/SeaquestNoFrameskip-v4_1/SeaquestNoFrameskip-v4.zip")
    assert (saved["target_update_interval"], saved["buffer_size"], saved["_n_updates"]) == (10_000, 1_000_000, 5)
    shipped = {path.relative_to(site / "sb3_nature") for path in (site / "sb3_nature").rglob("*.*")}
    for pattern in ("*.py", "*.csv", "*.html", "*.npz", "py.typed"):
        assert {path.relative_to(source / "sb3_nature") for path in (source / "sb3_nature").rglob(pattern)} <= shipped
    assert len([path for path in shipped if path.suffix == ".yml"]) == 49 + 3 + 4 + 3


def test_a_config_without_our_parts_gives_the_same_weights_as_with_the_plugin_off(tmp_path):
    words = ["--env", "CartPole-v1", "-conf", Path(rl_zoo3.__file__).parent / "hyperparams/dqn.yml", "-n", 1100]
    words += ["--seed", 3, "--num-threads", 1, "--eval-freq", 500, "--device", "cpu"]
    python(*TRAIN, *words, "-f", "off", cwd=tmp_path, SB3_NATURE="off")
    in_process("train", *words, "-f", tmp_path / "on")
    off, on = (tmp_path / side / "dqn/CartPole-v1_1/CartPole-v1.zip" for side in ("off", "on"))
    assert th.equal(weights(DQN.load(off)), weights(DQN.load(on)))
    assert not is_ours(on) and type(rl_zoo3.utils.ALGOS["dqn"].load(on)) is DQN


def test_envs_are_spread_over_processes_where_threads_allow_and_the_run_is_the_same(tmp_path, two_threads, monkeypatch):
    made, start = [], ParallelVecEnv.__init__
    monkeypatch.setattr(ParallelVecEnv, "__init__", lambda *args, **kwargs: made.append(start(*args, **kwargs)))

    def run(*words):
        params = [*QUICK, "n_envs:4", "batch_size:16"]  # too much work to interleave
        folder = train("PongNoFrameskip-v4", tmp_path, "-n", 280, *words, params=params)
        return weights(NatureDQN.load(folder / "PongNoFrameskip-v4.zip")), len(made)

    spread, count = run()
    assert count == run("--num-threads", 1)[1] == 1
    monkeypatch.setattr(NatureManager, "_spreads_envs", lambda *_: False)
    assert th.equal(spread, run("--num-threads", 2)[0])


def test_an_env_that_we_have_no_file_for_is_left_to_the_zoo(tmp_path):
    assert not is_ours(train("Acrobot-v1", tmp_path, "-n", 8) / "Acrobot-v1.zip")


def test_the_zoo_still_has_each_name_that_we_touch():
    stock = rl_zoo3.exp_manager.ExperimentManager
    overridden = [
        "read_hyperparameters",
        "_preprocess_hyperparams",
        "create_log_folder",
        "setup_experiment",
        "create_envs",
    ]
    overridden += ["create_callbacks", "_load_pretrained_agent", "learn", "save_trained_model", "_save_config"]
    for name in overridden:
        theirs, ours = (list(inspect.signature(getattr(kind, name)).parameters) for kind in (stock, NatureManager))
        assert ours[: len(theirs)] == theirs
    assert {"algo", "env_id", "config", "hyperparams", "trained_agent"} <= set(
        inspect.signature(stock.__init__).parameters
    )
    assert inspect.getsource(rl_zoo3.utils).count("= make_vec_env(") == 1


@pytest.mark.parametrize("first", ["rl_zoo3.exp_manager", "sb3_nature.zoo", "rl_zoo3.cli"])
def test_the_hook_takes_hold_whichever_module_is_imported_first(first, tmp_path):
    code = f"import {first}; from rl_zoo3.exp_manager import ExperimentManager as M\n"
    code += "print(type(M(None, 'dqn', 'CartPole-v1', 'x')))"
    assert "NatureManager" in python("-c", code, cwd=tmp_path).stdout


def test_with_a_users_own_custom_envs_in_front_our_file_fails_loudly_and_gym_packages_works(tmp_path):
    (tmp_path / "custom_envs.py").write_text("")
    words = [*TRAIN, "--env", "CartPole-v1", "-n", 40, "-conf", config_files.FOLDER / "CartPole.yml"]
    assert "unexpected keyword argument" in python(*words, cwd=tmp_path, check=False).stderr
    assert "training NatureDQN" in python(*words, "--gym-packages", "sb3_nature.zoo", cwd=tmp_path).stdout


def test_a_users_own_custom_envs_behind_ours_still_loads(tmp_path):
    (tmp_path / "later").mkdir()
    (tmp_path / "later/custom_envs.py").write_text("MINE = 7")
    code = "import sys; sys.path.append('later'); import rl_zoo3.train, custom_envs\n"
    code += "print(custom_envs.MINE, rl_zoo3.ALGOS['dqn'])"
    assert "7 <class 'sb3_nature" in python("-c", code, cwd=tmp_path, PYTHONPATH=str(ROOT)).stdout


@pytest.mark.parametrize(
    ("module", "words"), [("psutil", "sb3_nature cannot load (gone)"), ("lz4", "ImportError: gone")]
)
def test_a_broken_install_is_not_swallowed_by_the_zoo(module, words, tmp_path):
    (tmp_path / f"{module}.py").write_text("raise ImportError('gone')")
    assert words in python(*TRAIN, cwd=tmp_path, check=False).stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def busy_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    words = ["-n", 400, "-tb", folder / "tb", "-P", "--vec-env", "subproc", "--eval-freq", 400, "--eval-episodes", 2]
    params = [*QUICK, "n_envs:2", "precision:fp32", "learning_starts:380"]
    return train("ALE/Breakout-v5", folder, *words, "--save-freq", 200, "--save-replay-buffer", params=params)


def test_the_zoos_options_leave_the_zoos_files(busy_run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    names = {path.name for path in busy_run.iterdir()}
    assert {"rl_model_200_steps.zip", "best_model.zip", "replay_buffer.pkl", "1.monitor.csv", "curves.png"} <= names
    assert np.load(busy_run / "evaluations.npz")["results"].shape == (1, 2)
    tags = EventAccumulator(str(next(busy_run.parent.parent.glob("tb/*/*")))).Reload().Tags()["scalars"]
    assert {"rolling/reward", "train/loss", "eval/mean_reward", "rollout/exploration_rate"} <= set(tags)


def test_enjoy_plays_whole_games_at_epsilon_005(busy_run, monkeypatch, capsys):
    epsilons = set()
    monkeypatch.setattr(
        NatureDQN, "predict", lambda m, *a, **k: epsilons.add(m.exploration_rate) or (np.array([1]), None)
    )
    in_process("enjoy", "--env", "ALE/Breakout-v5", "-f", busy_run.parent.parent, "--no-render", "-n", 200)
    assert epsilons == {0.05}
    assert "Atari Episode Score" in capsys.readouterr().out


def test_record_video_plays_at_15_steps_a_second(busy_run, tmp_path):
    import imageio_ffmpeg

    words = ["--algo", "dqn", "--env", "ALE/Breakout-v5", "-f", busy_run.parent.parent, "-n", 30, "-o", tmp_path]
    python("-m", "rl_zoo3.record_video", *words, cwd=tmp_path)
    assert next(imageio_ffmpeg.read_frames(str(next(tmp_path.glob("*.mp4")))))["fps"] == 15


def test_mountain_cars_logs_and_enjoy_give_the_real_reward(tmp_path, capsys):
    run = train("MountainCar-v0", tmp_path, "-n", 420, "--eval-freq", 400, "--eval-episodes", 1)
    in_process("enjoy", "--env", "MountainCar-v0", "-f", tmp_path, "--no-render", "-n", 200)
    assert "Episode Reward: -200.00" in capsys.readouterr().out
    assert set(pd.read_csv(run / "rolling.csv").reward) == set(np.load(run / "evaluations.npz")["results"][0]) == {-200}


def test_tuning_trials_keep_our_network_and_buffer_and_use_their_own_exploration(tmp_path, monkeypatch):
    models = []
    monkeypatch.setattr(NatureDQN, "train", lambda model, **_: models.append(model))
    words = ["-optimize", "--n-trials", 1, "--no-optim-plots", "-n", 60, "--eval-episodes", 1]
    words += ["--eval-env-kwargs", "max_num_frames_per_episode:200"]
    train("BreakoutNoFrameskip-v4", tmp_path, *words, params=["learning_starts:20"])
    assert not list(tmp_path.glob("dqn/Breakout*")) and list(tmp_path.glob("dqn/report_*.csv"))
    assert type(models[0].q_net.features_extractor).__name__ == "NatureExtractor"
    assert type(models[0].replay_buffer).__name__ == "FrameReplayBuffer" and models[0].exploration_steps is None


def test_a_configs_env_kwargs_reach_evaluation(tmp_path):
    block = yaml.safe_load((config_files.FOLDER / "atari.yml").read_text())["atari"]
    (tmp_path / "short.yml").write_text(
        yaml.dump({"atari": {**block, "env_kwargs": {"max_num_frames_per_episode": 100}}})
    )
    run = train(
        "PongNoFrameskip-v4", tmp_path, "-conf", tmp_path / "short.yml", "-n", 8, "--eval-freq", 8, "--eval-episodes", 1
    )
    assert np.load(run / "evaluations.npz")["ep_lengths"].tolist() == [[100]]
