"""`NatureDQN`: SB3's DQN with the paper's units of time, a quick update and the extensions that SB3 lacks."""

import inspect
import io
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import polyak_update
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_nature import policies, schedules, settings
from sb3_nature.buffers import ArrayReplayBuffer, FrameReplayBuffer
from sb3_nature.buffers.base import ColumnReplayBuffer
from sb3_nature.errors import Diverged, UserError
from sb3_nature.files import replacing
from sb3_nature.model_zips import game_of
from sb3_nature.optimizers import OPTIMIZERS, use_fused_kernels
from sb3_nature.stacking import grey_frame_stack, speed_up_stacking
from sb3_nature.updates import (
    InterleavedUpdate,
    Meanwhile,
    Recipe,
    Update,
    choose_precision,
    choose_threads,
    choose_update,
)

EVALUATION_EPSILON = 0.05
_MEMORY_CHECK_STEPS = 1000  # enough frames to know how well this game compresses
_STOCK_SIGNATURE = inspect.signature(DQN)


def _flatten(callback: BaseCallback) -> list[BaseCallback]:
    if isinstance(callback, CallbackList):
        return [leaf for child in callback.callbacks for leaf in _flatten(child)]
    return [callback]


@contextmanager
def _replacing_file(path: str | Path | io.BufferedIOBase, default_suffix: str) -> Iterator[io.BufferedIOBase]:
    """Take a path as SB3's `save` does, and replace the file only once the new one is whole."""
    if not isinstance(path, str | Path):
        yield path
        return
    with (
        replacing(Path(path if Path(path).suffix else f"{path}{default_suffix}")) as scratch,
        scratch.open("wb") as file,
    ):
        yield file


