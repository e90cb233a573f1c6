"""A fault or a mistake loses nothing, and gets one line that names it."""

import base64
import errno
import io
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pandas as pd
import psutil
import pytest
import torch as th
import yaml
from conftest import atari, command, needs_posix, python, train, wait_for, weights
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results

from sb3_nature import NatureDQN, checkpoints
from sb3_nature.callbacks import RunCheckpointCallback
from sb3_nature.errors import UserError
from sb3_nature.runs.folder import Run
from sb3_nature.runs.logs import read_games
from sb3_nature.system import files, machine
from sb3_nature.system.yaml_text import load_yaml
from sb3_nature.vec_envs import ParallelVecEnv

CART, PONG = "CartPole-v1", "PongNoFrameskip-v4"
PIXELS = {"policy": "sb3_nature.policies.Nips2013Policy", "n_timesteps": 8, "frame_stack": 4, "buffer_size": 100}
STOCK_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
A_KERNEL = "from sb3_nature.kernels.products import every_row\n"


def config(folder, text):
    (folder / "mine.yml").write_text(text if isinstance(text, str) else yaml.dump(text))
    return "-conf", folder / "mine.yml"


@contextmanager
def training(env_id, folder, *words):
    """Yields the zoo's process, and its run once that has begun."""
    run = Run(folder / f"dqn/{env_id}_1", env_id)
    words = [sys.executable, "-m", "rl_zoo3.train", "--algo", "dqn", "--env", env_id, "-f", folder, *map(str, words)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True) as process:
        try:
            wait_for(run.model_zip.exists)
            yield process, run
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_failed_write_after_the_checkpoint_was_deleted_keeps_the_models(tmp_path, monkeypatch):
    def write(model, folder):
        if model.num_timesteps > 100:
            shutil.rmtree(folder / "checkpoint")
            raise OSError(errno.ENOSPC, "No space left")
        checkpoints.write_checkpoint(model, folder)

    monkeypatch.setattr("sb3_nature.callbacks.checkpoint.write_checkpoint", write)
    with pytest.raises(SystemExit, match="No space left"):
        train(CART, tmp_path, "--save-freq", 96)
    assert NatureDQN.load(tmp_path / f"dqn/{CART}_1/{CART}.zip").num_timesteps == 96


@pytest.mark.slow
@needs_posix
def test_ctrl_c_that_also_ends_the_reader_of_the_output_is_a_stop(tmp_path):
    with training(CART, tmp_path, "-n", 10**7, "-params", "target_score:null") as (process, run):
        process.stdout.close()
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), run.state()) == (130, "stopped")


@pytest.mark.slow
@needs_posix
def test_a_second_ctrl_c_ends_a_run_whose_env_worker_hangs_and_names_it(tmp_path):
    with training("BreakoutNoFrameskip-v4", tmp_path, "-conf", "fast", "--vec-env", "subproc") as (process, run):
        wait_for(run.last_logged_step)  # a run that stops before its first step leaves no folder
        (worker := psutil.Process(process.pid).children()[0]).suspend()
        for _ in range(2):
            time.sleep(1)
            process.send_signal(signal.SIGINT)
        assert (process.wait(10), run.state()) == (130, "stopped")
        assert f"The env worker with process id {worker.pid}" in process.stdout.read().decode()


def test_a_dead_env_worker_is_named():
    env = make_vec_env(CART, 2, vec_env_cls=ParallelVecEnv)
    env.reset()
    (worker := env._workers[0].process).kill()
    with pytest.raises(UserError, match=rf"process id {worker.pid} .* has died \(signal (9|15)\)"):
        env.step(np.zeros(2, int))
    env.close()


@pytest.mark.slow
@needs_posix
def test_ctrl_c_while_compiling_is_a_stop(tmp_path):
    code = """
import signal, sys, numba.core.codegen as codegen, rl_zoo3.train
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
finalize = codegen.CPUCodeLibrary._optimize_final_module
codegen.CPUCodeLibrary._optimize_final_module = lambda self: signal.raise_signal(signal.SIGINT) or finalize(self)
sys.argv += ["--algo", "dqn", "--env", "PongNoFrameskip-v4", "-n", "8"]
rl_zoo3.train.train()"""
    result = python("-c", code, cwd=tmp_path, check=False, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert result.returncode == 130 and "Traceback" not in result.stderr
    assert not list(tmp_path.glob("logs/dqn/*"))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_compile_cache_is_rebuilt(suffix, tmp_path):
    def run():
        code = A_KERNEL + "print(every_row(3), len(every_row.stats.cache_hits))"
        return python("-c", code, cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path)).stdout

    run()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:40])
    assert [run(), run()] == ["[0 1 2] 0\n", "[0 1 2] 1\n"]


