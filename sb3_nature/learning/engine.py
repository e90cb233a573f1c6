"""Builds what a model's plan asks for, and builds it again when other people's code has changed the model."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch as th

from sb3_nature import inspection
from sb3_nature.learning.learner import Learner
from sb3_nature.learning.passes import Passes, compiler, make_passes
from sb3_nature.learning.plan import AUTOGRAD, KERNELS, Plan, Route, make_plan
from sb3_nature.learning.stepper import Step, Stepper, use_fused_kernels
from sb3_nature.learning.timetables import TIMETABLES, Report, Timetable
from sb3_nature.learning.watch import Contents, Snapshot, Watch, shared_with_numpy
from sb3_nature.system.machine import allowed_threads
from sb3_nature.vec_envs.parallel import spreads_emulators

#: Updates between two measurements of a gradient's norm that only the log wants. One costs 3% of a light update.
_NORM_PERIOD = 8


def _parts(model: Any) -> tuple[Any, ...]:
    """Return the attributes of the model that its plan rests on."""
    objects = model.policy, model.q_net, model.q_net_target, model.replay_buffer, model.predict, model.train
    return *objects, model.precision, model.target_network, model.loss


def _containers(*networks: th.nn.Module) -> list[Any]:
    """Return the dicts that hold these modules' layers, weights, hooks and options."""
    found: list[Any] = []
    for module in (module for network in networks for module in network.modules()):
        found += [module._modules, module._parameters]
        if inspection.is_plain_kind(module):  # any other is always called, so its changes need no notice
            found += [vars(module), *inspection.hooks_of(module)]
    return found


def _optimizer_containers(optimizer: th.optim.Optimizer) -> list[Any]:
    found = [optimizer.param_groups, *(group["params"] for group in optimizer.param_groups)]
    if inspection.own_optimizer_code(optimizer):
        return found
    hooks = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks, *inspection.GLOBAL_STEP_HOOKS
    return [*found, vars(optimizer), *hooks]


def _anchors(model: Any) -> list[Any]:
    """Return what passes and timetables hold on to, in a form that `==` can compare."""
    optimizer = model.policy.optimizer
    found = [optimizer, model.replay_buffer, [id(w) for group in optimizer.param_groups for w in group["params"]]]
    for module in dict.fromkeys([*model.q_net.modules(), *model.q_net_target.modules(), *model.policy.modules()]):
        weights = [weight for weight in module._parameters.values() if weight is not None]
        found += [module, [(id(weight), weight.requires_grad, weight.shape) for weight in weights]]
        if inspection.is_plain_kind(module):
            found += [module.extra_repr(), vars(module).get("normalize_images"), [w.data_ptr() for w in weights]]
            found += [each.tolist() for each in module._buffers.values() if each is not None]
    return found


