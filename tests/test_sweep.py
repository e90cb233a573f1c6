import json
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import psutil
import pytest
import torch as th
from conftest import needs_posix, python, wait_for, weights

from sb3_nature import NatureDQN, checkpoints, cli
from sb3_nature.commands.sweep.cluster import supervise
from sb3_nature.commands.sweep.plan import make_plan
from sb3_nature.runs.results import collect
from sb3_nature.runs.study import Cell, add_cells

SWEEP = ["-m", "sb3_nature", "sweep", "--env", "CartPole-v1", "--seeds", "0", "1", "-n", "16000", "--episodes", "3"]
SWEEP += ["--vary", "target_score", "null", "--save-freq", "1600", "--device", "cpu"]


@contextmanager
def background(*words, cwd):
    with subprocess.Popen([sys.executable, *map(str, words)], cwd=cwd, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


def gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def outcome(study):
    runs = sorted(study.glob("*/seed_*/dqn/*"))
    assert len(runs) == 2
    scores = [json.loads((run / "evaluation.json").read_text())["scores"] for run in runs]
    return scores, th.cat([weights(NatureDQN.load(run / "CartPole-v1.zip")) for run in runs]).tolist()


@pytest.mark.slow
@needs_posix
def test_sweeps_with_a_killed_worker_or_a_ctrl_c_equal_an_undisturbed_one(tmp_path):
    python(*SWEEP, "-f", "calm", cwd=tmp_path)
    assert all(checkpoints.read_checkpoint(run)["replay"] is None for run in tmp_path.glob("calm/*/*/dqn/*"))

    with ExitStack() as stack:
        local = [
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            "s.json",
        ]
        stack.enter_context(background("-m", "dask", "scheduler", "--port", 0, *local, cwd=tmp_path))
        wait_for(lambda: (tmp_path / "s.json").exists() and (tmp_path / "s.json").read_text().endswith("}"))
        address = json.loads((tmp_path / "s.json").read_text())["address"]
        worker = ["-m", "dask", "worker", "--nthreads", 1, "--no-nanny", *local]
        workers = [stack.enter_context(background(*worker, cwd=tmp_path)) for _ in range(2)]
        sweep = stack.enter_context(background(*SWEEP, "-f", "killed", "--scheduler", address, cwd=tmp_path))
        wait_for(lambda: list(tmp_path.glob("killed/*/seed_0/dqn/*/rl_model_3200_steps.zip")))
        (cell,) = [c for w in workers for c in psutil.Process(w.pid).children() if '"seed": 0' in c.cmdline()[-1]]
        cell.parent().kill()
        wait_for(lambda: gone(cell), seconds=3)
        assert sweep.wait(120) == 0
    assert "Resuming" in next(tmp_path.glob("killed/*/seed_0/*.log")).read_text()
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "calm")

    with background(*SWEEP, "-f", "stopped", cwd=tmp_path) as sweep:
        (zip_file, *_) = wait_for(lambda: list(tmp_path.glob("stopped/*/*/dqn/*/rl_model_1600_steps.zip")))
        children = psutil.Process(sweep.pid).children(recursive=True)
        sweep.send_signal(signal.SIGINT)
        assert sweep.wait(60) == 130
    assert children and all(map(gone, children))
    status = json.loads((zip_file.parent / "run.json").read_text())
    assert status["state"] == "stopped"
    assert checkpoints.read_checkpoint(zip_file.parent)["progress"]["num_timesteps"] == status["steps"]
    python(*SWEEP, "-f", "stopped", cwd=tmp_path)
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "calm")


@pytest.mark.slow
def test_a_failing_cell_stops_no_other_and_a_second_sweep_skips_the_finished(tmp_path, capsys):
    (tmp_path / "mine.yml").write_text(config := "default: {policy: sb3_nature.policies.MlpPolicy, n_timesteps: 200}")
    words = ["sweep", "--env", "CartPole-v1", "--conf", str(tmp_path / "mine.yml"), "-f", str(tmp_path / "study")]
    with pytest.raises(SystemExit, match="1 of 2 cells failed"):
        cli.main([*words, "--vary", "learning_rate", "1e30", "1e-3"])
    assert "Failed: CartPole-v1, mine learning_rate=1e30, seed 0: sb3_nature: error: The" in capsys.readouterr().err
    cli.main([*words, "--vary", "learning_rate", "1e-3"])
    assert "1 done, 0 to run" in capsys.readouterr().out
    cli.main(["report", str(tmp_path / "study")])
    assert "failed: The " in (tmp_path / "study/summary.csv").read_text()

    (tmp_path / "mine.yml").write_text(config.replace("}", ", gamma: 0.5}"))
    with pytest.raises(SystemExit, match="have changed since it was started"):
        cli.main([*words, "--vary", "learning_rate", "1e-3"])


