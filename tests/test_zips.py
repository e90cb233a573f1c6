"""Model zips away from home: without this package, under another Python, and as ONNX."""

import json
import zipfile

import numpy as np
import pytest
import torch as th
from conftest import QUICK, Sprites, python, small, train, weights
from stable_baselines3 import DQN

from sb3_nature import NatureDQN, Run
from sb3_nature.buffers import FrameReplayBuffer
from sb3_nature.errors import UserError
from sb3_nature.policies import NaturePolicy

#: `lambda left: 1e-3 * left`, as cloudpickle wrote it under Python 3.11
LAMBDA_OF_PYTHON_3_11 = (
    "gAWVyAEAAAAAAACMF2Nsb3VkcGlja2xlLmNsb3VkcGlja2xllIwOX21ha2VfZnVuY3Rpb26Uk5QoaACMDV9idWlsdGluX3R5cGWUk5SMCENvZGVU"
    "eXBllIWUUpQoSwFLAEsASwFLAksDQwyXAGQBfAB6BQAAUwCUTkc/UGJN0vGp/IaUKYwEbGVmdJSFlIwIPHN0cmluZz6UjAg8bGFtYmRhPpSMCDxs"
    "YW1iZGE+lEsDQw2AANBkaNBpbdFkbYAAlEMAlCkpdJRSlH2UKIwLX19wYWNrYWdlX1+UTowIX19uYW1lX1+UjAhfX21haW5fX5R1Tk5OdJRSlGgA"
    "jBJfZnVuY3Rpb25fc2V0c3RhdGWUk5RoGH2UfZQoaBWMCDxsYW1iZGE+lIwMX19xdWFsbmFtZV9flIwIPGxhbWJkYT6UjA9fX2Fubm90YXRpb25z"
    "X1+UfZSMDl9fa3dkZWZhdWx0c19flE6MDF9fZGVmYXVsdHNfX5ROjApfX21vZHVsZV9flGgWjAdfX2RvY19flE6MC19fY2xvc3VyZV9flE6MF19j"
    "bG91ZHBpY2tsZV9zdWJtb2R1bGVzlF2UjAtfX2dsb2JhbHNfX5R9lHWGlIZSMC4="
)
WITHOUT_US = """
import sys, warnings
sys.modules.update(sb3_nature=None, rl_zoo3=None, custom_envs=None)  # as if they were not installed
warnings.simplefilter("error")
import numpy as np, torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.logger import configure
for name in sys.argv[1:]:
    model, obs = DQN.load(name), np.load(f"{name}.npy")
    np.save(f"{name}.q.npy", model.q_net(th.as_tensor(obs)).detach().numpy())
    for _ in range(40):
        model.replay_buffer.add(obs[:1], obs[1:2], np.array([0]), np.array([1.0]), np.array([False]), [{}])
    model.set_logger(configure(format_strings=[]))
    model.train(gradient_steps=1, batch_size=4)
"""


@pytest.mark.slow
def test_stock_sb3_alone_opens_our_zips_gives_the_same_values_and_trains_on(tmp_path):
    quick = [each for each in QUICK if "buffer_size" not in each]
    runs = {
        "paper": train("PongNoFrameskip-v4", tmp_path, "-conf", "paper", "-n", 220, params=[*quick, "n_steps:3"]),
        "flat": train("CartPole-v1", tmp_path, "-conf", "paper", "-n", 1100, params=["double_q:true", "n_envs:1"]),
    }
    expected = {}
    for name, folder in runs.items():
        model = Run(folder).load_model()
        model.save(tmp_path / name)
        np.save(tmp_path / f"{name}.npy", obs := np.stack([model.observation_space.sample() for _ in range(3)]))
        expected[name] = model.q_net(th.as_tensor(obs)).detach().numpy()
    python("-c", WITHOUT_US, *runs, cwd=tmp_path)
    for name, q in expected.items():
        assert np.load(tmp_path / f"{name}.q.npy") == pytest.approx(q, abs=1e-5)
    here = DQN.load(tmp_path / "paper")
    assert (type(here.policy), type(here.replay_buffer), here.buffer_size) == (NaturePolicy, FrameReplayBuffer, 10**6)


def saved_under_python_3_11(model, path, *names):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    code = {name: {":type:": "<class 'function'>", ":serialized:": LAMBDA_OF_PYTHON_3_11} for name in names}
    members |= {"data": json.dumps(json.loads(members["data"]) | code), "system_info.txt": "- Python: 3.11.9\n"}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_a_zip_with_a_schedule_of_another_python_opens_and_trains_once_it_is_given_a_rate(tmp_path):
    model = small().learn(40)
    path = saved_under_python_3_11(model, tmp_path / "old.zip", "learning_rate", "lr_schedule")
    opened = NatureDQN.load(path, Sprites())
    assert th.equal(weights(opened), weights(model))
    with pytest.raises(UserError, match=r"Python 3\.11 saved.*learning_rate="):
        opened.learn(40)
    assert opened.num_timesteps == 40
    assert NatureDQN.load(path, Sprites(), learning_rate=0.25).learn(40).policy.optimizer.param_groups[0]["lr"] == 0.25


def test_other_code_of_another_python_is_named_and_not_run(tmp_path):
    path = saved_under_python_3_11(small(), tmp_path / "old.zip", "bonus")
    with pytest.raises(UserError, match=r"`bonus` in .*custom_objects"):
        NatureDQN.load(path)
    assert NatureDQN.load(path, custom_objects={"bonus": abs}).bonus is abs
