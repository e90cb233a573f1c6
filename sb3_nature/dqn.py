"""`NatureDQN`: SB3's DQN with the paper's units of time, a quick update and the extensions that SB3 lacks."""

import copy
import inspect
import io
import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import ConstantSchedule, polyak_update
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_nature import losses, policies, schedules, settings, zips
from sb3_nature.buffers import ArrayReplayBuffer, FrameReplayBuffer
from sb3_nature.buffers.base import ColumnReplayBuffer
from sb3_nature.buffers.choice import apply_to_replay, make_replay_buffer, wanted_of_replay
from sb3_nature.errors import Diverged, UserError, opening_model
from sb3_nature.learning.engine import Engine
from sb3_nature.learning.own_train import train_checked
from sb3_nature.learning.plan import Plan, make_plan
from sb3_nature.learning.timetables import Meanwhile
from sb3_nature.optimizers import use_own_arguments
from sb3_nature.protocol import epsilon_greedy
from sb3_nature.system.files import replacing_file
from sb3_nature.system.machine import allowed_threads
from sb3_nature.vec_envs.access import as_agent_sees, game_of, refuse_skipping_twice
from sb3_nature.vec_envs.parallel import spreads_emulators
from sb3_nature.vec_envs.recipe import recipe_of

_MEMORY_CHECK_STEPS = 1000  # enough frames to know how well this game compresses
_STOCK_SIGNATURE = inspect.signature(DQN)


def _flatten(callback: BaseCallback) -> list[BaseCallback]:
    if isinstance(callback, CallbackList):
        return [leaf for child in callback.callbacks for leaf in _flatten(child)]
    return [callback]


