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
from sb3_nature.runs.folder import Run
from sb3_nature.runs.logs import read_games
from sb3_nature.runs.results import collect
from sb3_nature.runs.seed_curves import _draw_band, seed_curves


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
    assert '<td class="name">paper</td><td>49</td><td>93.5%</td>' in page and "<td>29</td>\n<td>1.00</td>" in page
    assert {row["share"] for row in rows if "Montezuma" not in row["env"]} == {"1.0"}
    assert np.mean([float(row["human_normalized"]) for row in rows]) == pytest.approx(241.1, abs=0.2)
    assert page.count('src="data:image/png') == page.count("src=") == 3 and "href" not in page


def test_a_share_is_the_part_of_the_way_from_random_play_to_the_papers_dqn(tmp_path):
    for game, score in (("Pong", -0.9), ("Breakout", 41.65), ("Asterix", 11814), ("MontezumaRevenge", 100)):
        (fake_run(tmp_path, game, score) / "rolling.csv").write_text(f"{COLUMNS}\n1,20,90,9,20,9,,,1,0\n")
    page, rows = report(tmp_path)
    shares = {row["env"][:4]: row["share"] and pytest.approx(float(row["share"])) for row in rows}
    assert shares == {"Pong": 0.5, "Brea": 0.1, "Aste": 2, "Mont": ""}
    assert "<td>0.50</td></tr>" in page
    assert {row["minutes"] for row in rows} == {"[1.5]"}


def test_iqn_and_rainbow_are_drawn_as_far_as_the_runs_go(tmp_path):
    log = f"{COLUMNS}\n1,10,0,1,10,1,,,1,0\n2,999000,90,9,20,9,,,1,0\n"
    (fake_run(tmp_path, "Asterix", 1) / "rolling.csv").write_text(log)
    figure = seed_curves(collect(tmp_path), published=True)
    lines = {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines[1:]}
    assert lines == {
        "Dopamine's IQN": [[500_000, 874.13], [1_000_000, 1972.08]],
        "Dopamine's Rainbow": [[500_000, 352.59], [1_000_000, 1038.72]],
    }
    assert [text.get_text() for text in figure.legends[0].texts][1:] == list(lines)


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
    _draw_band(axes := Figure().subplots(), collect(tmp_path)[0], 0)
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


def seeds_of_two_settings(folder):
    """Games end every 100 steps and 30 seconds, with these scores."""
    scores = {("a", 0): [0, 2, 4, 6], ("a", 1): [2, 8, 8, 8], ("b", 0): [9, 0, 0, 0], ("b", 1): [1, 1, 1, 9]}
    runs = []
    for (conf, seed), games in scores.items():
        runs.append(run := fake_run(folder / conf, "Pong", 0, seed=seed, conf=conf))
        rows = [f"{n},{100 * n},{30 * n},{score},100,{score},,,0.1,0" for n, score in enumerate(games, 1)]
        (run / "rolling.csv").write_text("\n".join([COLUMNS, *rows, ""]))
    return [str(run) for run in runs]


@pytest.mark.parametrize("given", ["study", "runs", "labelled runs"])
def test_plot_draws_the_mean_of_each_settings_seeds_with_the_window_and_axis_asked_for(tmp_path, monkeypatch, given):
    drawn, runs = [], seeds_of_two_settings(tmp_path)
    monkeypatch.setattr("sb3_nature.commands.plot.save_figure", lambda figure, path: drawn.append(figure))
    labels = ["A", "A", "B", "B"] if given == "labelled runs" else ["A", "B"]
    sources = [str(tmp_path)] if given == "study" else runs
    cli.main(["plot", *sources, "--window", "2", "--x", "minutes", "--labels", *labels])
    first, second = (line.get_xydata() for line in drawn[0].axes[0].lines)
    assert first[[0, -1]].tolist() == [[0.5, (0 + 2) / 2], [2, (5 + 8) / 2]]
    assert second[[0, -1]].tolist() == [[0.5, (9 + 1) / 2], [2, (0 + 5) / 2]]
    assert [text.get_text() for text in drawn[0].legends[0].texts] == [" A (2 seeds)", " B (2 seeds)"]


def test_the_steps_to_a_target_need_a_full_window_and_a_seed_that_never_gets_there_is_the_slowest(tmp_path):
    seeds_of_two_settings(tmp_path)
    cli.main(["report", str(tmp_path), "--target", "5", "--window", "2"])
    a, b = csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())
    assert (a["steps_to_target"], a["median_steps_to_target"]) == ("[400, 200]", "300.0")
    assert (b["steps_to_target"], b["median_steps_to_target"]) == ("[None, 400]", "")
    assert "1 of 2 reached it" in (tmp_path / "report.html").read_text()
    assert {path.name for path in tmp_path.glob("*.png")} == {
        f"report_{name}.png" for name in ("curves", "minutes", "games")
    }
