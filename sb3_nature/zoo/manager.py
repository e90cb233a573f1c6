"""The zoo's `ExperimentManager`, for runs of `NatureDQN`."""

import errno
import inspect
import itertools
import shutil
import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import get_latest_run_id, get_saved_hyperparams
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_nature import callbacks
from sb3_nature.checkpoints import archive
from sb3_nature.checkpoints.training_state import restore_replay
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import CheckpointError, ReplayTooLarge, RunStopped, UserError, one_line_errors
from sb3_nature.policies import NETWORK_OPTIONS
from sb3_nature.protocol import EVALUATION_EPSILON, FRAME_CAP
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run, command_line
from sb3_nature.runs.model_zips import plain_attributes
from sb3_nature.system.files import naming_failures, replacing
from sb3_nature.system.machine import allowed_threads
from sb3_nature.vec_envs import ParallelVecEnv, SerialVecEnv
from sb3_nature.vec_envs.access import play_real_games
from sb3_nature.vec_envs.parallel import ENVS_WORTH_SPREADING
from sb3_nature.zoo import config, config_files

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def saved_config(params_folder: Path) -> dict[str, Any]:
    """Return the settings that a run was trained with."""
    saved, _ = get_saved_hyperparams(str(params_folder))
    return {key: value for key, value in saved.items() if key != "normalize_kwargs" and (key != "normalize" or value)}