@pytest.mark.slow
def test_with_numbas_jit_turned_off_the_zoo_and_the_kernels_work(tmp_path):
    code = "import rl_zoo3.train, numpy as np\nfrom sb3_nature.kernels.patches import distinct_patches\n"
    code += "print(distinct_patches(np.array([[[1, 1, 1, 2]] * 2], np.uint32), 2, 1)[0])"
    variables = {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert python("-c", code, cwd=tmp_path, **variables).stdout == "[[[0 0 1]]]\n"


def test_evaluate_stops_a_game_with_no_time_limit_at_the_stated_cap(tmp_path, capsys):
    run = train("CliffWalking-v1", tmp_path, "-n", 8, params=["double_q:true"])
    command("evaluate", run, "--episodes", 1)
    assert json.loads((run / "evaluation.json").read_text())["frames"] == [10_000]
    assert "1 of the games reached 10,000 steps" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env_id", "block", "words"),
    [
        ("ALE/Pong-v5", {"env_wrapper": STOCK_WRAPPER}, "would skip frames twice: 4 by itself, times 4"),
        (PONG, {"normalize": True}, "lies below a frame stack"),
        (PONG, {"optimizer_kwargs": {"eps": -1}}, "Invalid epsilon"),
        (PONG, {"optimizer_kwargs": {"epsilon": 1}}, "`eps`"),
        (PONG, {"replay_buffer_kwargs": {"gama": 1}}, "The nearest valid key is `gamma`"),
    ],
)
def test_a_config_that_cannot_work_gets_one_line(env_id, block, words, tmp_path):
    block = {**PIXELS, "env_wrapper": "sb3_nature.wrappers.NatureAtari", **block}
    with pytest.raises(SystemExit, match=f"^sb3_nature: error: .*{words}.*$"):
        train(env_id, tmp_path, *config(tmp_path, {"atari": block}))


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "has no blocks"), ("Acrobot-v1: {policy: MlpPolicy}", "no settings for CartPole-v1. It has: Acrobot-v1")],
)
def test_a_config_with_nothing_for_the_game_gets_one_line(text, words, tmp_path):
    with pytest.raises(SystemExit, match=words):
        train(CART, tmp_path, *config(tmp_path, text))


@pytest.mark.parametrize("item", ["[*a{0}, *a{0}]", "{{<<: [*a{0}, *a{0}]}}"])
def test_yaml_that_doubles_at_each_line_is_refused_and_a_small_one_is_read(item, tmp_path):
    lines = ["a0: &a0 {x: 1}", *(f"a{i + 1}: &a{i + 1} {item.format(i)}" for i in range(60))]
    assert load_yaml("\n".join(lines[:9]), "text") == yaml.safe_load("\n".join(lines[:9]))
    with pytest.raises(SystemExit, match="more than 200,000 values"):
        train(CART, tmp_path, *config(tmp_path, "\n".join(lines)))


