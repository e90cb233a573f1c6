import sys
from itertools import chain

import pytest
import torch as th
from conftest import At, small, weights

from sb3_nature.kernels import convolutions, waits_to_be_cached
from sb3_nature.kernels.signatures import signatures
from sb3_nature.learning.passes import compiler
from sb3_nature.learning.passes.sparse import KernelTorso
from sb3_nature.policies import NaturePolicy, Nips2013Policy

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.fixture
def first_run(monkeypatch):
    monkeypatch.setattr(compiler, "waits_to_be_cached", lambda kernel: True)


def test_the_warm_up_of_a_first_run_needs_no_kernel_and_the_run_ends_as_any_other(first_run, monkeypatch, capsys):
    processes, built_at, build = [], [], KernelTorso.__init__
    model = small()
    monkeypatch.setattr(KernelTorso, "__init__", lambda *args: (built_at.append(model.num_timesteps), build(*args))[1])
    model.learn(60, At([1], lambda model: (model.plan, processes.extend(compiler._processes.values()))))
    assert [each.returncode for each in processes] == [0]
    assert min(built_at) == 16
    assert "From step" not in capsys.readouterr().out
    monkeypatch.setattr(compiler, "waits_to_be_cached", lambda kernel: False)
    assert th.equal(weights(model), weights(small().learn(60)))


@pytest.mark.parametrize(("policy", "depth"), [(Nips2013Policy, 2), (NaturePolicy, 3)])
def test_the_types_that_are_compiled_ahead_are_those_that_a_run_uses(policy, depth):
    small(policy=policy).learn(40)
    for kernel, types in chain(*signatures(depth)):
        assert types in kernel.signatures, kernel


def test_a_run_that_ends_in_its_warm_up_leaves_no_compiler_behind(first_run):
    processes = []
    small().learn(8, At([1], lambda model: processes.extend(compiler._processes.values())))
    (process,) = processes
    assert process.returncode not in (None, 0)


def test_a_run_goes_on_if_its_compiler_fails(first_run, monkeypatch):
    monkeypatch.setattr(compiler, "_MODULE", "no_such_module")
    assert small().learn(24)._n_updates == 2


def test_no_compiler_is_started_once_the_kernels_are_there(monkeypatch):
    small().learn(20)
    assert not waits_to_be_cached(convolutions.backward)
    monkeypatch.setattr(sys, "executable", "no such program")
    assert small().learn(20)._n_updates == 1
