import runpy

import pytest
import yaml
from conftest import train

from sb3_nature import reference
from sb3_nature.runs.model_zips import plain_attributes
from sb3_nature.zoo import config, config_files

PAPER_SCHEDULE = {
    "buffer_size": 1_000_000,
    "learning_starts": 50_000,
    "batch_size": 32,
    "train_freq": 4,
    "target_update_interval": 10_000,
    "exploration_initial_eps": 1,
    "exploration_final_eps": 0.1,
    "exploration_steps": 1_000_000,
    "loss": "huber",
    "gamma": 0.99,
}
SMALL = "CartPole-v1:\n  policy: sb3_nature.policies.MlpPolicy\n  n_timesteps: 8\n"


def test_the_files_are_what_their_one_source_writes():
    files = runpy.run_path(str(config_files.FOLDER / "generate.py"))["files"]()
    assert {name: (config_files.FOLDER / name).read_text() for name in files} == files


def test_every_id_of_the_papers_49_games_finds_its_games_file_with_the_papers_schedule():
    assert len(reference.scores()) == 49
    for game in reference.scores():
        for env_id in (f"{game}NoFrameskip-v4", f"{game}-v0", f"ALE/{game}-v5"):
            file = config.our_config(None, env_id, {}, "")
            assert file.endswith(f"{game}.yml")
            assert config.clean(config_files.block_for(file, env_id)).items() >= PAPER_SCHEDULE.items()
    assert config.our_config(None, "ALE/Tetris-v5", {}, "").endswith("atari.yml")


@pytest.mark.parametrize("preset", ["paper", "paper2013", "tutorial", "fast"])
def test_each_block_of_a_preset_is_plain_zoo_yaml_that_needs_no_cleaning(preset):
    for block in yaml.safe_load(config_files.PRESETS[preset].read_text()).values():
        assert config.clean(block) == block


def test_the_paper_preset_has_the_papers_settings():
    block = config_files.block_for(config_files.PRESETS["paper"], "PongNoFrameskip-v4")
    rest = {"n_timesteps": 50e6, "optimizer": "nature_rmsprop", "learning_rate": 2.5e-4, "max_grad_norm": float("inf")}
    assert block.items() >= (PAPER_SCHEDULE | rest).items()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("million", ["1e6", "1_000_000", "!!float 1e6"])
def test_numbers_as_people_type_them_in_files_as_editors_save_them(million, encoding, tmp_path):
    text = f"# réglages\n{SMALL}  buffer_size: {million}\n  learning_rate: 1e-3\n  optimizer_kwargs: {{eps: 1e-4}}\n"
    (tmp_path / "mine.yml").write_text(text, encoding=encoding, newline="\r\n")
    run = train("CartPole-v1", tmp_path, "-conf", tmp_path / "mine.yml", params=[f"exploration_steps:{million}"])
    saved = plain_attributes(run / "CartPole-v1.zip")
    assert repr((saved["buffer_size"], saved["exploration_steps"])) == "(1000000, 1000000)"
    assert (saved["learning_rate"]["val"], saved["optimizer_kwargs"]) == (1e-3, {"eps": 1e-4})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("learning_rte: 0.1", "`learning_rte: 0.1` is not a setting. The nearest valid key is `learning_rate`"),
        ("gamma: 1.5", "`gamma: 1.5` is not valid: gamma must be a number of at least 0 and at most 1"),
        ("batch_size: 2.5", "`batch_size: 2.5` is not valid"),
        ("buffer_size: 1,000", "`buffer_size: 1,000` is not valid"),
        ("learning_rate: .nan", "`learning_rate: nan` is not valid"),
        ("precision: fp16", "must be one of auto, fp32, bf16"),
        ("dueling: maybe", "true or false"),
        ("buffer_size: 1e15", "Set buffer_size to at most"),
        ("env_wrapper: sb3_nature.wrappers.NatureAtary", "the nearest is sb3_nature.wrappers.NatureAtari"),
        ("env_wrapper: [{sb3_nature.wrappers.NatureAtari: {noops: 3}}]", "nearest valid key is `noop_max`"),
        ("env_wrapper: sb3_nature.wrappers.GrayResizeCrop", "needs RGB images"),
        ("policy_kwargs: {net_arc: [8]}", "nearest valid key is `net_arch`"),
        ("  gamma: 0.9", "is not valid YAML"),
    ],
)
def test_a_bad_setting_is_refused_in_one_line_and_leaves_no_run(line, words, tmp_path):
    (tmp_path / "mine.yml").write_text(f"{SMALL}  {line}\n")
    with pytest.raises(SystemExit) as refusal:
        train("CartPole-v1", tmp_path, "-conf", tmp_path / "mine.yml")
    assert words in refusal.value.code and "\n" not in refusal.value.code
    assert not list(tmp_path.glob("dqn/*"))


@pytest.mark.parametrize(
    ("conf", "words"),
    [
        ("papr", "The presets are fast, paper"),
        ("lost.yml", "There is no file"),
        ("paper2013", "no settings for CartPole-v1"),
    ],
)
def test_a_wrong_conf_is_refused(conf, words, tmp_path):
    with pytest.raises(SystemExit, match=words):
        train("CartPole-v1", tmp_path, "-conf", conf)


def test_params_take_python_as_the_zoo_does_and_yaml_where_that_fails(tmp_path):
    params = ["precision:'fp32'", "loss:huber", "target_network:false", "target_statistic:min"]
    run = train("CartPole-v1", tmp_path, "-n", 8, params=[*params, "policy_kwargs:dict(net_arch=[3])"])
    saved = plain_attributes(run / "CartPole-v1.zip")
    assert [saved[key] for key in ("precision", "loss", "target_network")] == ["fp32", "huber", False]
    assert saved["policy_kwargs"]["net_arch"] == [3]


def test_a_python_config_can_name_our_parts_as_classes(tmp_path):
    block = "{'policy': 'MlpPolicy', 'n_timesteps': 8, 'replay_buffer_class': ArrayReplayBuffer}"
    text = f"from sb3_nature.buffers import ArrayReplayBuffer\nhyperparams = {{'default': {block}}}"
    (tmp_path / "mine.py").write_text(text)
    run = train("Acrobot-v1", tmp_path, "-conf", tmp_path / "mine.py")
    assert "sb3_nature_format" in plain_attributes(run / "Acrobot-v1.zip")
