import errno
import json
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import psutil
import pytest
import torch as th
from conftest import QUICK, atari, copied, in_process, needs_posix, signal_at, train, weights
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_nature import NatureDQN, checkpoints, cli
from sb3_nature.callbacks import RollingStatsCallback, RunCheckpointCallback
from sb3_nature.checkpoints import archive
from sb3_nature.errors import CheckpointError
from sb3_nature.runs.folder import Run
from sb3_nature.system.machine import can_fork

EXTENSIONS = ["double_q:True", "dueling:True", "n_steps:3", "prioritized_replay:True", "advantage_learning:0.5"]
SHORT_GAMES = ["--env-kwargs", "max_num_frames_per_episode:700"]
NO_TARGET = ["target_score:None", "learning_starts:200"]


def resume(run, *words):
    cli.main(["resume", str(run), *map(str, words)])


def final_model(run):
    return NatureDQN.load(Run(run).model_zip, device="cpu")


def assert_same_run(run, reference):
    assert th.equal(weights(final_model(run)), weights(final_model(reference)))
    logs = [pd.read_csv(each / "rolling.csv").drop(columns="seconds") for each in (run, reference)]
    pd.testing.assert_frame_equal(*logs, check_exact=True)
    assert logs[0].loss.notna().any()
    assert (run / "held_out_q.csv").read_text() == (reference / "held_out_q.csv").read_text()
    games = [sorted(load_results(str(each))[["r", "l"]].values.tolist()) for each in (run, reference)]
    assert games[0] == games[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "words", "params"),
    [
        ("QbertNoFrameskip-v4", SHORT_GAMES, QUICK),
        ("ALE/Seaquest-v5", ["-conf", "paper", *SHORT_GAMES], [*QUICK, "n_envs:2"]),
        ("Qbert-v0", ["-conf", "paper2013", *SHORT_GAMES], [*QUICK, "train_freq:2"]),
        ("Seaquest-v0", ["-conf", "tutorial", *SHORT_GAMES], [*QUICK, "train_freq:2"]),
        (
            "BreakoutNoFrameskip-v4",
            ["-conf", "fast", "--vec-env", "subproc", *SHORT_GAMES],
            [*QUICK, "n_envs:3", *EXTENSIONS],
        ),
        (
            "PongNoFrameskip-v4",
            ["-conf", "fast", "--env-kwargs", "max_num_frames_per_episode:200"],
            [*QUICK, "n_envs:4", "train_freq:8"],
        ),
        ("CartPole-v1", [], [*NO_TARGET, *EXTENSIONS, "normalize:True", "learning_rate:lin_1e-3"]),
        ("CartPole-v1", ["-conf", "tutorial"], NO_TARGET),
        ("MountainCar-v0", [], ["learning_starts:100", "target_check_freq:200", "n_envs:1"]),
    ],
)
def test_a_run_stopped_twice_and_moved_equals_one_never_stopped(env_id, words, params, tmp_path, two_threads, capsys):
    reference = train(env_id, tmp_path / "whole", "-n", 600, *words, params=params)
    with signal_at(130):
        train(env_id, tmp_path / "logs", "-n", 600, *words, params=params)
    stopped = next(tmp_path.glob("logs/dqn/*"))
    assert capsys.readouterr().out.splitlines()[-1].strip() == f"sb3-nature resume {stopped}"
    run = stopped.rename(tmp_path / "déjà vu")
    with signal_at(455, signal.SIGINT):
        resume(run)
    resume(run)
    assert_same_run(run, reference)


@pytest.mark.slow
def test_a_finished_run_made_longer_equals_a_long_one_with_its_evaluations(tmp_path, two_threads, capsys):
    words = ["-conf", "paper2013", "--eval-freq", 150, "--eval-episodes", 2, *SHORT_GAMES]
    reference = train("BreakoutNoFrameskip-v4", tmp_path, "-n", 460, *words, params=[*QUICK, "train_freq:4"])
    run = train("BreakoutNoFrameskip-v4", tmp_path, "-n", 300, *words, params=[*QUICK, "train_freq:4"])
    resume(run)
    assert "Give -n with a larger total" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="already at step 300"):
        resume(run, "-n", 200)
    resume(run, "-n", "4.6e2")
    assert_same_run(run, reference)
    np.testing.assert_equal(*(dict(np.load(each / "evaluations.npz")) for each in (run, reference)))
    assert th.equal(*(weights(DQN.load(each / "best_model.zip")) for each in (run, reference)))


