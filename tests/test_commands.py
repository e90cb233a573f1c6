import json
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import rl_zoo3
import torch as th
from conftest import QUICK, command, copied, small, train
from matplotlib.figure import Figure
from PIL import Image, ImageSequence

from sb3_nature import NatureDQN, reference
from sb3_nature.callbacks.rolling import COLUMNS
from sb3_nature.commands.saliency import overlaid, saliency
from sb3_nature.commands.video_panel import ValueStrip
from sb3_nature.runs.folder import Run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work") / "logs"
    zoo_file = f"{rl_zoo3.__path__[0]}/hyperparams/dqn.yml"
    train("BreakoutNoFrameskip-v4", folder, "-n", 450, "-conf", zoo_file, params=["buffer_size:100"])
    train("CartPole-v1", folder, "-n", 300)
    train("BreakoutNoFrameskip-v4", folder, "-n", 500, "-conf", "paper2013", params=[*QUICK, "learning_starts:480"])
    return folder


@pytest.fixture
def runs(logs, tmp_path, monkeypatch):
    """A copy of the runs, under `logs/` of the current folder: stock Breakout, CartPole and our Breakout."""
    monkeypatch.chdir(tmp_path)
    folder = copied(logs, tmp_path / "logs") / "dqn"
    return folder / "BreakoutNoFrameskip-v4_1", folder / "CartPole-v1_1", folder / "BreakoutNoFrameskip-v4_2"


def evaluation(run, *words):
    command("evaluate", run, *words)
    return json.loads((run / "evaluation.json").read_text())


@pytest.mark.parametrize("index", [0, 2], ids=["stock", "ours"])
def test_evaluate_plays_whole_games_and_the_same_seed_repeats_them(runs, index, capsys):
    first, again, other = (evaluation(runs[index], "--episodes", 3, "--seed", seed) for seed in (1, 1, 2))
    assert first == again and first["frames"] != other["frames"]
    assert first["epsilon"] == 0.05 and len(first["scores"]) == 3
    assert min(first["frames"]) > 450  # five lives; one takes about 100 frames
    assert first["std"] == pytest.approx(np.std(first["scores"]))
    assert first["human_normalized"] == pytest.approx(100 * (np.mean(first["scores"]) - 1.7) / (31.8 - 1.7))
    assert "random 1.7, human 31.8, DQN 401.2" in capsys.readouterr().out


def test_an_idle_agent_is_stopped_at_18000_frames(runs):
    model = NatureDQN.load(path := Run(runs[2]).model_zip)
    model.q_net.q_net[-1].bias.data[0] = 1e3
    model.save(path)
    assert evaluation(runs[2], "--episodes", 1, "--epsilon", 0)["frames"] == [18_000]


def test_classic_control_is_evaluated_greedily_as_a_plain_loop_would(runs):
    result, model = evaluation(runs[1], "--episodes", 1), NatureDQN.load(Run(runs[1]).model_zip)
    env, score, done = gym.make("CartPole-v1"), 0, False
    obs, _ = env.reset(seed=int(np.random.default_rng([0, 0]).integers(2**31)))
    while not done:
        obs, reward, terminated, truncated, _ = env.step(int(model.predict(obs, deterministic=True)[0]))
        score, done = score + reward, terminated or truncated
    assert (result["scores"], result["epsilon"], result["human_normalized"]) == ([score], 0, None)


def test_with_no_run_the_newest_is_taken_and_named(runs, capsys):
    command("plot")
    assert f"Using the newest run, {runs[2].relative_to(Path.cwd())}" in capsys.readouterr().out
    assert Image.open(runs[2] / "plot.png").width == 900


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["evaluate", "nowhere"], "nowhere is not a folder"),
        (["video", "logs"], "is not a run.*such as logs.dqn."),
        (["evaluate", "--best"], "no model at .*best_model.zip"),
        (["video", "-o", "film.avi"], r"\.mp4 or \.gif"),
        (["plot", "-o", "figure.docx"], r"\.png, \.svg"),
        (["resume", "logs/dqn/BreakoutNoFrameskip-v4_1"], "no checkpoint"),
        (["report", "logs/dqn/CartPole-v1_1/checkpoint"], "no runs under"),
    ],
)
def test_a_wrong_path_gets_one_clear_line(runs, words, message):
    with pytest.raises(SystemExit, match=f"^sb3_nature: error: .*{message}.*$"):
        command(*words)


