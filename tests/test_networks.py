import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN

from sb3_nature.networks import DuelingHead, NatureExtractor, Nips2013Extractor


def test_the_dueling_head_adds_the_value_to_centred_advantages():
    head = DuelingHead(1, 2)
    head.load_state_dict({"weight": th.tensor([[10.0], [1.0], [3.0]]), "bias": th.zeros(3)})
    assert head(th.ones(1, 1)).tolist() == [[9.0, 11.0]]


def test_each_quantile_of_a_dueling_head_has_a_value_of_its_own():
    head = DuelingHead(1, 2, quantiles=2)
    head.load_state_dict({"weight": th.tensor([[10.0], [1], [3], [20], [8], [0]]), "bias": th.zeros(6)})
    assert head(th.ones(1, 1)).tolist() == [[9.0, 11.0, 24.0, 16.0]]


def test_the_extractors_have_the_papers_layers():
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    stock, ours = NatureCNN(space), NatureExtractor(space)
    ours.load_state_dict(stock.state_dict())
    assert th.equal(ours(images := th.rand(2, 4, 84, 84)), stock(images))
    shapes = [tuple(weight.shape) for weight in Nips2013Extractor(space).parameters()][::2]
    assert shapes == [(16, 4, 8, 8), (32, 16, 4, 4), (256, 2592)]


def test_frame_differences_are_four_times_each_change_and_a_quarter_of_the_newest_frame():
    space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    plain, differencing = (Nips2013Extractor(space, frame_differences=flag) for flag in (False, True))
    differencing.load_state_dict(plain.state_dict())
    x = th.rand(2, 4, 84, 84)
    th.testing.assert_close(differencing(x), plain(th.cat([4 * (x[:, 1:] - x[:, :-1]), x[:, 3:] / 4], dim=1)))