@pytest.mark.parametrize(
    ("membership", "contents"),
    [
        (
            "0::/job/step",
            {"job/memory.max": 900, "job/memory.current": 700, "job/step/memory.max": "max"}
            | {"job/memory.stat": "anon 400\nactive_file 100\ninactive_file 200", "job/cpu.max": "150000 50000"},
        ),
        (
            "4:memory:/job\n2:cpu,cpuacct:/job",
            {"memory/job/memory.limit_in_bytes": 900, "memory/job/memory.usage_in_bytes": 700}
            | {"memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 300"}
            | {"cpu/job/cpu.cfs_quota_us": 150_000, "cpu/job/cpu.cfs_period_us": 50_000},
        ),
    ],
    ids=["v2", "v1"],
)
def test_memory_and_cores_are_the_control_groups_own_figures(membership, contents, tmp_path, monkeypatch):
    for name, text in {**contents, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (machine.free_memory(), machine.usable_cores()) == (900 - 400, 3)


def test_a_replay_of_another_number_of_envs_is_refused_and_the_models_own_stays(tmp_path):
    NatureDQN("MlpPolicy", make_vec_env(CART, 2)).learn(8).save_replay_buffer(tmp_path / "replay")
    model = NatureDQN("MlpPolicy", CART).learn(12)
    with pytest.raises(UserError, match=r"from 2 env\(s\), but the model has \(4,\) from 1"):
        model.load_replay_buffer(tmp_path / "replay")
    assert model.replay_size == 12


def test_a_zip_from_the_old_gym_is_named(tmp_path):
    DQN("MlpPolicy", CART).save(new := io.BytesIO())
    with zipfile.ZipFile(new) as source, zipfile.ZipFile(tmp_path / "old.zip", "w") as old:
        data = json.loads(source.read("data"))
        data["action_space"][":serialized:"] = base64.b64encode(b"cgym.spaces.discrete\nDiscrete\n.").decode()
        for name in source.namelist():
            old.writestr(name, json.dumps(data) if name == "data" else source.read(name))
    with pytest.raises(UserError, match="saved under the old Gym"):
        NatureDQN.load(tmp_path / "old.zip")


class SmallScreen(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Box(0, 255, (31, 45, 3), np.uint8), gym.spaces.Discrete(18)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return self.observation_space.sample()

    def reset(self, seed=None, options=None):
        return self.render(), {}

    def step(self, action):
        return self.render(), 1.0, False, False, {}


def test_the_panel_fits_beside_a_small_screen(tmp_path):
    gym.register("SmallScreen-v0", SmallScreen, max_episode_steps=3)
    block = {**PIXELS, "env_wrapper": "sb3_nature.wrappers.GrayResizeCrop"}
    run = train("SmallScreen-v0", tmp_path, *config(tmp_path, {"default": block}))
    command("video", run, "--panel")
    assert next(imageio_ffmpeg.read_frames(str(run / "video.mp4")))["size"][1] >= 300


def test_a_disk_with_no_file_locks_trains_and_says_so(tmp_path, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "_acquire", refuse)
    assert Run(train(CART, tmp_path, "-n", 8)).state() == "finished"
    assert "no file locks" in capsys.readouterr().out


@pytest.fixture
def held(monkeypatch):
    """Returns a set of file names that cannot be replaced or added to, as on Windows while they are open elsewhere."""
    names, replace, open_ = set(), Path.replace, Path.open

    def unless_held(path, allowed):
        if not allowed and Path(path).name in names:
            raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(Path, "replace", lambda path, to: unless_held(to, False) or replace(path, to))
    monkeypatch.setattr(
        Path, "open", lambda p, mode="r", *a, **k: unless_held(p, "a" not in mode) or open_(p, mode, *a, **k)
    )
    monkeypatch.setattr(files, "PATIENCE_SECONDS", 0.0)
    return names


def holding(monkeypatch, held, names, first, last):
    on_step = NatureDQN._on_step

    def hold(model):
        on_step(model)
        (held.update if first <= model.num_timesteps < last else held.difference_update)(names)

    monkeypatch.setattr(NatureDQN, "_on_step", hold)


BUSY = ["-conf", "paper", "-n", 2400, "--save-freq", 400, "--eval-freq", 400, "--eval-episodes", 1]
FILES = ["rolling.csv", "held_out_q.csv", "curves.png", "evaluations.npz", "state.npz", f"{CART}.zip", "best_model.zip"]


def test_files_that_are_held_for_a_while_end_as_in_an_undisturbed_run(held, tmp_path, monkeypatch):
    calm = train(CART, tmp_path, *BUSY)
    holding(monkeypatch, held, FILES, 500, 2100)
    run = train(CART, tmp_path, *BUSY)
    pd.testing.assert_frame_equal(*(pd.read_csv(each / "rolling.csv").drop(columns="seconds") for each in (run, calm)))
    assert (run / "held_out_q.csv").read_text() == (calm / "held_out_q.csv").read_text()
    np.testing.assert_equal(*(dict(np.load(each / "evaluations.npz")) for each in (run, calm)))
    for name in FILES[-2:]:
        assert th.equal(*(weights(NatureDQN.load(each / name)) for each in (run, calm)))
    assert not list(run.rglob("*.waiting"))


def test_a_checkpoint_that_is_held_to_the_end_is_kept_under_another_name(held, tmp_path, monkeypatch):
    holding(monkeypatch, held, ["state.npz", "rolling.csv"], 100, math.inf)
    with pytest.raises(SystemExit, match=r"Another program holds .*Its new content is in state\.npz\.waiting"):
        train(CART, tmp_path, "-conf", "paper", "-n", 400)
    held.clear()
    monkeypatch.undo()
    (spare,) = tmp_path.rglob("state.npz.waiting")
    command("resume", spare.replace(spare.with_suffix("")).parent.parent)
    assert 300 < Run(spare.parent.parent).last_logged_step() <= Run(spare.parent.parent).status()["steps"] == 400


@pytest.mark.parametrize(("tries", "lines"), [(3, 0), (25, 1)])
def test_a_long_wait_for_a_held_file_is_announced_once(tries, lines, held, tmp_path, monkeypatch, capsys):
    held.add("model.zip")
    sleeps = iter(range(tries, 0, -1))
    monkeypatch.setattr(files, "PATIENCE_SECONDS", 30.0)
    monkeypatch.setattr(files.time, "sleep", lambda seconds: next(sleeps) == 1 and held.clear())
    files.write_text(tmp_path / "model.zip", "new")
    assert capsys.readouterr().out.count("for another program to close") == lines
    assert (tmp_path / "model.zip").read_text() == "new"


def test_a_wait_for_a_worker_that_ctrl_c_interrupts_goes_on():
    env = make_vec_env(CART, 2, vec_env_cls=ParallelVecEnv)
    pipe = env._workers[0].pipe

    def interrupted():
        del pipe.recv
        raise InterruptedError

    pipe.recv = interrupted
    assert env.reset().shape == (2, 4)
    env.close()


@pytest.mark.parametrize("state", [b"", b"another version" * 100])
def test_a_checkpoint_whose_emulator_state_will_not_load_resumes_on_new_games(state, tmp_path, capsys):
    NatureDQN("CnnPolicy", atari(), seed=0).learn(40, RunCheckpointCallback(tmp_path))
    saved = checkpoints.read_checkpoint(tmp_path)
    saved["env"]["envs"][0]["game"]["emulator"] = state
    checkpoints.restore(model := NatureDQN("CnnPolicy", atari(), seed=0), saved)
    assert "new games start" in capsys.readouterr().out
    assert model.learn(8, reset_num_timesteps=False).replay_size == 48


def test_commands_do_not_take_a_file_that_was_held_for_the_runs_last(held, tmp_path, monkeypatch):
    holding(monkeypatch, held, ["rolling.csv", f"{CART}.zip"], 300, math.inf)
    with pytest.raises(SystemExit, match="Another program holds"):
        train(CART, tmp_path, "-n", 800, "--save-freq", 200)
    run = Run(tmp_path / f"dqn/{CART}_1")
    assert read_games(run).reward.tolist() == load_results(str(run.folder)).r.tolist()
    with pytest.raises(SystemExit, match=rf"out of date.*Rename {CART}\.zip\.waiting"):
        command("evaluate", run.folder)


def test_a_folder_with_a_letter_that_the_systems_encoding_lacks_is_trained_in_and_printed(tmp_path, monkeypatch):
    folder, write_text = tmp_path / "\u0141ukasz", Path.write_text
    monkeypatch.setattr(
        Path, "write_text", lambda path, text, encoding="cp1252", **k: write_text(path, text, encoding, **k)
    )
    monkeypatch.setattr(sys, "orig_argv", ["python", "-f", str(folder)])
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    run = train(CART, folder, "-n", 200)
    assert (run / CART / "command.txt").read_text("utf-8") == f"python -f {folder}"
    assert rb"\u0141ukasz" in output.buffer.getvalue()


@pytest.mark.slow
def test_a_run_with_a_callback_object_of_a_script_goes_on_there_and_is_not_marked_as_edited(tmp_path):
    code = """
import signal, sb3_nature
from stable_baselines3.common.callbacks import BaseCallback
class Stop(BaseCallback):
    def _on_step(self):
        return self.num_timesteps != 160 or not signal.raise_signal(signal.SIGINT)
try:
    sb3_nature.train("CartPole-v1", n_timesteps=320, callback=Stop())
except SystemExit:
    sb3_nature.Run().resume()
"""
    printed, run = python("-c", code, cwd=tmp_path).stdout, Run(tmp_path / f"logs/dqn/{CART}_1")
    assert "To go on:\n  sb3_nature.Run(" in printed
    assert (run.status()["steps"], run.status().get("changed_at")) == (320, None)
    with pytest.raises(SystemExit, match="defined in your script"):
        command("resume", run.folder, "-n", 400)