class Engine:
    """Makes a `NatureDQN`'s updates and finds its best actions. Our own use of the model goes in `with engine:`.

    Between two such blocks anybody may use the model. In `learn`, a `Watch` tells whether somebody has, and ends
    any update that is under way first. Without one, we assume that somebody has.
    """

    plan: Plan
    _timetable: Timetable
    has_trained = own_train_checked = _stands_in = False

    def __init__(self, model: Any, in_learn: bool = False) -> None:
        self.model, self.in_learn = model, in_learn
        self._envs_are_slow = cache(partial(spreads_emulators, model.env)) if in_learn else None
        self._threads, self._torchs_threads = allowed_threads(), th.get_num_threads()
        self._watch = Watch(lambda: self._timetable.settle())
        self._built_for: list[Any] | None = None
        self._said: set[Plan] = set()
        self._can_go_stale = self._shared_with_numpy = False
        with self:
            if not (in_learn and self._compile_meanwhile()):
                self._replan()

    def _compile_meanwhile(self) -> bool:
        """Let another core compile the kernels during the warm-up, if they need it. Return whether it does."""
        model = self.model
        if model.num_timesteps >= model.learning_starts or self._threads == 1:
            return False
        plan = make_plan(model, self._threads, self._envs_are_slow)
        if plan.online.torso != KERNELS or not compiler.start(model.q_net):
            return False
        # Nothing is computed with these stand-ins: the first `follow` finds no record of the model, and builds again.
        self._build(replace(plan, online=Route(AUTOGRAD, AUTOGRAD), target=None, timetable="inline"))
        self.plan, self._said, self._stands_in = plan, {plan}, True
        self._parts, self._built_for = _parts(model), []
        return True

    def close(self) -> None:
        """Finish the updates, and let go of the threads, graphs and copies."""
        self._watch.pause()
        try:
            self._timetable.close()
        finally:
            compiler.stop()
            th.set_num_threads(self._torchs_threads)
            vars(self).clear()  # or reference cycles would keep a card's memory until the next collection

    def __enter__(self) -> None:
        self._watch.pause()

    def __exit__(self, error: Any, *_: Any) -> None:
        watch = self._watch
        watch.resume(wanted=self.in_learn and self._can_go_stale)
        if self._can_go_stale and not (watch.pauses or error) and (self._shared_with_numpy or not watch.active):
            watch.touch()

    def follow(self, for_play: bool = False) -> Plan:
        """Take in whatever has been done to the model since our code last ran, and return the plan for it."""
        model, touched = self.model, self._watch.touched
        self._watch.touched = False
        of_play, of_updates = self._contents.get(model.q_net.training, (None, None))
        if (
            touched
            or _parts(model) != self._parts
            or not of_play
            or of_play.changed()
            or (not for_play and of_updates and of_updates.changed())
        ):
            self._replan()
        if touched:
            self._stepper.forget()
            self._online.forget()
            self._online.refresh()
            self._target_may_differ = True
        return self.plan

    def current_plan(self) -> Plan:
        """As `follow`, but it does not wait for the compiler."""
        with self:
            return make_plan(self.model, self._threads, self._envs_are_slow) if self._stands_in else self.follow()

    def _replan(self) -> None:
        model, self._stands_in = self.model, False
        use_fused_kernels(model.policy.optimizer)
        plan = make_plan(model, self._threads, self._envs_are_slow)
        if (basis := [plan, *_anchors(model)]) != self._built_for:
            if self._built_for is not None:
                self._timetable.finish()
                if self.in_learn and plan not in self._said:
                    print(f"From step {model.num_timesteps:,}, learning {plan}.", flush=True)
            self._build(plan)
            self._built_for = basis
        self._parts = _parts(model)
        self._shared_with_numpy = self._can_go_stale and any(map(shared_with_numpy, model.policy.parameters()))
        # Switching between training and play changes every module, so each mode has a record of its own.
        of_play = [vars(model.policy), vars(model.q_net)]
        of_updates = [model.policy._modules, model.policy._parameters, *_containers(model.q_net_target)]
        # Play that calls the modules follows their changes by itself.
        (of_play if self._can_go_stale else of_updates).extend([*inspection.GLOBAL_HOOKS, *_containers(model.q_net)])
        of_updates += _optimizer_containers(model.policy.optimizer)
        self._contents[model.q_net.training] = Contents(of_play), Contents(of_updates)

    def _build(self, plan: Plan) -> None:
        model = self.model
        online = target = make_passes(model.q_net, plan.online, plan.precision, model.policy)
        if plan.target:
            target = make_passes(model.q_net_target, plan.target, plan.precision)
        if self._built_for is not None:
            self._timetable.close()
            model.q_net.train(model.q_net.training)  # a new layer starts in training mode
        self._timetable = TIMETABLES[plan.timetable](online, plan.threads, model.planned_replay_rows())
        if self.in_learn:
            th.set_num_threads(self._timetable.threads)
        self.plan, self._online, self._target, self._stepper = plan, online, target, Stepper()
        self._can_go_stale = plan.timetable != "inline" or any(type(each) is not Passes for each in (online, target))
        self._contents: dict[bool, tuple[Contents, Contents]] = {}
        self._target_may_differ = False
        self._target_values: Snapshot | None = None
        self._said.add(plan)

    def note_new_target(self) -> None:
        """Call this after our own copy to the target network."""
        self._target.refresh()
        self._target_values = None

    def _follow_target(self) -> None:
        """Seeing that the target's weights have not changed is quicker than copying them."""
        if self._target_may_differ and self._target is not self._online and type(self._target) is not Passes:
            if self._target_values is None or self._target_values.changed():
                self._target.refresh()
                self._target_values = Snapshot(self._target.weights)
            self._target_may_differ = False

    def train(self, count: int, batch_size: int) -> Report | None:
        """Make or start `count` updates. Return the newest figures that are known without waiting."""
        self.has_trained = True
        with self:
            if not self.follow().own_code_in_updates:
                return self._run(count, batch_size)
            reports: list[Any] = []
            for _ in range(count):
                self.follow()
                reports.append(self._run(1, batch_size))
                self._watch.touched = self._can_go_stale
            return Report.of(reports, reports[-1].gradient_norm)

    def _run(self, count: int, batch_size: int) -> Report | None:
        model = self.model
        if self.plan.has_modes and not model.q_net.training:  # it has gained them just now
            model.policy.set_training_mode(True)
        self._follow_target()
        model.prepare_replay()
        measure = self.plan.device != "cpu" or not self.in_learn or -model._n_updates % _NORM_PERIOD < count
        learner = Learner(
            replay=model.replay_buffer,
            normalizer=model.get_vec_normalize_env(),
            gamma=model.gamma,
            objective=model.objective,
            online=self._online,
            target=self._target,
            step=Step(self._online, self._stepper, model.policy.optimizer, model.max_grad_norm, measure),
        )
        return self._timetable.run(learner, count, batch_size)

    def greedy(self, obs: Any, wanted: np.ndarray) -> np.ndarray:
        """Return the best actions of the envs where `wanted` is true. Call `follow` first, in the same block."""
        return self._timetable.greedy(obs, wanted)

    def before_env_step(self, last: bool) -> None:
        self._timetable.before_env_step(last)

    def finish(self) -> None:
        """Bring the weights up to date with every update that was started."""
        with self:
            self._timetable.finish()
