"""The CUDA graphs' path on a CPU, under a stand-in that records torch's operations and replays them with no Python.

It finds a value from the host that is frozen into a graph, but no race between streams: `test_gpu.py` needs a card.
"""

import dataclasses
import gc
import weakref
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch as th
from conftest import At, small, weights
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sb3_nature.buffers.on_device import DeviceReplay
from sb3_nature.learning import engine, plan
from sb3_nature.learning.timetables import Graphed
from sb3_nature.learning.timetables.graphs import Graph


class StandIn(TorchDispatchMode):
    """Like a capture, it leaves every tensor that was there before as it was."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is th.ops.aten._local_scalar_dense.default:
            raise RuntimeError("a value was read during capture")
        given = dict(zip((each.name for each in function._schema.arguments), args, strict=False)) | (kwargs or {})
        for each in function._schema.arguments:
            if each.alias_info and each.alias_info.is_write:
                self.overwritten += [(t, t.clone()) for t in tree_leaves(given.get(each.name)) if t is not None]
        result = function(*args, **(kwargs or {}))
        self.calls.append((function, args, kwargs or {}, result))
        return result

    @contextmanager
    def capturing(self, **_):
        try:
            with self:
                yield
        finally:
            for tensor, value in reversed(self.overwritten):
                tensor.data.copy_(value)

    @th.no_grad()
    def replay(self):
        StandIn.replays += 1
        for function, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(old, th.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@pytest.fixture
def card(monkeypatch):
    """Makes the CPU take a card's paths."""
    for name in ("Stream", "Event", "current_stream", "synchronize", "empty_cache"):
        monkeypatch.setattr(th.cuda, name, Mock())
    for name in ("device", "stream"):
        monkeypatch.setattr(th.cuda, name, nullcontext)
    monkeypatch.setattr(th.cuda, "CUDAGraph", StandIn)
    monkeypatch.setattr(th.cuda, "graph", StandIn.capturing)
    monkeypatch.setattr(th.cuda, "mem_get_info", lambda device: (10**12, 10**12))
    monkeypatch.setattr(th.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(th.Tensor, "is_cpu", False)
    monkeypatch.setattr("sb3_nature.inspection.unfit_for_kernels", lambda network: "a card")
    monkeypatch.setattr(th.optim.Optimizer, "_accelerator_graph_capture_health_check", lambda self: None)
    monkeypatch.setattr(StandIn, "replays", 0)

    def make_plan(model, *args):
        found = plan.make_plan(model, *args)
        return dataclasses.replace(found, device="cuda", timetable="inline" if plan._why_no_graph(model) else "graphed")

    monkeypatch.setattr(engine, "make_plan", make_plan)


def trained(callback=None, **options):
    usual = {"precision": "fp32", "learning_rate": lambda left: left / 100, "exploration_final_eps": 1.0}
    return small(**{**usual, **options}).learn(72, callback)


def never_captured(monkeypatch):
    monkeypatch.setattr(Graph, "__call__", lambda graph, quick, plain: plain())


EXTENSIONS = {"double_q": True, "dueling": True, "layer_norm": True, "n_steps": 3, "advantage_learning": 0.5}


@pytest.mark.parametrize("on_card", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"max_grad_norm": 0.01},
        {"optimizer": "nature_rmsprop", "target_network": False},
        {**EXTENSIONS, "prioritized_replay": True, "quantiles": 3},
        {"policy": "MlpPolicy", "env": "CartPole-v1"},
        {"gradient_steps": 3, "n_steps": 3, "advantage_learning": 0.5},
        {"gradient_steps": 3, "double_q": True},
    ],
)
def test_replayed_updates_equal_called_ones_under_a_falling_rate(options, on_card, card, monkeypatch, capsys):
    if not on_card:
        monkeypatch.setattr(DeviceReplay, "__init__", Mock(side_effect=th.OutOfMemoryError))
    graphed = trained(**options)
    assert StandIn.replays >= 10 and "without a CUDA graph" not in capsys.readouterr().out
    never_captured(monkeypatch)
    called = trained(**options)
    th.testing.assert_close(weights(graphed), weights(called))
    assert graphed.logger.name_to_value == pytest.approx(called.logger.name_to_value, rel=1e-4)


def test_updates_from_the_host_equal_the_inline_timetables(card, monkeypatch):
    monkeypatch.setattr(th.cuda, "mem_get_info", lambda device: (0, 0))
    monkeypatch.setattr(np.random, "randint", lambda *a, size=None: np.arange(size) % a[-1] if size else 0)
    graphed = weights(trained())
    monkeypatch.setitem(engine.TIMETABLES, "graphed", engine.TIMETABLES["inline"])
    th.testing.assert_close(graphed, weights(trained()))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "gamma", 0.1),
        lambda model: setattr(model, "max_grad_norm", 1e-3),
        lambda model: model.policy.optimizer.param_groups[0].update(eps=0.1),
        lambda model: model.policy.optimizer.state.clear(),
        lambda model: model.q_net_target.features_extractor.cnn[0].weight.data.mul_(9),
        lambda model: model.q_net.q_net.register_forward_hook(lambda _, x, y: y * model.num_timesteps),
    ],
)
def test_a_change_from_a_callback_is_not_hidden_by_a_graph(change, card, monkeypatch):
    graphed = weights(trained(At([45], change)))
    never_captured(monkeypatch)
    th.testing.assert_close(graphed, weights(trained(At([45], change))))
    assert StandIn.replays


@pytest.mark.parametrize(
    ("fault", "words"),
    [("capturing", "could not be captured (no capture today)"), ("replay", "gave another result than the plain code")],
)
def test_a_graph_that_fails_its_proof_gives_way_to_the_plain_update_and_says_so(
    fault, words, card, monkeypatch, capsys
):
    if fault == "capturing":
        monkeypatch.setattr(th.cuda, "graph", Mock(side_effect=RuntimeError("no capture today\nmore")))
    else:
        replay = StandIn.replay
        monkeypatch.setattr(StandIn, "replay", lambda graph: [replay(graph), replay(graph)])
    found = weights(trained())
    assert capsys.readouterr().out == f"The update runs without a CUDA graph, which {words}.\n"
    never_captured(monkeypatch)
    th.testing.assert_close(found, weights(trained()))


def test_replayed_action_choice_equals_the_policy(card):
    model = small(
        precision="fp32", learning_starts=0, gradient_steps=0, exploration_fraction=0.0, exploration_final_eps=0.0
    )
    for layer in model.q_net.modules():
        if isinstance(layer, th.nn.Linear | th.nn.Conv2d):
            th.nn.init.kaiming_normal_(layer.weight)
    buffer = model.learn(40).replay_buffer
    actions = buffer.actions[:40].ravel()
    assert actions.tolist() == model.predict(buffer.observations[:40, 0], deterministic=True)[0].tolist()
    assert len(set(actions)) > 1 and StandIn.replays > 30


def test_the_graphs_and_the_replays_mirror_are_freed_when_learn_ends(card):
    held = []

    def note(model):
        timetable = model._engine._timetable
        assert type(timetable) is Graphed
        held.extend(map(weakref.ref, (timetable.replay, timetable._graphs[1]._graph)))

    gc.disable()
    try:
        model = trained(At([70], note))
        assert model._n_updates and [each() for each in held] == [None, None]
    finally:
        gc.enable()
