import csv
import json

import numpy as np
import pytest
import yaml
from conftest import command, train
from matplotlib.figure import Figure
from scipy import stats

from sb3_nature import cli, reference
from sb3_nature.callbacks.rolling import COLUMNS
from sb3_nature.commands.report.aggregates import aggregate
from sb3_nature.commands.report.figures import _draw_band
from sb3_nature.commands.report.results import collect
from sb3_nature.runs.folder import Run
from sb3_nature.runs.logs import read_games


def fake_run(folder, game, score=None, seed=0, conf="paper", state="finished", error=None):
    env = f"{game}NoFrameskip-v4"
    run = folder / "dqn" / f"{env}_{len(list(folder.glob(f'dqn/{env}_*'))) + 1}"
    (run / env).mkdir(parents=True)
    (run / env / "args.yml").write_text(yaml.dump({"algo": "dqn", "env": env, "seed": seed, "conf_file": conf}))
    (run / "run.json").write_text(json.dumps({"state": state, "steps": 20, "error": error}))
    (run / "rolling.csv").write_text(f"{COLUMNS}\n1,10,0,1,10,1,,,1,0\n2,20,0,5,10,3,,,1,0\n")
    if score is not None:
        (run / "evaluation.json").write_text(json.dumps({"mean": score, "run_steps": 20}))
    return run


def report(folder):
    cli.main(["report", str(folder)])
    return (folder / "report.html").read_text(), list(csv.DictReader((folder / "summary.csv").open()))


def test_the_papers_own_scores_give_the_papers_figures(tmp_path):
    for game, scores in reference.scores().items():
        fake_run(tmp_path, game, scores["dqn"])
    page, rows = report(tmp_path)
    assert '<td class="name">paper</td><td>49</td><td>93.5%</td>' in page and "<td>29</td></tr>" in page
    assert np.mean([float(row["human_normalized"]) for row in rows]) == pytest.approx(241.1, abs=0.2)
    assert page.count('src="data:image/png') == page.count("src=") == 2 and "href" not in page


def test_the_interquartile_mean_equals_scipys_and_seeds_are_resampled_within_their_game():
    scores = np.random.default_rng(0).normal(100, 40, (7, 5))
    result = aggregate(scores.tolist())
    assert result.interquartile_mean.value == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))
    assert result.median.value == pytest.approx(np.median(scores.mean(axis=1)))
    assert aggregate([[0, 0], [50, 50], [900, 900]]).median.interval == (50, 50)
    one_game = stats.bootstrap([scores.ravel()], np.mean, method="percentile", random_state=0).confidence_interval
    assert aggregate([scores.ravel().tolist()]).median.interval == pytest.approx(tuple(one_game), abs=1.5)


def test_unfinished_failed_and_unreadable_runs_are_named_and_not_scored(tmp_path):
    for seed, score in enumerate([10, 20]):
        fake_run(tmp_path, "Pong", score, seed)
    fake_run(tmp_path, "Pong", 99, 2, state="running")
    fake_run(tmp_path, "Pong", None, 3, state="failed", error="The loss is not finite")
    (fake_run(tmp_path, "Pong", 99, 4) / "evaluation.json").write_text("{")
    page, (row,) = report(tmp_path)
    assert (row["seeds"], row["mean"], row["score_source"]) == ("2", "15.0", "evaluation")
    for words in ("v4_3 (unfinished)", "v4_4 (failed: The loss is not finite)", "v4_5 (unreadable"):
        assert words in row["left_out"]
    assert "2 of 5" in page and "PongNoFrameskip-v4_3" in page


def test_an_evaluation_of_an_earlier_model_gives_way_to_the_training_score(tmp_path):
    (fake_run(tmp_path, "Pong", 21) / "run.json").write_text(json.dumps({"state": "finished", "steps": 40}))
    _, (row,) = report(tmp_path)
    assert (row["mean"], row["score_source"]) == ("3.0", "training")