def test_an_evaluation_that_a_signal_cut_short_is_played_on_resuming(tmp_path):
    words = ["-n", 700, "--eval-freq", 320]
    reference = train("CartPole-v1", tmp_path, *words, params=NO_TARGET)
    with signal_at(320):
        train("CartPole-v1", tmp_path, *words, params=NO_TARGET)
    run = reference.with_name("CartPole-v1_2")
    assert not (run / "evaluations.npz").exists()
    resume(run)
    np.testing.assert_equal(*(dict(np.load(each / "evaluations.npz")) for each in (run, reference)))


@pytest.mark.slow
@pytest.mark.parametrize("images", [True, False])
def test_the_python_api_resumes_exactly_without_the_zoo(images, tmp_path):
    def start(folder):
        options = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork" if can_fork() else "spawn"}}
        policy, env = ("CnnPolicy", atari("ALE/Breakout-v5", 2, **options)) if images else ("MlpPolicy", "CartPole-v1")
        model = NatureDQN(policy, env, learning_starts=240, batch_size=4, seed=0, device="cpu")
        return model, [RunCheckpointCallback(folder), RollingStatsCallback(folder)]

    whole, callbacks = start(tmp_path / "whole")
    whole.learn(320, callbacks)
    model, callbacks = start(tmp_path)
    model.learn(272, callbacks)
    model, callbacks = start(tmp_path)
    checkpoints.resume(model, tmp_path)
    model.learn(320 - model.num_timesteps, callbacks, reset_num_timesteps=False)
    assert th.equal(weights(model), weights(whole))
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_run_that_a_callback_ends_is_checkpointed_with_its_last_step(tmp_path):
    model = NatureDQN("MlpPolicy", "CartPole-v1", seed=0)
    model.learn(1000, [StopTrainingOnMaxEpisodes(3), RunCheckpointCallback(tmp_path)])
    saved = checkpoints.read_checkpoint(tmp_path)
    assert saved["progress"]["num_timesteps"] == saved["replay"]["added"] == model.num_timesteps < 1000


def test_an_env_that_cannot_be_put_back_starts_a_new_game_and_says_so(tmp_path, capsys):
    def make():
        env = gym.make("CartPole-v1")
        env.unwrapped.engine = object()
        return NatureDQN("MlpPolicy", env, seed=0)

    make().learn(120, RunCheckpointCallback(tmp_path))
    checkpoints.resume(model := make(), tmp_path)
    assert "new games start" in capsys.readouterr().out
    assert model.learn(40, reset_num_timesteps=False).replay_size == 160


