"""Our extractors, called as any torch module is, against the same layers on torch alone."""

import copy
from functools import cache
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from conftest import atari, filled, weights
from stable_baselines3 import PPO
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from sb3_nature import kernel_cnn
from sb3_nature.networks import NatureExtractor, Nips2013Extractor

SPACE = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)


@cache
def screens():
    return filled().replay_buffer.transitions(np.arange(131)).observations


@pytest.fixture
def on_kernels(monkeypatch):
    monkeypatch.setattr(kernel_cnn, "_forward", spy := Mock(wraps=kernel_cnn._forward))
    return spy


def twins(kind=Nips2013Extractor, **options):
    th.manual_seed(0)
    plain = copy.deepcopy(ours := kind(SPACE, **options))
    plain.use_kernels = False
    return ours, plain


def output_and_gradients(extractor, images):
    extractor.zero_grad()
    output = extractor(images)
    (output * th.linspace(-1, 2, output.numel()).view_as(output)).sum().backward()
    return [output, *(each.grad for each in extractor.parameters() if each.requires_grad)]


def assert_alike(found, expected):
    for ours, plain in zip(found, expected, strict=True):
        assert (ours - plain).norm() <= 2e-3 * plain.norm()  # rounding flips a few ReLUs


@pytest.mark.parametrize(
    ("kind", "options", "batch", "parts"),
    [(NatureExtractor, {}, 16, 1), (Nips2013Extractor, {"frame_differences": True, "layer_norm": True}, 131, 2)],
)
def test_values_and_gradients_are_torchs(kind, options, batch, parts, on_kernels, two_threads):
    assert_alike(*(output_and_gradients(each, screens()[:batch] / 255) for each in twins(kind, **options)))
    assert on_kernels.call_count == parts


@pytest.mark.parametrize(
    "change",
    [
        lambda e: e.cnn[0].weight.data.mul_(3),
        lambda e: e.cnn[0].requires_grad_(False),
        lambda e: e.cnn[2].register_forward_hook(lambda _, x, y: y * 2),
        lambda e: e.cnn[2].weight.register_hook(lambda gradient: -gradient),
        lambda e: e.cnn.__setitem__(1, nn.Tanh()),
        lambda e: e.to(memory_format=th.channels_last),
    ],
)
def test_a_change_between_two_calls_counts(change):
    images, pair = screens()[:16] / 255, twins()
    for each in pair:
        each(images)
        change(each)
    assert_alike(*(output_and_gradients(each, images) for each in pair))


@pytest.mark.parametrize("flaw", [0.5001, -1 / 255, 256 / 255, 255.0, 1e30])
def test_images_that_are_not_bytes_are_not_rounded_to_them(flaw):
    images = screens()[:16] / 255
    images[15, 3, 40, 40] = flaw
    assert th.equal(*(each(images) for each in twins()))


def _of_the_images(extractor, images):
    return th.autograd.grad(extractor(images.requires_grad_()).sum(), images)


def _of_the_gradient(extractor, images):
    (gradient,) = th.autograd.grad(extractor(images).square().sum(), extractor.cnn[0].weight, create_graph=True)
    return th.autograd.grad(gradient.square().sum(), extractor.cnn[2].weight)


def _many_at_once(extractor, images):
    return th.autograd.grad(extractor(images)[:2].sum(1), extractor.cnn[0].bias, th.eye(2), is_grads_batched=True)


def _by_torch_func(extractor, images):
    total = th.func.grad(lambda given: th.func.functional_call(extractor, given, images).sum())
    return total(dict(extractor.named_parameters())).values()


def _counted(extractor, images):
    with FlopCounterMode(display=False) as counter:
        extractor(images)
    return [th.tensor(float(counter.get_total_flops()))]


@pytest.mark.parametrize(
    "use",
    [
        *(_of_the_images, _of_the_gradient, _many_at_once, _by_torch_func, _counted),
        lambda extractor, images: [th.export.export(extractor, (0 * images,)).module()(images)],
    ],
)
def test_torchs_other_tools_work_as_on_plain_layers(use):
    assert_alike(*(use(each, screens()[:16] / 255) for each in twins()))


def test_stock_ppo_learns_the_weights_that_it_would_on_torch(on_kernels, monkeypatch):
    def trained(steps):
        policy = {"features_extractor_class": Nips2013Extractor, "optimizer_class": th.optim.SGD}
        model = PPO("CnnPolicy", atari(), 0.01, 32, 16, 2, policy_kwargs=policy, seed=0, device="cpu")
        return weights(model.learn(steps))

    start, ours = trained(0), trained(32)
    monkeypatch.setattr(Nips2013Extractor, "use_kernels", False)
    assert_alike([ours - start], [trained(32) - start])
    assert on_kernels.call_count == 4
