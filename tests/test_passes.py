import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from conftest import copied, python
from gymnasium import spaces
from torch.nn.utils import prune

from sb3_nature.kernels import products
from sb3_nature.kernels.patches import distinct_patches
from sb3_nature.learning.passes import make_passes
from sb3_nature.learning.plan import AUTOGRAD, CONVOLUTIONS, KERNELS, choose_route
from sb3_nature.networks import ConvExtractor
from sb3_nature.policies import NaturePolicy, Nips2013Policy

pytestmark = pytest.mark.usefixtures("plain_extractors")


def stack(*convolutions, dense=64):
    return {
        "features_extractor_class": type(
            "Stack", (ConvExtractor,), {"convolutions": convolutions, "dense_width": dense}
        )
    }


def network(kind=NaturePolicy, shape=(4, 84, 84), **options):
    th.manual_seed(0)
    return kind(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(5), float, **options).q_net


def screens(count, shape, rng):
    """One background of stripes with a few sprites on each frame, a blank stack, and a stack of noise."""
    images = np.tile(rng.integers(256, size=(shape[1], 1), dtype=np.uint8), (count, shape[0], 1, shape[2]))
    for frame in images.reshape(-1, *shape[1:]):
        for row, column in rng.integers(min(shape[1:]), size=(3, 2)):
            frame[row : row + 5, column : column + 3] = 200
    images[1:2], images[2:3] = 0, rng.integers(256, size=shape)
    return th.from_numpy(images)


def trained(net):
    policy = SimpleNamespace(optimizer=th.optim.SGD(net.parameters()), parameters=net.parameters)
    return make_passes(net, choose_route(net, trained=True), policy=policy)


def assert_like_autograd(passes, obs):
    net = passes.network
    expected_q = net(obs)
    expected = th.autograd.grad(expected_q.square().sum(), list(net.parameters()))
    q, tape = passes.forward(obs)
    passes.backward(tape, 2 * q.detach())
    found = [weight.grad for weight in net.parameters()]
    assert (q - expected_q).norm() < 1e-5 * expected_q.norm()
    for ours, autograds in zip(found, expected, strict=True):
        assert (ours - autograds).norm() < 1e-3 * autograds.norm()
    assert float(passes.gradient_norm()) == pytest.approx(math.hypot(*(g.double().norm() for g in found)), rel=1e-4)
    if known := passes.sparse_gradient:
        assert not known.weight.grad[np.unpackbits(known.rows.view(np.uint8), bitorder="little") == 0].any()


def sparse(rng, *shape):
    return (rng.normal(size=shape) * (rng.random(shape) < rng.choice([0, 0.05, 0.5, 1]))).astype(np.float32)


def test_the_products_equal_numpys_at_any_size_and_density():
    rng = np.random.default_rng(0)
    for _ in range(60):
        rows, (inner, columns) = rng.integers(1, rng.choice([2, 150, 150])), 16 * rng.integers(1, 11, size=2)
        a, b, c, d = (sparse(rng, *each) for each in [(rows, inner), (inner, columns), (rows, columns), (128, inner)])
        for product, right, expected, more in [
            (products.times, b, a @ b, ()),
            (products.transposed_times, c, a.T @ c, (np.full(3, -1),)),
            (products.times_transposed, d, a @ d.T, ()),
        ]:
            fenced = np.full((len(expected) + 2, expected.shape[1]), np.nan, np.float32)
            product(a, right, fenced[1:-1], *more)
            np.testing.assert_allclose(fenced[1:-1], expected, atol=1e-4)
            assert np.isnan(fenced[[0, -1]]).all()


