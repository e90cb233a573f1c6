import numpy as np
import pytest
import torch as th

from sb3_nature.learning.passes import SparseGradient
from sb3_nature.learning.stepper import Stepper
from sb3_nature.optimizers import OPTIMIZERS, NatureRMSprop
from sb3_nature.zoo import config_files


@pytest.mark.parametrize(("dtype", "tolerance"), [(th.float64, 1e-12), (th.float32, 3e-6)])
def test_the_papers_rmsprop_follows_the_rule_worked_in_numpy(dtype, tolerance):
    rng = np.random.default_rng(0)
    w, m, v = rng.normal(size=(7, 150)), 0, 0
    weight = th.nn.Parameter(th.tensor(w, dtype=dtype))
    optimizer = NatureRMSprop([weight])
    for _ in range(20):
        summed = rng.normal(size=w.shape) * rng.choice([0.001, 1, 30])
        m, v = 0.95 * m + 0.05 * summed, 0.95 * v + 0.05 * summed**2
        w = w - 0.00025 * summed / np.sqrt(v - m**2 + 0.01)
        weight.grad = th.tensor(summed / 32, dtype=dtype)  # SB3's loss is a mean
        optimizer.step()
    np.testing.assert_allclose(weight.detach(), w, atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [th.float64, th.float32])
def test_the_2013_presets_rmsprop_adds_its_constant_under_the_root(dtype):
    block = config_files.block_for(config_files.PRESETS["paper2013"], "BreakoutNoFrameskip-v4")
    weight = th.nn.Parameter(th.zeros(2, dtype=dtype))
    optimizer = OPTIMIZERS[block["optimizer"]]([weight], block["learning_rate"], **block["optimizer_kwargs"])
    weight.grad = th.tensor([1e-4, 1.0], dtype=dtype)
    optimizer.step()
    assert weight.tolist() == pytest.approx([-2e-4 * 1e-4 / (1e-10 + 1e-6) ** 0.5, -2e-4 / (0.01 + 1e-6) ** 0.5])


@pytest.mark.parametrize("options", [{}, {"betas": (0.5, 0.9), "eps": 0.01}, {"weight_decay": 1}, {"amsgrad": True}])
def test_the_quick_adam_step_equals_torchs_also_where_units_die_and_revive(options):
    def run(step):
        th.manual_seed(0)
        tensors = [th.nn.Parameter(th.randn(shape)) for shape in [(3,), (5, 100), ()]]
        optimizer = th.optim.Adam(tensors, **options)
        for weight in tensors:
            weight.grad = th.empty_like(weight)
        stepper = Stepper()
        for count in range(300):
            alive = [False, True, count < 10, count < 10 or count > 280, count > 250]
            for weight in tensors:
                weight.grad.normal_()
            tensors[1].grad *= th.tensor(alive)[:, None]
            if count == 270:  # as a callback might, to the units that are at rest
                optimizer.state[tensors[1]]["exp_avg"][2:4] = 1
                stepper.forget()
            step(
                stepper, optimizer, SparseGradient(tensors[1], np.array([sum(bit << i for i, bit in enumerate(alive))]))
            )
        return [tensors, optimizer.state_dict()["state"]]

    ours = run(Stepper.step)
    th.testing.assert_close(ours, run(lambda _, optimizer, rows: optimizer.step()), atol=1e-5, rtol=1e-5)
    # A resumed run does not know which units were at rest.
    th.testing.assert_close(ours, run(lambda _, *args: Stepper().step(*args)), atol=0, rtol=0)


def test_a_hook_on_adam_is_called_at_each_step_from_when_it_is_added():
    weight, calls = th.nn.Parameter(th.ones(2)), []
    weight.grad, stepper, optimizer = th.ones(2), Stepper(), th.optim.Adam([weight])
    for count in range(6):
        if count == 3:
            optimizer.register_step_post_hook(lambda *_: calls.append(1))
        stepper.step(optimizer)
    assert len(calls) == 3