def test_the_mean_curve_does_not_swerve_to_the_seed_whose_last_game_ended_latest(tmp_path):
    fake_run(tmp_path, "Pong", 1)
    (fake_run(tmp_path, "Pong", 1, seed=1) / "rolling.csv").write_text(f"{COLUMNS}\n1,19,0,9,19,9,,,1,0\n")
    _draw_band(axes := Figure().subplots(), collect(tmp_path)[0], "C0")
    assert axes.lines[0].get_xydata()[-1].tolist() == [20, (3 + 9) / 2]


def test_names_that_users_chose_stay_text(tmp_path):
    name = '=1+1,"<script>alert($\\x$)</script>{{ 7*7 }}'
    fake_run(tmp_path, "Pong", -20, conf=name)
    page, (row,) = report(tmp_path)
    assert "<script>" not in page and "&lt;script&gt;" in page and "{{ 7*7 }}" in page
    assert (row["setting"], row["mean"]) == ("'" + name, "-20.0")


def rows_of(folder):
    return {row["setting"]: row for row in report(folder)[1]}


@pytest.mark.slow
def test_only_the_standard_evaluation_of_the_last_model_is_a_runs_score(tmp_path):
    words = ["--eval-freq", 80, "--eval-episodes", 1]
    run = train("CartPole-v1", tmp_path, "-n", 400, *words, params=["learning_starts:32", "target_score:None"])
    others = [["--best"], ["--epsilon", 1], ["--episodes", 2]]
    for options in others:
        command("evaluate", run, *options)
        assert report(tmp_path)[1][0]["protocol"] == "last 100 training games"
    command("evaluate", run)
    mean = json.loads((run / "evaluation.json").read_text())["mean"]
    for options in [*others, ["--seed", 1]]:
        command("evaluate", run, *options)
    page, (row,) = report(tmp_path)
    assert (float(row["mean"]), row["protocol"]) == (mean, "last model, 30 games at epsilon 0")
    assert row["protocol"] in page and "a dueling head, layer norm, 32-step returns" in page
    command("resume", run, "-n", 480)
    assert report(tmp_path)[1][0]["score_source"] == "training"


def test_runs_of_one_config_file_that_has_changed_are_not_pooled(tmp_path):
    for seed, gamma in enumerate([0.9, 0.9, 0.5]):
        (Run(fake_run(tmp_path, "Pong", seed, seed)).params_folder / "config.yml").write_text(f"gamma: {gamma}")
    scores = {name: row["scores"] for name, row in rows_of(tmp_path).items()}
    assert scores == {"paper (settings 1)": "[0, 1]", "paper (settings 2)": "[2]"}


def test_a_seed_that_was_run_twice_counts_once(tmp_path):
    for score, seed in ((10, 0), (10, 0), (20, 1)):
        fake_run(tmp_path, "Pong", score, seed)
    row = rows_of(tmp_path)["paper"]
    assert (row["seeds"], row["mean"]) == ("2", "15.0") and "v4_2 (the same seed as" in row["left_out"]


def test_a_run_that_ended_at_its_target_shows_its_real_length(tmp_path):
    train("CartPole-v1", tmp_path, params=["learning_starts:32", "target_score:1", "target_check_freq:96"])
    assert rows_of(tmp_path).popitem()[1]["steps"] == "[96]"


@pytest.mark.parametrize(
    ("wrapper", "steps"),
    [("x.AtariWrapper", 30), ({"x.AtariWrapper": {"frame_skip": 3}}, 40), ("x.FrameStackObservation", 120)],
)
def test_a_stock_runs_steps_follow_from_its_real_frame_skip(wrapper, steps, tmp_path):
    run = Run(fake_run(tmp_path, "Pong"))
    (run.folder / "rolling.csv").unlink()
    (run.folder / "0.monitor.csv").write_text("#{}\nr,l,t\n1,120,0.1\n")
    (run.params_folder / "config.yml").write_text(yaml.dump({"env_wrapper": [wrapper]}))
    assert read_games(run).step.tolist() == [steps]