@pytest.mark.parametrize(("side", "stride"), [(2, 1), (3, 1), (4, 2), (4, 4)])
def test_patches_share_a_number_exactly_when_they_are_equal(side, stride):
    rng = np.random.default_rng(0)
    images = rng.choice(np.array([0, 1, 2048, 2049, 2**32 - 1], np.uint32), (3, 30, 23), p=[0.8, *[0.05] * 4])
    windows = np.lib.stride_tricks.sliding_window_view(images, (side, side), (1, 2))[:, ::stride, ::stride]
    numbers, contents = distinct_patches(images, side, stride)
    assert np.array_equal(contents[numbers].reshape(windows.shape), windows)
    assert len(contents) == len(np.unique(windows.reshape(-1, side * side), axis=0)) < numbers.size


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, (KERNELS, KERNELS)),
        ({"kind": Nips2013Policy, "frame_differences": True, "layer_norm": True, "dueling": True}, (KERNELS, KERNELS)),
        ({"shape": (4, 45, 54), "net_arch": [37], "layer_norm": True, "normalize_images": False}, (KERNELS, KERNELS)),
        ({"shape": (4, 40, 40), "net_arch": [32], "activation_fn": th.nn.Tanh}, (KERNELS, AUTOGRAD)),
        ({"shape": (4, 40, 40), **stack((48, 12, 4), (80, 2, 2), (16, 3, 1))}, (KERNELS, KERNELS)),
        ({"shape": (3, 40, 40), "frame_differences": True}, (CONVOLUTIONS, AUTOGRAD)),
        ({"shape": (4, 40, 40), **stack((24, 8, 4))}, (CONVOLUTIONS, AUTOGRAD)),
        ({"shape": (4, 40, 40), **stack((16, 8, 4), (16, 5, 1))}, (CONVOLUTIONS, AUTOGRAD)),
        ({"shape": (4, 40, 40), **stack((16, 8, 2))}, (CONVOLUTIONS, AUTOGRAD)),
        ({"shape": (4, 40, 40), **stack((16, 8, 4), dense=100)}, (CONVOLUTIONS, AUTOGRAD)),
    ],
)
def test_values_and_gradients_equal_autograds_batch_after_batch(options, kind):
    net, rng = network(**options), np.random.default_rng(0)
    for layer in net.modules():
        if isinstance(layer, th.nn.LayerNorm):
            th.nn.init.normal_(layer.weight), th.nn.init.normal_(layer.bias)
    passes, standing = trained(net), make_passes(net)
    assert choose_route(net)[:2] == kind
    for count in (70, 1, 3):
        assert_like_autograd(passes, obs := screens(count, net.observation_space.shape, rng))
        assert (standing.q_values(obs) - net(obs)).norm() < 1e-5 * net(obs).norm()


def test_images_of_floats_and_of_a_wrong_size_go_to_torch():
    passes, obs = trained(network()), screens(3, (4, 84, 84), np.random.default_rng(0))
    assert_like_autograd(passes, obs)
    assert_like_autograd(passes, obs / 3)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        passes.q_values(obs[:, :, :60])


def test_a_gradient_that_an_optimiser_wrote_to_leaves_nothing_behind():
    passes, obs = trained(net := network()), screens(1, (4, 84, 84), np.random.default_rng(0))
    assert_like_autograd(passes, obs)
    th._foreach_add_([weight.grad for weight in net.parameters()], 1.0)
    assert_like_autograd(passes, obs)


def test_a_users_hooks_are_not_bypassed():
    net = network()
    prune.l1_unstructured(net.features_extractor.cnn[2], "weight", 0.5)  # a hook masks the weight at each pass
    assert_like_autograd(trained(net), screens(3, (4, 84, 84), np.random.default_rng(0)))


def test_a_frozen_head_gets_no_gradient():
    net = network()
    net.q_net.requires_grad_(False)
    passes = trained(net)
    q, tape = passes.forward(screens(3, (4, 84, 84), np.random.default_rng(0)))
    passes.backward(tape, th.ones_like(q))
    assert [weight.grad is not None for weight in net.parameters()] == [True] * 8 + [False] * 2


def test_a_nan_in_the_first_layer_reaches_the_values():
    net = network()
    net.features_extractor.cnn[0].bias.data[3] = th.nan
    assert make_passes(net).q_values(screens(3, (4, 84, 84), np.random.default_rng(0))).isnan().all()


@pytest.mark.slow
def test_an_install_with_nowhere_to_keep_machine_code_still_works(tmp_path):
    code = (
        "import numpy, sb3_nature.wrappers.images as i; print(i.ResizeCrop((1, 1), None)(numpy.uint8([[2, 4]])).item())"
    )
    (tmp_path / "file").touch()
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": str(tmp_path / "file/x")}
    assert python("-c", code, cwd=tmp_path, **nowhere).stdout == "3\n"


@pytest.mark.slow
def test_kept_machine_code_is_not_used_once_a_kernel_that_it_calls_has_changed(tmp_path):
    folder = copied(Path(products.__file__).parent, tmp_path / "loops", ignore=lambda *_: ["__pycache__"])
    define = "from . import kernel{}\n@kernel\ndef {}(): return {}".format
    (folder / "caller.py").write_text(define(", callee", "outer", "callee.inner()"))
    for answer in ("1", "22"):
        (folder / "callee.py").write_text(define("", "inner", answer))
        assert python("-c", "from loops.caller import outer; print(outer())", cwd=tmp_path).stdout.strip() == answer
