"""The zoo's `ExperimentManager`, for runs of `NatureDQN`."""

import copy
import gc
import inspect
import itertools
import shutil
import sys
import traceback
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import get_latest_run_id
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_nature import callbacks, settings
from sb3_nature.callbacks.checkpoint import save_for_playing
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import ReplayTooLarge, UserError, one_line_errors
from sb3_nature.protocol import EVALUATION_EPSILON, FRAME_CAP
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run
from sb3_nature.system.console import outliving_readers
from sb3_nature.system.files import naming_failures
from sb3_nature.system.machine import allowed_threads
from sb3_nature.vec_envs import ParallelVecEnv, SerialVecEnv
from sb3_nature.vec_envs.access import play_real_games
from sb3_nature.vec_envs.parallel import EMULATORS_PER_WORKER, ENVS_WORTH_SPREADING
from sb3_nature.zoo import config, config_files, ending, record
from sb3_nature.zoo.continuing import Continuation
from sb3_nature.zoo.record import Record


class NatureManager(ExperimentManager):
    run: Run
    record: Record

    @staticmethod
    def claims(arguments: dict[str, Any]) -> bool:
        """Return whether the DQN run that `ExperimentManager` was given these arguments for is ours."""
        get = arguments.get
        with one_line_errors():
            return bool(
                config.our_config(get("config"), get("env_id", ""), get("hyperparams") or {}, get("trained_agent", ""))
            )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._held = ExitStack()
        self._own_folder = False
        self._training_envs: list[VecEnv] = []
        self._given_config = inspect.signature(super().__init__).bind(*args, **kwargs).arguments.get("config")

    @contextmanager
    def _with(self, **attributes: Any) -> Iterator[None]:
        """Change attributes for one call of the zoo's code, which takes no arguments for them."""
        before = {name: getattr(self, name) for name in attributes}
        vars(self).update(attributes)
        try:
            yield
        finally:
            vars(self).update(before)

    def _file_block(self) -> Record:
        """Return the block of `-conf`, or of our file for this env."""
        env_id = self.env_name.gym_id
        found = config.our_config(self._given_config, env_id, self.custom_hyperparams or {}, self.trained_agent)
        self.config = found or self.config
        return config_files.block_for(self.config, env_id, self._changes().get("env_kwargs"))

    def _changes(self) -> Record:
        """Return the settings that the command's options give."""
        changes = {}
        if self.storage and self.study_name and self.trial_id is not None:
            changes = self.load_trial(self.storage, self.study_name, self.trial_id)
        changes = config.layered(changes, self.custom_hyperparams or {})
        changes |= {"n_timesteps": self.n_timesteps} if self.n_timesteps > 0 else {}
        return changes | ({"env_kwargs": self.env_kwargs} if self.env_kwargs else {})

    def _continued_settings(self, model_zip: Path) -> Record:
        self._continuation = continuation = Continuation(model_zip)
        changes, base = self._changes(), continuation.of_run
        if self._given_config is not None:
            base = {name: each for name, each in (base or {}).items() if name not in config.SETTINGS}  # a subclass's
            changes = config.layered(self._file_block(), changes)
        elif base is None:
            base = {name: value for name, value in self._file_block().items() if name not in settings.ALGORITHM}
            print(f"{model_zip} does not say how its env was made, so that is taken from {self.config}.")
        if self._given_config is None:
            self.config = f"the settings of {model_zip}"
        block = continuation.settings(base, changes, self.env_name.gym_id)
        if block.get("normalize") and not (model_zip.parent / self.env_name / "vecnormalize.pkl").exists():
            print(f"There is no {self.env_name}/vecnormalize.pkl beside {model_zip}, so `normalize` starts afresh.")
        return block

    def _settings(self) -> Record:
        """Return the block to train from, and say where it is."""
        if self.continue_training:
            block = self._continued_settings(Path(self.trained_agent))
        elif (block := config.layered(self._file_block(), self._changes())).get("fine_tune"):
            raise UserError("`fine_tune` needs a model to go on from. Give it with -i.")
        print(f"sb3_nature: training NatureDQN from {self.config} (set SB3_NATURE=off for the zoo's own DQN)")
        return block

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        block = config.clean(self._settings())
        if "env_kwargs" in block:
            # The zoo gives a config's `env_kwargs` to neither evaluation nor `record_video`, which reads args.yml.
            self.args.env_kwargs = block["env_kwargs"]
            self.eval_env_kwargs = self._eval_env_kwargs_args or block["env_kwargs"]
        return block, copy.deepcopy(block)

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        own = {name: hyperparams.pop(name, settings.RUN[name].default) for name in (*settings.CALLBACKS, "fine_tune")}
        self._run_options, algorithm = own, settings.import_class("algorithm", hyperparams.pop("algorithm", NatureDQN))
        spread = self._spreads_envs(hyperparams)
        with self._with(verbose=0):
            hyperparams, *rest = super()._preprocess_hyperparams(hyperparams)
        quicker: dict[Any, Any] = {
            SubprocVecEnv: ParallelVecEnv,
            DummyVecEnv: ParallelVecEnv if spread else SerialVecEnv,
        }
        self.vec_env_class = quicker.get(self.vec_env_class, self.vec_env_class)
        if self.vec_env_class is ParallelVecEnv and self._is_atari and get_device(self.device).type != "cuda":
            self.vec_env_kwargs = {"n_workers": -(-self.n_envs // EMULATORS_PER_WORKER)}
        return {**hyperparams, "algorithm": algorithm}, *rest

    def _spreads_envs(self, block: Record) -> bool:
        """Return whether stepping the envs in several processes would repay the messages to them."""
        draws_screens, n_envs = (
            self._is_atari or "GrayResizeCrop" in str(block.get("env_wrapper")),
            block.get("n_envs", 1),
        )
        if get_device(self.device).type == "cuda":  # the cores have nothing else to do
            return draws_screens and n_envs > 1
        return draws_screens and n_envs >= ENVS_WORTH_SPREADING and allowed_threads() > 1

    def _use_folder(self, folder: Path, wait_seconds: float = 0) -> None:
        self.run = Run(folder, self.env_name)
        self.save_path, self.params_path = str(folder), str(self.run.params_folder)
        self._held.enter_context(self.run.held(wait_seconds))

    def create_log_folder(self) -> None:
        """Take the first free number. Making the folder is the test, so runs started at once cannot share one."""
        first = get_latest_run_id(self.log_path, self.env_name) + 1
        numbered = (Path(self.log_path, f"{self.env_name}_{number}") for number in itertools.count(first))
        with naming_failures(Path(self.log_path)):
            Path(self.log_path).mkdir(parents=True, exist_ok=True)
            for folder in itertools.chain([Path(self.save_path)], numbered):
                with suppress(FileExistsError):
                    folder.mkdir()
                    break
        self._own_folder = True
        self._use_folder(folder)
        self.run.params_folder.mkdir()

    def _remove_folder(self) -> None:
        """Leave nothing that `enjoy` would take for the newest run."""
        self._held.close()
        if self._own_folder:
            # Windows deletes no open file. Those of an env that was only half made close when nothing holds it.
            for env in self._training_envs:
                env.close()
            if error := sys.exception():
                for each in filter(None, (error, error.__cause__)):
                    traceback.clear_frames(each.__traceback__)
            gc.collect()
            shutil.rmtree(self.save_path, ignore_errors=True)

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        """Not yet: the record is of the model, which the zoo does not pass."""

    def _make_model(self) -> Any:
        try:
            result = super().setup_experiment()
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise UserError(f"{error}. Correct or remove that argument in the config.") from error
        if result is None:
            return None
        model: Any = result[0]
        self.record = record.whole(result[1], model)
        model.algorithm, model.run_settings = self.record["algorithm"], yaml.dump(self.record)
        self._store_record()
        return model, self.record

    def _store_record(self) -> None:
        with patch.object(sys, "orig_argv", []):  # the zoo would write it in the system's encoding, which may fail
            super()._save_config(OrderedDict(self.record))
        command = " ".join(sys.orig_argv).encode(errors="surrogateescape")
        (self.run.params_folder / "command.txt").write_bytes(command)

    def setup_experiment(self) -> Any:
        try:
            with one_line_errors():
                result = self._make_model()
        except BaseException:
            self._remove_folder()
            raise
        if result is None:  # `-optimize` trains in no run folder
            self._remove_folder()
        return result

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False, **env_kwargs: Any) -> VecEnv:
        if not eval_env:
            env = super().create_envs(n_envs, eval_env, no_log)
            self._training_envs += [] if self.optimize_hyperparameters else [env]
            return env
        cap = {"max_num_frames_per_episode": FRAME_CAP} if self._is_atari else {}
        kwargs = {**cap, **self.eval_env_kwargs, **env_kwargs}
        with self._with(verbose=0, vec_env_class=SerialVecEnv, vec_env_kwargs={}, eval_env_kwargs=kwargs):
            return play_real_games(super().create_envs(n_envs, eval_env, no_log))

    def create_callbacks(self) -> None:
        if self.optimize_hyperparameters:
            return
        save_freq = self.save_freq if self.save_freq > 0 else None
        with self._with(eval_freq=-1):
            super().create_callbacks()  # the progress bar, and the model zips of `--save-freq`
        folder, options = self.run.folder, self._run_options
        make_env = partial(self.create_envs, 1, eval_env=True)
        epsilon = 0.0 if self.deterministic_eval else EVALUATION_EPSILON
        ours: list[BaseCallback] = [callbacks.HeldOutQCallback(folder, 10_000 if self._is_atari else 1000)]
        if not any(isinstance(each, callbacks.RollingStatsCallback) for each in self.callbacks):
            ours.insert(0, callbacks.RollingStatsCallback(folder, verbose=self.verbose))
        if self.eval_freq > 0:
            ours.append(
                callbacks.GameEvalCallback(
                    make_env, folder, self.eval_freq, self.n_eval_episodes, epsilon, self.verbose
                )
            )
        if options["target_score"] is not None:
            test = [options[f"target_{name}"] for name in ("score", "check_freq", "statistic", "games")]
            ours.append(callbacks.TargetScoreCallback(make_env, *test, epsilon=epsilon, verbose=self.verbose))  # type: ignore[misc]
        if options.get("show_above") is not None:
            ours.append(
                callbacks.ShowGameCallback(partial(make_env, render_mode="human"), options["show_above"], epsilon)
            )
        self.callbacks += [
            *ours,
            callbacks.RunCheckpointCallback(folder, save_freq=save_freq, save_model=self._save_model),
        ]

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> NatureDQN:
        arguments: Record = {"seed": self.seed, "tensorboard_log": self.tensorboard_log, "verbose": self.verbose}
        arguments |= {"device": self.device, "fine_tune": bool(self._run_options["fine_tune"])}
        model = self._continuation.load(env, **arguments, **hyperparams)
        if normalizer := model.get_vec_normalize_env():  # the zoo has loaded it with the earlier run's
            normalizer.gamma = self.normalize_kwargs.get("gamma", normalizer.gamma)
        return model

    def _save_model(self, model: NatureDQN) -> None:
        save_for_playing(model, self.run.model_zip, self.run.params_folder)

    def _watch_command(self) -> str:
        return ending.watch_command(self.run, self.env_name.gym_id, getattr(self.args, "gym_packages", None))

    @contextmanager
    def _ending_cleanly(self, model: NatureDQN) -> Iterator[None]:
        with outliving_readers(), one_line_errors():
            try:
                yield
            except BaseException as error:
                # Only a folder with no training in it is ever removed.
                steps, updates = model.num_timesteps - self._start[0], model._n_updates - self._start[1]
                with self._held:
                    if self._own_folder and (not steps or (isinstance(error, ReplayTooLarge) and not updates)):
                        self._remove_folder()
                    else:
                        ending.record_early_end(self.run, model.num_timesteps, error, self._watch_command())
                if (named := ending.with_file_named(self.run, error)) is not error:
                    raise named from error
                raise

    def _planned_steps(self, model: NatureDQN) -> int:
        return model.num_timesteps + self.n_timesteps

    def _announce(self, model: NatureDQN, planned: int) -> None:
        in_force = self.record | {k: v for k, v in settings.plain_values(vars(model)).items() if k in self.record}
        if self.verbose > 0:
            print("Settings: " + ", ".join(f"{key}={value}" for key, value in in_force.items()))
            print(f"Learning {settings.in_words(in_force)}, to step {planned:,}, {model.plan}.")
        if model.num_timesteps and planned != self._earlier_total(model):
            left = 1 - model.num_timesteps / planned
            if isinstance(self.record["learning_rate"], str):
                print(
                    f"The learning rate goes on at {model.lr_schedule(left):.3g}, and falls to 0 at step {planned:,}."
                )
            if model.exploration_steps is None and model.exploration_fraction > 1 - left:
                epsilon, end = model.exploration_schedule(left), round(model.exploration_fraction * planned)
                print(f"Epsilon goes on at {epsilon:.3g}, and falls until step {end:,}.")

    def _earlier_total(self, model: NatureDQN) -> int:
        return model._total_timesteps

    def learn(self, model: Any) -> None:
        """Unlike the zoo's, this keeps the step count of a loaded model, and does not swallow Ctrl-C."""
        planned, self._start = self._planned_steps(model), (model.num_timesteps, model._n_updates)
        interval = 4 if self.log_interval == -1 else self.log_interval if self.log_interval > 0 else None
        with self._ending_cleanly(model), closing(model.env):
            self._announce(model, planned)
            if self.verbose < 2 and self.log_interval <= 0:
                model.verbose = 0  # the progress line stands in for SB3's table
            self.run.set_status(state="running", planned_steps=planned, steps=model.num_timesteps, error=None)
            model.learn(planned - model.num_timesteps, self.callbacks, interval, reset_num_timesteps=False)

    def save_trained_model(self, model: Any) -> None:
        with self._ending_cleanly(model):
            self._save_model(model)
            if self.save_replay_buffer:
                model.save_replay_buffer(self.run.folder / names.REPLAY_PICKLE)
            self.run.set_status(state="finished", steps=model.num_timesteps, updates=model._n_updates)
            self._held.close()
            if model._n_updates == (self._start[1] if self.continue_training else 0):
                print(
                    f"This run learned nothing: it ended before its first update. The first {model.learning_starts:,} "
                    "steps (`learning_starts`) only fill the replay. Give a larger -n."
                )
            print(f"Saved {self.run.model_zip}. To watch it:\n  {self._watch_command()}")