def test_checkpoints_follow_the_clock_and_save_freq(tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(
        "sb3_nature.callbacks.checkpoint.write_checkpoint", lambda model, _: steps.append(model.num_timesteps)
    )
    NatureDQN("MlpPolicy", "CartPole-v1").learn(12, RunCheckpointCallback(tmp_path, seconds=0))
    NatureDQN("MlpPolicy", "CartPole-v1").learn(60, RunCheckpointCallback(tmp_path, save_freq=25))
    assert steps == [0, 4, 8, 12, 0, 28, 52, 60]
    assert RunCheckpointCallback(tmp_path).seconds < 600


@pytest.fixture
def run(tmp_path):
    return train(
        "CartPole-v1", tmp_path, "-n", 640, params=[*NO_TARGET, "exploration_steps:1000", "exploration_final_eps:0"]
    )


def test_the_zoos_i_carries_on_the_steps_epsilon_optimiser_and_replay(run, tmp_path):
    before = final_model(run)
    continued = train("CartPole-v1", tmp_path, "-n", 320, "-i", run / "CartPole-v1.zip")
    after = final_model(continued)
    assert after.num_timesteps == checkpoints.read_checkpoint(continued)["replay"]["added"] * after.n_envs == 960
    assert after.exploration_rate == pytest.approx(1 - (960 - 200) / 1000)
    updates = before._n_updates + 320 * before.gradient_steps // before.train_freq.frequency
    assert {float(state["step"]) for state in after.policy.optimizer.state.values()} == {updates}


def test_the_zoos_i_without_a_replay_says_so_and_refills_before_it_learns(run, tmp_path, capsys):
    shutil.rmtree(run / "checkpoint")
    continued = train("CartPole-v1", tmp_path, "-n", 192, "-i", run / "CartPole-v1.zip")
    assert "The replay is not there, so 200 steps refill it" in capsys.readouterr().out
    assert th.equal(*(final_model(each).q_net.q_net[0].weight for each in (run, continued)))
    resume(continued, "-n", 960)
    assert final_model(continued)._n_updates > final_model(run)._n_updates
    with pytest.raises(SystemExit, match=r"no checkpoint.* -i "):
        resume(run)


@pytest.mark.parametrize(("param", "words"), [("gama:0.9", "`gamma`"), ("optimizer:sgd", "not valid with -i")])
def test_the_zoos_i_refuses_bad_settings_too(param, words, run, tmp_path):
    with pytest.raises(SystemExit, match=words):
        train("CartPole-v1", tmp_path, "-i", run / "CartPole-v1.zip", params=[param])
    assert list(run.parent.iterdir()) == [run]


def test_a_truncated_or_altered_checkpoint_is_named_and_never_half_loaded(run):
    path = run / "checkpoint/state.npz"
    good, logs, rng = path.read_bytes(), (run / "0.monitor.csv").read_bytes(), random.Random(0)
    with zipfile.ZipFile(path) as file:
        ends = [member.header_offset - 1 for member in file.infolist()[1:]]  # each member's last byte
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in [*rng.sample(ends, 12), len(good) // 2]]
    for damaged in [b"", good[:-1], good[: len(good) // 2], *flipped]:
        path.write_bytes(damaged)
        with pytest.raises(SystemExit, match=r"state\.npz is damaged"):
            resume(run, "-n", 700)
    assert (run / "0.monitor.csv").read_bytes() == logs


def test_a_checkpoint_of_a_later_format_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "state.npz", "w") as file:
        file.writestr("index.json", json.dumps({"format": archive.FORMAT + 1}))
    with pytest.raises(CheckpointError, match="Upgrade"):
        archive.read(tmp_path / "state.npz")


def test_a_checkpoint_keeps_each_type_and_is_read_without_pickle(tmp_path, monkeypatch):
    tree = {
        "a": {3: (1, 2.5, None)},
        "b": [b"x", b"", b"yz"] * 1000,
        "c": [np.float32(0.1), 2**100, float("-inf"), b"\0"],
    }
    archive.write(tmp_path / "state.npz", tree)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    assert repr(archive.read(tmp_path / "state.npz")) == repr(tree)


def test_a_full_disk_keeps_the_previous_checkpoint_and_names_the_file(run, monkeypatch):
    before, write = (run / "checkpoint/state.npz").read_bytes(), archive._write_array

    def filling(file, array):
        if len(file.filelist) > 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(file, array)

    monkeypatch.setattr(archive, "_write_array", filling)
    with pytest.raises(SystemExit, match=r"Could not write .*state\.npz: No space left"):
        resume(run, "-n", 700)
    assert [path.read_bytes() for path in (run / "checkpoint").iterdir()] == [before]


def test_a_full_disk_under_sb3s_monitor_is_named_too(run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("stable_baselines3.common.monitor.ResultsWriter.write_row", full)
    with pytest.raises(SystemExit, match=r"Could not write the monitor .*CartPole-v1_1: No space left"):
        resume(run, "-n", 2000)


def test_a_run_that_diverges_stops_and_keeps_its_last_good_model(tmp_path):
    with pytest.raises(SystemExit, match=r"not finite at step [23]\d\d\. Likely causes"):
        train(
            "CartPole-v1", tmp_path, "--save-freq", 100, params=[*NO_TARGET, "learning_rate:1e30", "layer_norm:False"]
        )
    run = tmp_path / "dqn/CartPole-v1_1"
    assert weights(final_model(run)).isfinite().all() and Run(run).state() == "failed"
    assert checkpoints.read_checkpoint(run)["progress"]["num_timesteps"] >= 100


def test_runs_that_saw_the_same_free_number_get_folders_of_their_own(tmp_path, monkeypatch):
    for module in ("rl_zoo3.exp_manager", "sb3_nature.zoo.manager"):
        monkeypatch.setattr(f"{module}.get_latest_run_id", lambda *_: 0)
    assert [train("CartPole-v1", tmp_path, "-n", 8).name for _ in range(2)] == ["CartPole-v1_1", "CartPole-v1_2"]


@pytest.mark.slow
def test_a_running_run_refuses_resume_and_a_killed_one_goes_on_exactly(tmp_path):
    words, params = ["-n", "3200", "--save-freq", "32"], [*NO_TARGET, "train_freq:32", "gradient_steps:1"]
    reference = train("CartPole-v1", tmp_path, "-n", 3200, params=params)
    run, rng = reference.with_name("CartPole-v1_2"), random.Random(0)
    command = [
        "rl_zoo3.train",
        "--algo",
        "dqn",
        "--env",
        "CartPole-v1",
        "-f",
        tmp_path,
        "--seed",
        "0",
        "--device",
        "cpu",
    ]
    command += [*words, "-params", *params]
    for step in (320, 960, 1600):
        process = subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.DEVNULL)
        while not (run / f"rl_model_{step}_steps.zip").exists():
            assert process.poll() is None
            time.sleep(0.005)
        time.sleep(rng.random() / 20)  # nearly all of this run's time goes to saving
        psutil.Process(process.pid).suspend()
        if step == 320:
            with pytest.raises(SystemExit, match="still being trained"):
                resume(run)
        process.kill()
        process.wait()
        assert all(zipfile.ZipFile(path).testzip() is None for path in run.glob("*.zip"))
        command = ["sb3_nature", "resume", run]
    resume(run)
    assert_same_run(run, reference)
    assert not list(run.rglob("*.partial"))


@pytest.mark.slow
@needs_posix
def test_a_closed_terminal_checkpoints_a_run_whose_envs_are_in_other_processes(tmp_path):
    run = tmp_path / "dqn/PongNoFrameskip-v4_1"
    words = ["--algo", "dqn", "--env", "PongNoFrameskip-v4", "-conf", "fast", "--vec-env", "subproc", "-f", tmp_path]
    as_in_a_terminal = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)}
    with subprocess.Popen([sys.executable, "-m", "rl_zoo3.train", *words], **as_in_a_terminal) as process:
        while not (run / "PongNoFrameskip-v4.zip").exists():
            assert process.poll() is None
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGHUP)
    assert process.returncode == 128 + signal.SIGHUP
    assert checkpoints.read_checkpoint(run)["progress"]["num_timesteps"] == Run(run).status()["steps"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("stored_runs/*/*")), ids=lambda path: path.name)