class NatureDQN(DQN):
    """Takes `DQN`'s arguments, with the same defaults, and those below.

    All periods are in agent steps summed over the envs: `train_freq=4` is one update per 4 steps at any `n_envs`.
    Stacked grey frames go to a `FrameReplayBuffer` unless `replay_buffer_class` says otherwise.

    :param precision: `fp32`, `bf16` for the conv stack, or `auto`: whichever is quicker for this network here
    :param target_network: False takes the targets from the trained network
    :param exploration_steps: length of epsilon's decay, from the end of the warm-up.
        An `exploration_fraction`, when given, overrides it with SB3's schedule.
    :param loss: `huber` or `mse`
    :param optimizer: `adam`, `nature_rmsprop`, `rmsprop` or `sgd`; by default the policy's, which is Adam
    :param optimizer_kwargs: its arguments, less the learning rate
    :param double_q: let the trained network pick the next action, and the target network value it
    :param dueling: split the head into a state value and advantages
    :param layer_norm: normalise the hidden dense layers
    :param frame_differences: show the conv stack the changes between frames, which it learns from sooner
    :param advantage_learning: lower each target by this share of its action's gap to the best action
    :param prioritized_replay: draw transitions by their TD error, and weigh them to match
    :param priority_alpha: exponent of the priorities
    :param priority_beta: exponent of the importance weights at the end of the warm-up
    :param priority_beta_steps: the steps over which that exponent rises to 1
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        **DQN.policy_aliases,
        "MlpPolicy": policies.MlpPolicy,
        "CnnPolicy": policies.NaturePolicy,
    }
    train_freq: TrainFreq  # type: ignore[assignment]
    replay_buffer: ReplayBuffer

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str,
        *args: Any,
        precision: str = "auto",
        target_network: bool = True,
        exploration_steps: int | None = 1_000_000,
        loss: str = "huber",
        optimizer: str | None = None,
        optimizer_kwargs: dict[str, Any] | None = None,
        double_q: bool = False,
        dueling: bool = False,
        layer_norm: bool = False,
        frame_differences: bool = False,
        advantage_learning: float = 0.0,
        prioritized_replay: bool = False,
        priority_alpha: float = 0.6,
        priority_beta: float = 0.4,
        priority_beta_steps: int = 10_000_000,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        settings.refuse_unknown(kwargs, {*_STOCK_SIGNATURE.parameters, *settings.ALGORITHM_RULES}, "NatureDQN")
        given = _STOCK_SIGNATURE.bind(policy, env, *args, **kwargs).arguments
        super().__init__(**given, _init_setup_model=False)
        self.precision = precision
        self.target_network = target_network
        self.exploration_steps = None if "exploration_fraction" in given else exploration_steps
        self.loss = loss
        self.optimizer = optimizer
        self.optimizer_kwargs = optimizer_kwargs
        self.double_q = double_q
        self.dueling = dueling
        self.layer_norm = layer_norm
        self.frame_differences = frame_differences
        self.advantage_learning = advantage_learning
        self.prioritized_replay = prioritized_replay
        self.priority_alpha = priority_alpha
        self.priority_beta = priority_beta
        self.priority_beta_steps = priority_beta_steps
        #: The version of what we add to SB3's zip. It also tells our zips from stock ones.
        self.sb3_nature_format = 1
        self.game = game_of(self.env) if self.env else None
        #: Set by a callback to end `learn` after the current rollout
        self.stop_requested = False
        #: A signal that has asked the run to stop. Long work in callbacks gives way to it.
        self.stop_signal: int | None = None
        #: The callbacks of the current `learn`, and the states that a checkpoint holds for those of the next
        self.callbacks: list[BaseCallback] = []
        self.callback_states: dict[str, Any] = {}
        self._updates_due = 0
        self._refill_until = 0
        self._after_rollout = False
        self._update: Update | None = None
        self._interleaved_env: VecEnv | None = None
        self._evaluation_rng = np.random.default_rng(self.seed)
        if _init_setup_model:
            self._setup_model()

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        vec_env = DQN._wrap_env(env, verbose, monitor_wrapper)
        if not isinstance(vec_env.action_space, spaces.Discrete):
            raise UserError(
                f"DQN needs discrete actions, but this env's are {vec_env.action_space}. "
                "Use a discrete version of the env, or an algorithm such as SAC."
            )
        speed_up_stacking(vec_env)
        return vec_env

    def _setup_model(self) -> None:
        # Here and not in the constructor, because `load` sets its arguments in between.
        rules = settings.ALGORITHM_RULES
        vars(self).update(settings.clean({name: getattr(self, name) for name in rules}, rules))
        self._choose_policy_options()
        self.replay_buffer = self._make_replay_buffer()  # type: ignore[assignment]
        n_steps = self.n_steps
        if self.replay_buffer is not None:
            self.n_steps = 1  # or SB3 warns that a buffer it does not know ignores `n_steps`
        super()._setup_model()
        self.n_steps = n_steps
        if self.train_freq.unit == TrainFrequencyUnit.EPISODE and self.n_envs > 1:
            raise UserError(f"`n_envs: {self.n_envs}` is not valid with a train_freq in episodes. Set n_envs to 1.")

    def _choose_policy_options(self) -> None:
        options: dict[str, Any] = {name: True for name in policies.NETWORK_OPTIONS if getattr(self, name)}
        if options and not issubclass(self.policy_class, policies.MlpPolicy):
            raise UserError(
                f"{self.policy_class.__name__} has no {' or '.join(options)}. Use one of sb3_nature.policies."
            )
        if self.optimizer:
            options["optimizer_class"] = OPTIMIZERS[self.optimizer]
        if self.optimizer_kwargs:
            kind = options.get("optimizer_class") or self.policy_kwargs.get("optimizer_class", th.optim.Adam)
            known = set(inspect.signature(kind).parameters) - {"params", "lr"}
            settings.refuse_unknown(self.optimizer_kwargs, known, kind.__name__)
            options["optimizer_kwargs"] = self.optimizer_kwargs
        self.policy_kwargs = {**self.policy_kwargs, **options}
        if self.policy_class.__module__ == policies.__name__:
            known = {*inspect.signature(DQNPolicy).parameters, *policies.NETWORK_OPTIONS}
            settings.refuse_unknown(self.policy_kwargs, known, "policy_kwargs")

    def _make_replay_buffer(self) -> ReplayBuffer | None:
        """Return one of our buffers, or None to leave another class to SB3."""
        if self.replay_buffer_class is None and not isinstance(self.observation_space, spaces.Dict):
            stacked = self.env is not None and self._vec_normalize_env is None and grey_frame_stack(self.env)
            self.replay_buffer_class = FrameReplayBuffer if stacked else ArrayReplayBuffer
        kind = self.replay_buffer_class
        if kind is None or not issubclass(kind, ColumnReplayBuffer):
            if self.prioritized_replay or (self.n_steps > 1 and kind is not NStepReplayBuffer):
                raise UserError(
                    "`n_steps` and `prioritized_replay` need our replay buffers. "
                    "Remove `replay_buffer_class`, and flatten dictionary observations."
                )
            return None
        alpha = self.priority_alpha if self.prioritized_replay else None
        options = {"n_steps": self.n_steps, "gamma": self.gamma, "priority_alpha": alpha, **self.replay_buffer_kwargs}
        return kind(self.buffer_size, self.observation_space, self.action_space, self.device, self.n_envs, **options)

    def _recipe(self) -> Recipe:
        use_fused_kernels(self.policy.optimizer)
        buffer = self.replay_buffer
        steps_left = max(self._total_timesteps - self.num_timesteps, 0)
        updates_per_step = 1 if self.gradient_steps < 0 else self.gradient_steps / self.train_freq.frequency
        return Recipe(
            policy=self.policy,
            buffer=buffer,
            normalizer=self._vec_normalize_env,
            planned_rows=min(buffer.size() + steps_left // self.n_envs + 1, buffer.buffer_size),
            samples_per_step=self.batch_size * updates_per_step,
            env=self.env,
            precision=choose_precision(self.policy) if self.precision == "auto" else self.precision,
            threads=choose_threads(self.policy),
            gamma=self.gamma,
            loss=self.loss,
            max_grad_norm=self.max_grad_norm,
            target_network=self.target_network,
            double_q=self.double_q,
            advantage_learning=self.advantage_learning,
        )

    @property
    def recipe(self) -> Recipe:
        """The precision, threads and options that updates run with."""
        return self._update.recipe if self._update else self._recipe()

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "DQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        total_timesteps = settings.whole(0)("total_timesteps", total_timesteps)
        self._total_timesteps = total_timesteps + (0 if reset_num_timesteps else self.num_timesteps)
        if reset_num_timesteps:
            self.num_timesteps = self._updates_due = self._refill_until = 0
        self.stop_requested, self.stop_signal = False, None
        self._update = choose_update(self._recipe())
        if isinstance(self._update, InterleavedUpdate):
            self._interleaved_env = Meanwhile(self.env, self._make_due_updates)  # type: ignore[arg-type]
        try:
            with self._update.running():
                super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
                self._make_due_updates()
        finally:
            self._update = self._interleaved_env = None
            for each in self.callbacks:  # SB3 tells callbacks nothing when learning ends in an exception
                getattr(each, "on_learn_exit", lambda: None)()
        self.check_finite()
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        buffer = self.replay_buffer
        if isinstance(buffer, ColumnReplayBuffer) and (reset_num_timesteps or self._last_obs is None):
            buffer.cut_episodes()
        missing = min(self.learning_starts, self.num_timesteps, buffer.buffer_size * self.n_envs) - self.replay_size
        if missing > 0:  # a loaded model with no replay
            self._refill_until = self.num_timesteps + self.learning_starts - self.replay_size
            self._updates_due = 0
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._update_current_progress_remaining(self.num_timesteps, max(self._total_timesteps, 1))
        self.exploration_rate = self._epsilon()
        return result

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        if isinstance(callback, list):  # a checkpoint comes last, so that it holds what the others just did
            callback = sorted(callback, key=lambda each: getattr(each, "runs_last", False))
        root = super()._init_callback(callback, progress_bar)
        self.callbacks = _flatten(root)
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

    @property
    def replay_size(self) -> int:
        return self.replay_buffer.size() * self.n_envs

    def _epsilon(self) -> float:
        if self.exploration_steps is None:
            return self.exploration_schedule(self._current_progress_remaining)
        if self.num_timesteps < self.learning_starts:
            return 1.0
        first, last = self.exploration_initial_eps, self.exploration_final_eps
        return schedules.linear(self.num_timesteps, self.learning_starts, self.exploration_steps, first, last)

    def _sample_action(self, learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> tuple[Any, Any]:
        assert self._update is not None
        actions = np.random.randint(self.action_space.n, size=n_envs)  # type: ignore[attr-defined]
        if self.num_timesteps >= learning_starts:
            greedy = np.random.random(n_envs) >= self.exploration_rate
            if greedy.any():
                actions[greedy] = self._update.greedy(self._last_obs, greedy)
        self._update.before_env_step()
        return actions, actions

    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """As `DQN.predict`, but each env draws its own epsilon coin.

        A call during `learn` comes from an evaluation. It plays at epsilon 0.05 and leaves training's random
        numbers alone.
        """
        actions, state = self.policy.predict(observation, state, episode_start, deterministic)
        if deterministic:
            return actions, state
        rng: Any = self._evaluation_rng if self._update else np.random
        epsilon = EVALUATION_EPSILON if self._update else self.exploration_rate
        random_actions = rng.choice(self.action_space.n, size=actions.shape)  # type: ignore[attr-defined]
        return np.where(rng.random(actions.shape) < epsilon, random_actions, actions), state

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, *args: Any, **kwargs: Any
    ) -> RolloutReturn:  # type: ignore[override]
        if self._interleaved_env is None:
            self._make_due_updates()  # those that a checkpoint was taken ahead of
        if self.stop_requested:
            return RolloutReturn(0, 0, continue_training=False)
        if train_freq.unit == TrainFrequencyUnit.STEP:
            train_freq = train_freq._replace(frequency=max(train_freq.frequency // self.n_envs, 1))
        rollout = super().collect_rollouts(self._interleaved_env or env, callback, train_freq, *args, **kwargs)
        if not rollout.continue_training:
            # SB3 drops the step on which a callback stops it. Keep it, so that the run can go on from here.
            step = callback.locals
            self._update_info_buffer(step["infos"], step["dones"])
            self._store_transition(
                self.replay_buffer, *(step[name] for name in ("buffer_actions", "new_obs", "rewards", "dones", "infos"))
            )
            self._on_step()
            self.stop_requested = True
            callback.on_rollout_end()
        self._after_rollout = self.num_timesteps > self.learning_starts and not self.stop_requested
        return rollout._replace(continue_training=not self.stop_requested)

    def _store_transition(self, replay_buffer: ReplayBuffer, *step: Any) -> None:  # type: ignore[override]
        super()._store_transition(replay_buffer, *step)
        now, before = self.num_timesteps, self.num_timesteps - self.n_envs
        start = max(self.learning_starts, self._refill_until)
        period, unit = self.train_freq
        if now <= start:
            return
        if self.gradient_steps < 0:
            self._updates_due += self.n_envs
        elif unit == TrainFrequencyUnit.STEP:
            self._updates_due += self.gradient_steps * schedules.multiples_between(max(before, start), now, period)
        elif step[3][0] and (self._episode_num + 1) % period == 0:
            self._updates_due += self.gradient_steps

    def _on_step(self) -> None:
        self._n_calls += 1
        now, before = self.num_timesteps, self.num_timesteps - self.n_envs
        if self.target_network and schedules.multiples_between(before, now, self.target_update_interval):
            self.finish_updates()
            polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
            polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
            if self._update:
                self._update.target.refresh()
        start = self._num_timesteps_at_start
        if before - start < _MEMORY_CHECK_STEPS <= now - start and isinstance(self.replay_buffer, ColumnReplayBuffer):
            self.replay_buffer.check_memory(self.replay_size + self._total_timesteps - now)
        self.exploration_rate = self._epsilon()
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _make_due_updates(self) -> None:
        if self._updates_due and not self.stop_requested:
            count, self._updates_due = self._updates_due, 0
            self._make_updates(count, self.batch_size)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Make `gradient_steps` updates. After a rollout, make those that its steps have earned, or leave them
        to the next step of the envs (`InterleavedUpdate`).
        """
        if self._after_rollout and self._update:
            self._after_rollout = False
            if self._interleaved_env is None:
                self._make_due_updates()
        elif gradient_steps:
            self._make_updates(gradient_steps, batch_size)
            self.finish_updates()

    def _make_updates(self, count: int, batch_size: int) -> None:
        update = self._update or Update(self._recipe())
        if (priorities := getattr(self.replay_buffer, "priorities", None)) is not None:
            span = self.learning_starts, self.priority_beta_steps
            priorities.beta.fill_(schedules.linear(self.num_timesteps, *span, self.priority_beta, 1.0))
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        self.policy.set_training_mode(update.needs_training_mode)
        loss = update.run(count, batch_size, learning_rate)
        self._n_updates += count
        self.logger.record("train/learning_rate", learning_rate)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if loss is not None:
            self.logger.record("train/loss", loss)
            if not math.isfinite(loss):
                raise self._diverged("loss is")

    def finish_updates(self) -> None:
        """Apply any update that is still under way. Between two rollouts this does not change the run."""
        if self._update:
            self._update.finish()

    def _diverged(self, subject: str) -> Diverged:
        return Diverged(
            f"The {subject} not finite at step {self.num_timesteps:,}. Likely causes: a learning_rate "
            "that is too high, no target network, or rewards or observations that are huge or NaN."
        )

    def check_finite(self) -> None:
        if not all(weight.isfinite().all() for weight in self.q_net.parameters()):
            raise self._diverged("weights are")

    def save(
        self,
        path: str | Path | io.BufferedIOBase,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """As `DQN.save`, but a failed save, or one of weights that are not finite, leaves the old file whole."""
        self.check_finite()
        with _replacing_file(path, ".zip") as file:
            super().save(file, exclude, include)

    def save_replay_buffer(self, path: str | Path | io.BufferedIOBase) -> None:
        with _replacing_file(path, ".pkl") as file:
            super().save_replay_buffer(file)

    @classmethod
    def load(cls, path: Any, env: GymEnv | None = None, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        """As `DQN.load`, but it refuses an env of another game."""
        if "exploration_fraction" in kwargs:
            kwargs["exploration_steps"] = None
        try:
            model = super().load(path, env, *args, **kwargs)
        except ValueError as error:
            if "spaces do not match" not in str(error):
                raise
            raise UserError(
                f"{error}. The model is of another game or image; use the env that it was trained on."
            ) from error
        if model.env is not None and model.game and (game := game_of(model.env)) not in (model.game, None):
            raise UserError(f"{path} is a model of {model.game}, not of {game}. Use the env that it was trained on.")
        return model

    def _excluded_save_params(self) -> list[str]:
        transient = [
            "callbacks",
            "callback_states",
            "stop_requested",
            "stop_signal",
            "_after_rollout",
            "_update",
            "_interleaved_env",
            "_evaluation_rng",
        ]
        return [*super()._excluded_save_params(), *transient]