@pytest.mark.slow
def test_named_arms_train_with_their_settings_on_an_env_from_the_users_package(tmp_path):
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    (tmp_path / "my_envs.py").write_text(
        f"import gymnasium\ngymnasium.register('Mine-v0', {entry!r}, max_episode_steps=5)"
    )
    words = ["--env", "Mine-v0", "--gym-packages", "my_envs", "--conf", "fast", "-n", 160, "--episodes", 2]
    python(
        "-m",
        "sb3_nature",
        "sweep",
        *words,
        "--arm",
        "One",
        "--arm",
        "Two Q",
        "double_q:true",
        "gamma=5e-1",
        cwd=tmp_path,
    )
    found = [(entry.setting, entry.scores, "double" in entry.algorithm) for entry in collect(tmp_path / "study")]
    assert found == [("One", [5], False), ("Two Q", [5], True)]
    assert [entry.setting for entry in collect(tmp_path / "study/One")] == ["One"]
    assert NatureDQN.load(next(tmp_path.glob("study/Two*/*/dqn/*/Mine-v0.zip"))).gamma == 0.5


def test_the_plan_is_the_product_of_its_axes():
    cells = make_plan(
        ["nature", "nips2013"], ["default", "paper", "fast"], [["target_network", "true", "false"]], range(5), None
    ).cells
    assert len({cell.key for cell in cells}) == len(cells) == 49 * 3 * 2 * 5
    assert {(cell.steps, str(cell.params)) for cell in cells if cell.setting == "paper target_network=false"} == {
        (50_000_000, "{'target_network': False}")
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--env", "PongNoFrameSkip-v4"], "The nearest is PongNoFrameskip-v4"),
        (["--env", "CartPole-v1", "--conf", "default", "paper2013"], "no settings for CartPole-v1"),
        (["--env", "CartPole-v1", "--vary", "target_netwrk", "true"], "`target_network`"),
        (["--env", "CartPole-v1", "--vary", "gamma", "0.9", "9"], "`gamma: 9`"),
        (["--env", "CartPole-v1", "--vary", "gamma", "0.9", "--vary", "gamma", "0.5"], "given twice"),
        (["--env", "CartPole-v1", "--arm", "DQN", "--arm", "Dueling", "dueling:true"], "`--conf paper` starts from"),
        (["--env", "CartPole-v1", "--arm", "double_q:true"], "a name and then its settings"),
        (["--env", "CartPole-v1", "--arm", "dqn", "--arm", "DQN", "gamma:0.5"], "Two arms"),
        (["--env", "CartPole-v1", "--arm", "A", "gamma:0.5", "--vary", "gamma", "0.1"], "and in --vary"),
        (["--env", "CartPole-v1", "--vary", "buffer_size", "1e3", "1000"], "are the same settings"),
        (["--env", "CartPole-v1", "--vary", "priority_alpha", "0.3", "0.7"], "are the same settings"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(words, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        cli.main(["sweep", *words, "-f", str(tmp_path / "study")])
    assert not (tmp_path / "study").exists()


def test_any_setting_name_gets_a_folder_of_its_own_inside_the_study(tmp_path):
    folders = {
        Cell("e", name, 0, None, {}, 1, "").log_folder(tmp_path).resolve() for name in ("..", "a/b", "a_b", "a:b")
    }
    assert len(folders) == 4 and {folder.parent.parent for folder in folders} == {tmp_path}


def test_changed_settings_are_refused_for_a_finished_stock_cell_which_has_no_checkpoint(tmp_path):
    before, after = (Cell("CartPole-v1", "stock", 0, None, {}, 1, fingerprint) for fingerprint in "ab")
    add_cells(tmp_path, [before])
    before.run(tmp_path).params_folder.mkdir(parents=True)
    before.run(tmp_path).model_zip.touch()
    with pytest.raises(ValueError, match="have changed since it was started"):
        add_cells(tmp_path, [after])
    with pytest.raises(ValueError, match="have changed since it was started"):
        add_cells(tmp_path, [replace(after, seed=1)])


def test_a_cell_does_not_inherit_the_malloc_setting_of_dasks_workers(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os; print(sorted(os.environ), flush=True); os._exit(0)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    cell = Cell("CartPole-v1", "any", 0, None, {}, 1, "")
    supervise(cell, tmp_path, {"threads": 1}, threading.Event())
    names = cell.log_file(tmp_path).read_text()
    assert "PYTHONPATH" in names and "MALLOC_TRIM_THRESHOLD_" not in names