class NatureManager(ExperimentManager):
    run: Run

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

    def _settings(self) -> dict[str, Any]:
        """Return the block to train from, and say where it is."""
        env_id, given = self.env_name.gym_id, self._given_config
        earlier = Path(self.trained_agent).parent / self.env_name
        if self.continue_training and given is None and (earlier / "config.yml").is_file():
            self.config, block = str(earlier / "config.yml"), saved_config(earlier)
        else:
            self.config = (
                config.our_config(given, env_id, self.custom_hyperparams or {}, self.trained_agent) or self.config
            )
            block = config_files.block_for(self.config, env_id, self._is_atari)
        print(f"sb3_nature: training NatureDQN from {self.config} (set SB3_NATURE=off for the zoo's own DQN)")
        return block

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        block = dict(self._settings())
        if self.storage and self.study_name and self.trial_id is not None:
            block.update(self.load_trial(self.storage, self.study_name, self.trial_id))
        block.update(self.custom_hyperparams or {})
        if self.n_timesteps > 0:
            block["n_timesteps"] = self.n_timesteps
        if self.env_kwargs:
            block["env_kwargs"] = self.env_kwargs
        block = config.clean(block)
        if "env_kwargs" in block:
            # The zoo gives a config's `env_kwargs` to neither evaluation nor `record_video`, which reads args.yml.
            self.args.env_kwargs = block["env_kwargs"]
            self.eval_env_kwargs = self._eval_env_kwargs_args or block["env_kwargs"]
        if self.verbose > 0:
            print("Settings: " + ", ".join(f"{key}={value}" for key, value in block.items()))
        return block, OrderedDict(sorted(block.items()))

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        self._run_options = {key: hyperparams.pop(key) for key in config.RUN_RULES if key in hyperparams}
        if "replay_buffer_class" in hyperparams:
            hyperparams["replay_buffer_class"] = config.buffer_class(hyperparams["replay_buffer_class"])
        with self._with(verbose=0):
            hyperparams, *rest = super()._preprocess_hyperparams(hyperparams)
        quicker: dict[Any, Any] = {
            SubprocVecEnv: ParallelVecEnv,
            DummyVecEnv: ParallelVecEnv if self._spreads_envs() else SerialVecEnv,
        }
        self.vec_env_class = quicker.get(self.vec_env_class, self.vec_env_class)
        return {**hyperparams, "algorithm": NatureDQN}, *rest

    def _spreads_envs(self) -> bool:
        """Return whether emulating in several processes would repay the messages to them."""
        if get_device(self.device).type == "cuda":  # the cores have nothing else to do
            return self._is_atari and self.n_envs > 1
        return self._is_atari and self.n_envs >= ENVS_WORTH_SPREADING and allowed_threads() > 1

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
            shutil.rmtree(self.save_path, ignore_errors=True)

    def setup_experiment(self) -> Any:
        try:
            with one_line_errors():
                result = super().setup_experiment()
        except BaseException:
            self._remove_folder()
            raise
        if result is None:  # `-optimize` trains in no run folder
            self._remove_folder()
        return result

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False, **env_kwargs: Any) -> VecEnv:
        if not eval_env:
            return super().create_envs(n_envs, eval_env, no_log)
        cap = {"max_num_frames_per_episode": FRAME_CAP} if self._is_atari else {}
        kwargs = {**cap, **self.eval_env_kwargs, **env_kwargs}
        with self._with(verbose=0, vec_env_class=SerialVecEnv, eval_env_kwargs=kwargs):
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
        if options.get("target_score") is not None:
            arguments = {
                "target_score": "target_score",
                "target_check_freq": "check_freq",
                "target_statistic": "statistic",
                "target_games": "n_games",
            }
            given = {name: options[key] for key, name in arguments.items() if key in options}
            ours.append(callbacks.TargetScoreCallback(make_env, **given, epsilon=epsilon, verbose=self.verbose))
        if options.get("show_above") is not None:
            ours.append(
                callbacks.ShowGameCallback(partial(make_env, render_mode="human"), options["show_above"], epsilon)
            )
        self.callbacks += [
            *ours,
            callbacks.RunCheckpointCallback(folder, save_freq=save_freq, save_model=self._save_model),
        ]

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> NatureDQN:
        saved = plain_attributes(self.trained_agent)
        for key in (*NETWORK_OPTIONS, "optimizer"):
            if key in hyperparams and (hyperparams[key] or None) != (saved.get(key) or None):
                raise UserError(
                    f"`{key}: {hyperparams[key]}` is not valid with -i: the model was made with {saved.get(key)}."
                )
        model: Any = super()._load_pretrained_agent(hyperparams, env)
        vars(model).pop("evaluation_score", None)
        checkpoint = Path(self.trained_agent).parent / names.CHECKPOINT
        if model.replay_size == 0:
            try:
                problem = (
                    ""
                    if restore_replay(model, archive.read(checkpoint)["replay"])
                    else f"{checkpoint} has none that fits."
                )
            except CheckpointError as error:
                problem = str(error)
            if problem:
                print(
                    f"The replay is not there, so {model.learning_starts:,} steps refill it "
                    f"before learning goes on. {problem}"
                )
        print(f"Going on from step {model.num_timesteps:,}, with {model.replay_size:,} steps in the replay.")
        return model

    def _save_model(self, model: NatureDQN) -> None:
        """Save what `enjoy` loads."""
        model.save(self.run.model_zip)
        if (normalizer := model.get_vec_normalize_env()) is not None:
            with replacing(self.run.params_folder / "vecnormalize.pkl") as scratch:
                normalizer.save(str(scratch))

    def _enjoy_command(self) -> str:
        folder = self.run.folder
        stem, _, number = folder.name.rpartition("_")
        if stem != self.env_name or not number.isdigit() or folder.parent.name != self.algo:
            return command_line("sb3-nature", "video", folder)  # `enjoy` finds only folders named in the zoo's way
        words = ["--algo", self.algo, "--env", self.env_name.gym_id, "-f", folder.parent.parent, "--exp-id", number]
        packages = getattr(self.args, "gym_packages", None)
        return command_line(
            "python", "-m", "rl_zoo3.enjoy", *words, *(["--gym-packages", *packages] if packages else [])
        )

    def _record_early_end(self, model: NatureDQN, error: BaseException) -> None:
        """Note in `run.json` why training ended, and tell the user how to go on."""
        resume, step = command_line("sb3-nature", "resume", self.run.folder), model.num_timesteps
        saved = (self.run.folder / names.CHECKPOINT).exists()
        if isinstance(error, RunStopped):
            self.run.set_status(state="stopped", steps=step)
            print(f"Stopped at step {step:,}. To watch it:\n  {self._enjoy_command()}\nTo go on:\n  {resume}")
        elif self._own_folder and (isinstance(error, ReplayTooLarge) or not saved):
            self._remove_folder()
        else:
            with suppress(OSError):  # the disk may be what failed
                self.run.set_status(state="failed", steps=step, error=str(error) or type(error).__name__)
            print(f"The last checkpoint is kept. To go on from it:\n  {resume}", file=sys.stderr)

    @contextmanager
    def _ending_cleanly(self, model: NatureDQN) -> Iterator[None]:
        with one_line_errors():
            try:
                yield
            except BaseException as error:
                with self._held:
                    self._record_early_end(model, error)
                if isinstance(error, OSError) and error.errno in _NO_ROOM and error.__cause__ is None:
                    # Our own writes name their file. SB3's do not.
                    logs = f"the monitor or TensorBoard log of {self.run.folder}"
                    raise OSError(error.errno, f"Could not write {logs}: {error.strerror}") from error
                raise

    def _planned_steps(self, model: NatureDQN) -> int:
        return model.num_timesteps + self.n_timesteps

    def learn(self, model: Any) -> None:
        """Unlike the zoo's, this keeps the step count of a loaded model, and does not swallow Ctrl-C."""
        planned = self._planned_steps(model)
        if self.verbose > 0:
            print(f"Learning to step {planned:,} {model.plan}.")
        interval = 4 if self.log_interval == -1 else self.log_interval if self.log_interval > 0 else None
        if self.verbose < 2 and self.log_interval <= 0:
            model.verbose = 0  # the progress line stands in for SB3's table
        with self._ending_cleanly(model):
            try:
                self.run.set_status(state="running", planned_steps=planned, steps=model.num_timesteps, error=None)
                model.learn(planned - model.num_timesteps, self.callbacks, interval, reset_num_timesteps=False)
            finally:
                model.env.close()

    def save_trained_model(self, model: Any) -> None:
        with self._ending_cleanly(model):
            self._save_model(model)
            if self.save_replay_buffer:
                model.save_replay_buffer(self.run.folder / "replay_buffer.pkl")
            self.run.set_status(state="finished", steps=model.num_timesteps)
        self._held.close()
        print(f"Saved {self.run.model_zip}. To watch it:\n  {self._enjoy_command()}")
