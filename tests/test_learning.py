import numpy as np
import pytest
from conftest import Sprites, small


@pytest.mark.parametrize("options", [{}, {"quantiles": 8}], ids=str)
def test_an_agent_learns_from_pixels_which_action_pays(options, two_threads):
    model = small(learning_rate=1e-3, gamma=0.5, batch_size=32, train_freq=2, **options).learn(1200)
    env = Sprites()
    obs, rewards = env.reset(seed=1)[0], []
    for _ in range(200):
        obs, reward, *_ = env.step(model.predict(obs, deterministic=True)[0])
        rewards.append(reward)
    assert model.plan.online.torso == "the kernels"
    assert np.mean(rewards) > 0.9  # random play earns a third, and one fixed action a half