class NatureDQN(DQN):
    """Takes `DQN`'s arguments, with the same defaults, and those of `settings.OWN`: see `docs/training.md`.

    All periods are in agent steps summed over the envs: `train_freq=4` is one update per 4 steps at any `n_envs`.
    Stacked grey frames go to a `FrameReplayBuffer` unless `replay_buffer_class` says otherwise.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        **DQN.policy_aliases,
        "MlpPolicy": policies.MlpPolicy,
        "CnnPolicy": policies.NaturePolicy,
    }
    train_freq: TrainFreq  # type: ignore[assignment]
    replay_buffer: ReplayBuffer
    _engine: Engine | None = None

    if TYPE_CHECKING:  # each setting is an attribute

        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str,
        *args: Any,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        settings.refuse_unknown(kwargs, {*_STOCK_SIGNATURE.parameters, *settings.OWN}, "NatureDQN")
        own = {name: kwargs.pop(name, getattr(self, name, setting.default)) for name, setting in settings.OWN.items()}
        given = _STOCK_SIGNATURE.bind(policy, env, *args, **kwargs).arguments
        given["policy"] = (
            settings.import_class("policy", policy) if isinstance(policy, str) and "." in policy else policy
        )
        super().__init__(**given, _init_setup_model=False)
        vars(self).update(own, **({"exploration_steps": None} if "exploration_fraction" in given else {}))
        self.game = game_of(self.env) if self.env else None
        #: How the env was made, so that `evaluate` and `video` can play a zip that lies in no run folder
        self.env_recipe = recipe_of(self.env) if self.env else None
        #: Set by a callback to end `learn` after the current rollout
        self.stop_requested = False
        #: A signal that has asked the run to stop. Long work in callbacks gives way to it.
        self.stop_signal: int | None = None
        #: The callbacks of the current `learn`, and the states that a checkpoint holds for those of the next
        self.callbacks: list[BaseCallback] = []
        self.callback_states: dict[str, Any] = {}
        self.restored_from: Path | None = None  # the folder of that checkpoint
        self._updates_due = 0  # earned by the steps so far, and not yet made
        self._counted = (0, 0)  # the steps and episodes that those are for
        self._rollout_end = 0  # its step, if its length is counted in steps
        self._refill_until = 0  # the step at which a loaded model has a replay to learn from again
        self._choosing_for_training = False
        self._evaluation_rng = np.random.default_rng(self.seed)
        self._objective: tuple[Any, Any, Any] = None, None, None
        if _init_setup_model:
            policies.refuse_two_optimizer_kwargs(self.policy_kwargs, self.optimizer_kwargs)
            self._setup_model()
            self._refuse_idle_options()
            if self.env:
                refuse_skipping_twice(self.env)

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return as_agent_sees(env, verbose, monitor_wrapper)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self.game, self.env_recipe = game_of(self.env), recipe_of(self.env)  # type: ignore[arg-type]

    def _setup_model(self) -> None:
        # Here and not in the constructor, because `load` sets its arguments in between.
        vars(self).update(
            settings.clean({name: getattr(self, name) for name in settings.ALGORITHM}, settings.ALGORITHM)
        )
        self._loaded_ours = hasattr(self, "sb3_nature_format")
        #: The version of what we add to SB3's zip. It also tells our zips from stock ones.
        self.sb3_nature_format = 1
        normalizer = self._vec_normalize_env
        if normalizer and normalizer.observation_space.shape != self.observation_space.shape:
            raise UserError(
                "`normalize` (VecNormalize) lies below a frame stack or a transposition, so SB3 would store the "
                "wrong observations. Remove one of them, or in Python make VecNormalize the outermost wrapper."
            )
        self.policy_kwargs = policies.with_options(self.policy_class, self.policy_kwargs, vars(self))
        self.replay_buffer = make_replay_buffer(self)  # type: ignore[assignment]
        self._asked_of_replay = wanted_of_replay(self)
        n_steps = self.n_steps
        if self.replay_buffer is not None:
            self.n_steps = 1  # or SB3 warns that a buffer it does not know ignores `n_steps`
        super()._setup_model()
        self.n_steps = n_steps
        if not self.exploration_fraction:  # SB3's line would divide by it
            self.exploration_schedule = ConstantSchedule(self.exploration_final_eps)
        self._made_schedules = {name: getattr(self, name) for name in ("lr_schedule", "exploration_schedule")}
        #: The plain settings as the model was made, by which a checkpoint tells a new wish from a callback's change
        self.first_settings = settings.plain_values(vars(self)) | {
            "optimizer_kwargs": repr(self.policy.optimizer_kwargs)
        }
        if self.train_freq.unit == TrainFrequencyUnit.EPISODE and self.n_envs > 1:
            raise UserError(f"`n_envs: {self.n_envs}` is not valid with a train_freq in episodes. Set n_envs to 1.")

    def _refuse_idle_options(self) -> None:
        """A loaded model is not asked: it must open."""
        if isinstance(self.policy, policies.MlpPolicy):
            self.policy.refuse_idle_options()
        if self.precision == "bf16" and not list(self.q_net.features_extractor.parameters()):
            raise UserError("`precision: bf16` would do nothing: it is for the extractor, and this one has no weights.")
        _ = self.objective

    @property
    def objective(self) -> Any:
        """What the learner calls for the `loss` and its options as they are now."""
        quantiles = getattr(self.policy, "quantiles", None)
        options = self.loss, self.double_q, self.advantage_learning, quantiles
        made_for, named, made = self._objective
        if options != made_for:
            if made_for is None or self.loss != made_for[0]:
                if made_for and (isinstance(self.loss, float) or hasattr(self.loss, "dtype")):
                    raise UserError("`loss` is a setting of NatureDQN. Keep your number under another name.")
                loss = settings.OWN["loss"].rule("loss", self.loss)
                named = loss if loss in losses.BUILT_IN else losses.own_objective(loss)
            self._objective = options, named, (made := losses.choose_objective(named, *options[1:]))
        return made

    @property
    def plan(self) -> Plan:
        """What `learn` runs on, and why."""
        if self._learning_engine is None:
            return make_plan(self, allowed_threads(), lambda: self.env is not None and spreads_emulators(self.env))
        return self._learning_engine.current_plan()

    @property
    def _learning_engine(self) -> Engine | None:
        return self._engine if self._engine and self._engine.in_learn else None

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str = "DQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """SB3's loop, but `train` is asked for the updates that the steps have earned, however many envs took them."""
        total_timesteps = settings.whole(0)("total_timesteps", total_timesteps)
        self.stop_requested, self.stop_signal, self._engine = False, None, None
        try:
            total_timesteps, callback = self._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
            engine = self._engine = Engine(self, in_learn=True)
            if self.verbose > 0:
                print(f"Learning {engine.plan}.")
            callback.on_training_start(locals(), globals())
            while self.num_timesteps < total_timesteps and not self.stop_requested:
                env: Any = self.env
                if engine.plan.learns_while_envs_step:
                    env = self._meanwhile(env)
                else:
                    self._make_due_updates()  # those that were still owed when a checkpoint was written
                rollout = self.collect_rollouts(
                    env,
                    train_freq=self.train_freq,
                    action_noise=self.action_noise,
                    callback=callback,
                    learning_starts=self.learning_starts,
                    replay_buffer=self.replay_buffer,
                    log_interval=log_interval,
                )
                self.stop_requested |= not rollout.continue_training
                self.count_due_updates()
                if not engine.plan.learns_while_envs_step:
                    # An update that is under way ends with the next rollout, even if that earns none. So a checkpoint
                    # or an evaluation, which must end it there, does not change the run.
                    self._make_due_updates() if self._updates_due else engine.finish()
            self._make_due_updates()
            engine.finish()
            callback.on_training_end()
        finally:
            self._leave_learn()
        self.check_finite()
        return self

    def _meanwhile(self, env: VecEnv) -> VecEnv:
        if self._interleaved_env is None or self._interleaved_env.venv is not env:
            self._interleaved_env = Meanwhile(env, self._make_due_updates)
        return self._interleaved_env

    _interleaved_env: Meanwhile | None = None

    def _leave_learn(self) -> None:
        engine, self._engine, self._interleaved_env = self._engine, None, None
        try:
            if engine:
                engine.close()
        finally:
            for each in self.callbacks:  # SB3 tells callbacks nothing when learning ends in an exception
                getattr(each, "on_learn_exit", lambda: None)()

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        buffer = self.replay_buffer
        if isinstance(self.learning_rate, zips.UnreadableRate):
            self.lr_schedule(1)  # it raises now, and not after the warm-up
        if reset_num_timesteps:
            self.num_timesteps = self._updates_due = self._refill_until = 0
        if isinstance(buffer, ColumnReplayBuffer) and (reset_num_timesteps or self._last_obs is None):
            buffer.cut_episodes()
        missing = min(self.learning_starts, self.num_timesteps, buffer.buffer_size * self.n_envs) - self.replay_size
        if missing > 0:  # a loaded model with no replay
            self._refill_until = self.num_timesteps + self.learning_starts - self.replay_size
            self._updates_due = 0
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._counted = self.num_timesteps, self._episode_num
        self._update_current_progress_remaining(self.num_timesteps, max(self._total_timesteps, 1))
        self.exploration_rate = self._epsilon()
        return result

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        """A last rollout may pass the total. SB3 would then give a falling learning rate a value below 0."""
        super()._update_current_progress_remaining(min(num_timesteps, total_timesteps), total_timesteps)

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        if isinstance(callback, list):  # a checkpoint comes last, so that it holds what the others just did
            callback = sorted(callback, key=lambda each: getattr(each, "runs_last", False))
        root = super()._init_callback(callback, progress_bar)
        self.callbacks, self.restored_from = _flatten(root), None
        for name, each in self.named_callbacks().items():
            if (state := self.callback_states.pop(name, None)) is not None:
                each.n_calls = state["n_calls"]
                if state["own"] is not None:
                    each.load_state_dict(state["own"])  # type: ignore[attr-defined]
        return root

    def named_callbacks(self) -> dict[str, BaseCallback]:
        """Return the callbacks by the names under which a checkpoint keeps their state."""
        kinds = [type(each).__name__ for each in self.callbacks]
        return {f"{kinds[i]}.{kinds[:i].count(kinds[i])}": each for i, each in enumerate(self.callbacks)}

    # Play

    def _epsilon(self) -> float:
        replaced = self.exploration_schedule is not self._made_schedules["exploration_schedule"]
        if self.exploration_steps is None or replaced:
            return self.exploration_schedule(self._current_progress_remaining)
        if self.num_timesteps < self.learning_starts:
            return 1.0
        first, last = self.exploration_initial_eps, self.exploration_final_eps
        return schedules.linear(self.num_timesteps, self.learning_starts, self.exploration_steps, first, last)

    def _random_actions(self, count: int, rng: Any = np.random) -> np.ndarray:
        space: Any = self.action_space
        if type(space) is not spaces.Discrete or "sample" in vars(space):  # it may know which actions are allowed
            return np.array([space.sample() for _ in range(count)])
        draw = rng.randint if rng is np.random else rng.integers
        return np.array([draw(int(space.n))]) if count == 1 else draw(space.n, size=count)  # `size` is slow

    def _sample_action(self, learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> tuple[Any, Any]:
        engine, actions = self._learning_engine, None
        if self.num_timesteps < learning_starts:
            actions = self._random_actions(n_envs)
        elif engine and not engine.plan.why_predict:
            if self.q_net.training:
                self.policy.set_training_mode(False)
            with engine:
                if not engine.follow(for_play=True).why_predict:
                    actions, coins = self._random_actions(n_envs), np.random.random(n_envs)
                    epsilon_greedy(actions, coins, self.exploration_rate, partial(engine.greedy, self._last_obs))
        if actions is None:
            self._choosing_for_training = True
            try:
                actions, _ = self.predict(self._last_obs, deterministic=False)
            finally:
                self._choosing_for_training = False
        if engine:
            engine.before_env_step(last=self.num_timesteps + n_envs == self._rollout_end)
        return actions, actions

    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """As `DQN.predict`, but each env draws its own epsilon coin.

        An evaluation during `learn` has random numbers of its own, so that it does not change the run.
        """
        best, state = self.policy.predict(observation, state, episode_start, deterministic)
        if deterministic:
            return best, state
        evaluating = self._learning_engine and not (self._choosing_for_training or observation is self._last_obs)
        rng: Any = self._evaluation_rng if evaluating else np.random
        actions, coins = self._random_actions(best.size, rng), rng.random(best.size)
        return epsilon_greedy(actions, coins, self.exploration_rate, best.reshape(-1).__getitem__).reshape(
            best.shape
        ), state

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, *args: Any, **kwargs: Any
    ) -> RolloutReturn:  # type: ignore[override]
        if train_freq.unit == TrainFrequencyUnit.STEP:
            train_freq = TrainFreq(max(train_freq.frequency // self.n_envs, 1), train_freq.unit)
            self._rollout_end = self.num_timesteps + train_freq.frequency * self.n_envs
        rollout = super().collect_rollouts(env, callback, train_freq, *args, **kwargs)
        if not rollout.continue_training and self._learning_engine:
            # SB3 drops the step on which a callback stops it. Keep it, so that the run can go on from here.
            step = callback.locals
            self._update_info_buffer(step["infos"], step["dones"])
            self._store_transition(
                self.replay_buffer, *(step[name] for name in ("buffer_actions", "new_obs", "rewards", "dones", "infos"))
            )
            self._on_step()
            self.stop_requested = True
            callback.on_rollout_end()
        return rollout

    def _store_transition(self, replay_buffer: ReplayBuffer, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        # Priorities are tensors, and our own use of them must not pass for a user's.
        ours = type(replay_buffer) in (FrameReplayBuffer, ArrayReplayBuffer) and replay_buffer.priorities  # type: ignore[attr-defined]
        with self._own_code() if ours else nullcontext():
            super()._store_transition(replay_buffer, *args, **kwargs)

    def _own_code(self) -> AbstractContextManager[None]:
        return self._learning_engine or nullcontext()

    def _on_step(self) -> None:
        self._n_calls += 1
        now, before = self.num_timesteps, self.num_timesteps - self.n_envs
        if self.target_network and schedules.multiples_between(before, now, self.target_update_interval):
            self._update_target_network()
        start = self._num_timesteps_at_start
        if before - start < _MEMORY_CHECK_STEPS <= now - start and isinstance(self.replay_buffer, ColumnReplayBuffer):
            self.replay_buffer.check_memory(self.replay_size + self._total_timesteps - now)
        self.exploration_rate = self._epsilon()
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _update_target_network(self) -> None:
        with self._own_code():
            self.finish_updates()
            polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
            polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
            if engine := self._learning_engine:
                engine.note_new_target()

    # Updates

    @property
    def replay_size(self) -> int:
        return self.replay_buffer.size() * self.n_envs

    def planned_replay_rows(self) -> int:
        """Return the most rows that the replay will hold in this run."""
        buffer, steps_left = self.replay_buffer, max(self._total_timesteps - self.num_timesteps, 0)
        return min(buffer.size() + steps_left // self.n_envs + 1, buffer.buffer_size)

    def prepare_replay(self) -> None:
        """Pass on to the replay whichever of its settings have been changed on the model, and the priorities' beta."""
        if (wanted := wanted_of_replay(self)) != self._asked_of_replay:
            apply_to_replay(self.replay_buffer, dict(wanted.items() - self._asked_of_replay.items()))
            self._asked_of_replay = wanted
        if self.prioritized_replay and getattr(self.replay_buffer, "priorities", None) is None:  # it was replaced
            apply_to_replay(self.replay_buffer, {"priority_alpha": self.priority_alpha})
        if (priorities := getattr(self.replay_buffer, "priorities", None)) is not None:
            span = self.learning_starts, self.priority_beta_steps
            priorities.beta.fill_(schedules.linear(self.num_timesteps, *span, self.priority_beta, 1.0))

    def count_due_updates(self) -> None:
        """Add the updates that have been earned since the last count to those that are due."""
        (step, episode), now = self._counted, self.num_timesteps
        self._counted = now, self._episode_num
        start, (period, unit) = max(self.learning_starts, self._refill_until), self.train_freq
        if now <= start or not self._learning_engine:
            return
        if self.gradient_steps < 0:
            self._updates_due += now - step
        elif unit == TrainFrequencyUnit.STEP:
            self._updates_due += self.gradient_steps * schedules.multiples_between(max(step, start), now, period)
        else:
            self._updates_due += self.gradient_steps * schedules.multiples_between(episode, self._episode_num, period)

    def _make_due_updates(self) -> None:
        if self._updates_due and not self.stop_requested:
            count, self._updates_due = self._updates_due, 0
            if (engine := self._learning_engine) and engine.plan.own_train and not engine.own_train_checked:
                train = partial(self.train, batch_size=self.batch_size, gradient_steps=count)
                engine.own_train_checked = train_checked(self, train, lambda: engine.has_trained)
            else:
                self.train(batch_size=self.batch_size, gradient_steps=count)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Make `gradient_steps` updates. In `learn` the last may go on beside play, until somebody looks."""
        if gradient_steps <= 0:
            return
        engine = self._engine = self._engine or Engine(self)
        if engine.plan.has_modes:
            self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        report = engine.train(gradient_steps, batch_size)
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if report is not None:
            for name, value in report._asdict().items():
                if value is not None:
                    self.logger.record(f"train/{name}", value)
            if not math.isfinite(report.loss):
                raise self._diverged("loss is")

    def finish_updates(self) -> None:
        """Apply any update that is still under way. Between two rollouts this does not change the run."""
        if engine := self._learning_engine:
            engine.finish()

    def _diverged(self, subject: str) -> Diverged:
        return Diverged(
            f"The {subject} not finite at step {self.num_timesteps:,}. Likely causes: a learning_rate "
            "that is too high, no target network, or rewards or observations that are huge or NaN."
        )

    def check_finite(self) -> None:
        if not all(weight.isfinite().all() for weight in self.q_net.parameters()):
            raise self._diverged("weights are")

    # Files

    def save(
        self,
        path: str | Path | io.BufferedIOBase,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """As `DQN.save`, but a failed save, or one of weights that are not finite, leaves the old file whole."""
        self.check_finite()
        twin = copy.copy(self)
        vars(twin).update(zips.portable_attributes(self))
        with replacing_file(path, ".zip") as file:
            super(NatureDQN, twin).save(file, exclude, include)

    def save_replay_buffer(self, path: str | Path | io.BufferedIOBase) -> None:
        with replacing_file(path, ".pkl") as file:
            super().save_replay_buffer(file)

    def load_replay_buffer(self, path: str | Path | io.BufferedIOBase, truncate_last_traj: bool = True) -> None:
        """As in SB3, but the model's discount, `n_steps` and priorities hold for the loaded transitions too."""
        before = self.replay_buffer
        try:
            super().load_replay_buffer(path, truncate_last_traj)
            buffer = self.replay_buffer
            if (buffer.n_envs, buffer.obs_shape) != (self.n_envs, before.obs_shape):
                raise UserError(
                    f"{path} holds observations of shape {buffer.obs_shape} from {buffer.n_envs} env(s), but the model "
                    f"has {before.obs_shape} from {self.n_envs}. Use the replay's n_envs and image, or go without it."
                )
            self._asked_of_replay = wanted = wanted_of_replay(self)
            apply_to_replay(buffer, {name: self.replay_buffer_kwargs.get(name, wanted[name]) for name in wanted})
        except BaseException:
            self.replay_buffer = before
            raise

    @classmethod
    def load(  # type: ignore[override]
        cls,
        path: Any,
        env: GymEnv | None = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        *args: Any,
        fine_tune: bool = False,
        **kwargs: Any,
    ) -> Self:
        """As `DQN.load`, also of a stock zip.

        :param fine_tune: allow an env of another game, if it has the same spaces
        """
        if "exploration_fraction" in kwargs:
            kwargs["exploration_steps"] = None
        fixed = {name: kwargs.pop(name) for name, each in settings.OWN.items() if each.fixed and name in kwargs}
        custom_objects = zips.stand_ins_for_old_code(path, replaced=custom_objects or ()) | (custom_objects or {})
        try:
            with opening_model(path):
                model = super().load(path, env, device, custom_objects, *args, **kwargs)
        except ValueError as error:
            if "spaces do not match" not in str(error):
                raise
            raise UserError(
                f"{error}. The model is of another game or image; use the env that it was trained on."
            ) from error
        zips.finish_loading(model)
        if model.env is not None:
            model.env_recipe = recipe_of(model.env)
        policies.refuse_other_options(model.policy, fixed)
        if kwargs.get("optimizer_kwargs") is not None:  # the saved state has brought back the saved arguments
            use_own_arguments(model.policy.optimizer)
        if model.env is not None and (game := game_of(model.env)) not in (model.game, None):
            if model.game and not fine_tune:
                raise UserError(
                    f"{path} is a model of {model.game}, not of {game}. Use the env that it was trained on. "
                    "To train it on this one, give `fine_tune=True` to load, or `-params fine_tune:true` to the zoo."
                )
            model.game = game
        if not model._loaded_ours and "train_freq" not in kwargs and model.train_freq.unit == TrainFrequencyUnit.STEP:
            model.train_freq = model.train_freq._replace(
                frequency=model.train_freq.frequency * model.n_envs
            )  # SB3's unit
        return model

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets no engine, whose arrays would no longer share the weights' memory."""
        return {**vars(self), "_engine": None, "_interleaved_env": None, "callbacks": []}

    def _excluded_save_params(self) -> list[str]:
        transient = ["callbacks", "callback_states", "stop_requested", "stop_signal", "_engine", "_interleaved_env"]
        transient += [
            "restored_from",
            "_counted",
            "_rollout_end",
            "_choosing_for_training",
            "_evaluation_rng",
            "_objective",
            "_loaded_ours",
        ]
        return [*super()._excluded_save_params(), *transient, "_asked_of_replay", "_made_schedules", "first_settings"]