def test_a_run_stored_by_an_earlier_release_opens_whole(stored, tmp_path):
    run = Path(copied(stored, tmp_path / "dqn" / stored.name))
    saved, rows = checkpoints.read_checkpoint(run), pd.read_csv(run / "rolling.csv")
    step, env_id = saved["progress"]["num_timesteps"], Run(run).env_id
    in_process("enjoy", "--env", env_id, "-f", tmp_path, "--no-render", "-n", 5)
    for command in (["evaluate", str(run), "--episodes", "1"], ["plot", str(run)], ["report", str(tmp_path)]):
        cli.main(command)
    resume(run, "-n", step + 320)
    later = checkpoints.read_checkpoint(run)
    assert later["replay"]["added"] == saved["replay"]["added"] + 320 // saved["identity"]["n_envs"]
    assert later["progress"]["_n_updates"] > saved["progress"]["_n_updates"] > 0
    pd.testing.assert_frame_equal(pd.read_csv(run / "rolling.csv")[: len(rows)], rows, check_dtype=False)


def test_a_stored_replay_pickle_opens_whole_and_trains(tmp_path, capsys):
    stored = Path(__file__).parent / "stored_runs/format_2/PongNoFrameskip-v4_1"
    saved, model = checkpoints.read_checkpoint(stored), NatureDQN.load(Run(stored).model_zip)
    model.load_replay_buffer(stored / "replay_buffer.pkl")
    steps = saved["progress"]["num_timesteps"]
    last = model.replay_buffer.transitions(np.array([steps - 1])).next_observations
    assert model.replay_size == steps and np.array_equal(last, saved["progress"]["_last_obs"])
    run = train("PongNoFrameskip-v4", tmp_path, "-i", Run(stored).model_zip, "-n", 8)
    assert f"with {steps} steps in the replay" in capsys.readouterr().out
    assert final_model(run)._n_updates == model._n_updates + 2


def test_a_stored_run_keeps_the_settings_that_only_its_zip_held(tmp_path):
    run = Path(copied(Path(__file__).parent / "stored_runs/format_2/CartPole-v1_2", tmp_path / "run"))
    assert "double_q" not in Run(run).settings
    resume(run, "-n", 400)
    model = final_model(run)
    assert (model.double_q, model.n_steps, model.exploration_steps) == (True, 3, 1_000_000)