def test_an_empty_run_gets_one_clear_line(runs):
    (runs[1] / "rolling.csv").write_text(COLUMNS + "\n")
    with pytest.raises(SystemExit, match="finished no game"):
        command("plot", runs[1])


def test_plot_compares_runs_with_the_published_curve_and_skips_a_half_written_row(runs, monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, *a, **k: figures.append(figure) or save(figure, *a, **k))
    rows = "".join(f"{n},{n * 5},0,{n % 7},5,{n / 1000},1,1,1,1\n" for n in range(1, 300_001))
    (runs[2] / "rolling.csv").write_text(f"{COLUMNS}\n{rows}300001,15")
    command("plot", runs[0], runs[2].rename(runs[2].with_name("_$a^^b$")))
    lines = {line.get_label().strip(): line for line in figures[0].axes[0].lines}
    assert lines["_$a^^b$"].get_xydata()[-1].tolist() == [1_500_000, 300]
    assert lines["Random play"].get_ydata()[0] == 1.7
    assert lines["nnabla-rl (Nature settings, evaluation)"].get_xydata()[-1].tolist() == [1_000_000, 20.04]
    assert 250 < lines[runs[0].name].get_xdata()[-1] < 520  # the stock monitor counts frames
    assert len(figures[0].axes) == 3


def test_a_video_is_one_whole_game_at_true_speed_and_overwrites_nothing(runs, capsys):
    command("video", runs[0])
    steps = int(capsys.readouterr().out.split()[-2].replace(",", ""))
    frames, seconds = imageio_ffmpeg.count_frames_and_secs(runs[0] / "video.mp4")
    assert frames == steps > 100 and seconds == pytest.approx(steps * 4 / 60, abs=0.2)
    first = (runs[0] / "video.mp4").read_bytes()
    command("video", runs[0], "--seconds", 1)
    with pytest.raises(SystemExit, match="--overwrite"):
        command("video", runs[0], "-o", runs[0] / "video.mp4")
    assert (runs[0] / "video.mp4").read_bytes() == first and (runs[0] / "video_2.mp4").exists()


def test_a_gif_has_the_panel_beside_the_game_at_true_speed(runs, tmp_path):
    command("video", runs[2], "-o", "./-a: b.gif", "--panel", "--seconds", 2)
    with Image.open(tmp_path / "-a: b.gif") as gif:
        assert gif.size == (320 + 300, 420 + 110)
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == pytest.approx(2000, abs=70)


def test_classic_control_is_recorded_at_its_own_rate(runs):
    command("video", runs[1], "--panel")
    assert next(imageio_ffmpeg.read_frames(str(runs[1] / "video.mp4")))["fps"] == 50


def test_the_random_baseline_of_cartpole_is_what_random_play_scores():
    env, rng, games = gym.make("CartPole-v1"), np.random.default_rng(0), 0
    env.reset(seed=0)
    for action in rng.integers(2, size=40_000):
        if env.step(action)[2]:
            games += 1
            env.reset()
    assert 40_000 / games == pytest.approx(reference.random_score("CartPole"), abs=0.8)


def test_saliency_lies_where_the_network_looks():
    network = small(policy="MlpPolicy", policy_kwargs={"net_arch": []}).q_net
    with th.no_grad():
        network.q_net[0].weight.zero_().view(3, 4, 36, 36)[:, 2, 9, 27] = -1
    heat = saliency(network, np.zeros((1, 4, 36, 36), np.uint8))
    assert np.unravel_index(heat.argmax(), heat.shape) == (9, 27)
    tint = overlaid(np.zeros((144, 72, 3), np.uint8), heat, rows=(0.25, 0.75)).sum(axis=2)
    assert np.argwhere(tint == tint.max()).mean(axis=0).tolist() == [36 + 18.5, 54.5] and not tint[:36].any()


def test_the_value_strip_draws_the_newest_value_and_marks_rewards():
    strip, frame = ValueStrip(steps_per_second=0.3), np.zeros((0, 166, 3), np.uint8)  # 3 steps, at x = 56, 106 and 156
    for value, reward in [(50, 0), (0, 0), (2, 1), (1, 0)]:
        drawn = strip.below(frame, value, reward)
    assert [26 + drawn[26:96, x, 0].argmax() for x in (106, 131)] == pytest.approx([26, 43], abs=1)
    assert [drawn[102, x, 1] > 100 for x in (56, 106, 156)] == [False, True, False]
