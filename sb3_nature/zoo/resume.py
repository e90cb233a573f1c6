"""`sb3-nature resume`: the zoo's run again, in its own folder, from its checkpoint."""

import argparse
from collections import OrderedDict
from functools import partial
from typing import Any

import torch as th
import yaml
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.utils import set_random_seed

from sb3_nature import settings
from sb3_nature.checkpoints import read_checkpoint, restore
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import UserError
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run, command_line
from sb3_nature.system.files import remove_partial_files, write_text
from sb3_nature.system.yaml_text import load_yaml
from sb3_nature.zoo import config, config_files, record
from sb3_nature.zoo.continuing import OF_THE_ENV
from sb3_nature.zoo.hook import ZooDQN
from sb3_nature.zoo.manager import NatureManager
from sb3_nature.zoo.record import Record

_LOCK_WAIT_SECONDS = 1  # for the system to finish with a process that was just killed


def _rebuild(algorithm: type[NatureDQN], **arguments: Any) -> NatureDQN:
    """Make a model as SB3's `load` does, so that a subclass which fixes some settings is not given them twice."""
    own = {name: arguments.pop(name) for name in settings.ALGORITHM if name in arguments}
    model = algorithm(**arguments, _init_setup_model=False)
    vars(model).update(own, **({"exploration_steps": None} if "exploration_fraction" in own else {}))
    model._setup_model()
    return model


class ResumingManager(NatureManager):
    """Takes its settings from the run's record."""

    def __init__(self, run: Run, args: argparse.Namespace, total_steps: int | None) -> None:
        super().__init__(
            args,
            args.algo,
            args.env,
            args.log_folder,
            args.tensorboard_log,
            eval_freq=args.eval_freq,
            n_eval_episodes=args.eval_episodes,
            save_freq=args.save_freq,
            eval_env_kwargs=args.eval_env_kwargs,
            seed=args.seed,
            log_interval=args.log_interval,
            save_replay_buffer=args.save_replay_buffer,
            verbose=args.verbose,
            vec_env_type=args.vec_env,
            device=args.device,
            show_progress=args.progress,
        )
        self._use_folder(run.folder, _LOCK_WAIT_SECONDS)
        self._total_steps = total_steps
        self._edits: Record = {}  # each edited setting's earlier and new value
        self._renewed: set[str] = set()

    def _settings(self) -> Record:
        block = record.read_record(self.run.params_folder)
        if not record.is_whole(block):
            # What that release took by default, or from the zip of `-i`, is in the model.
            held = record.of_model(self.run.model_zip) if self.run.model_zip.exists() else {}
            fixed = {name: value for name, value in held.items() if config.is_fixed(name)}
            held.pop("n_envs", None)
            block = config.layered(held or {"exploration_steps": 1_000_000}, block) | fixed
            if held:
                block["policy_kwargs"] = held.get("policy_kwargs")
        elif self.run.model_zip.exists() and (earlier := record.in_zip(self.run.model_zip)):
            block = self._with_edits(earlier, config.clean(block))
        if self._total_steps not in (None, self.run.status().get("planned_steps")):
            block["n_timesteps"] = self._total_steps
        return block

    def _with_edits(self, earlier: Record, block: Record) -> Record:
        """Take up what has been edited in `config.yml` since the model was saved, or refuse it."""
        earlier = config.clean(earlier)
        effects = record.effects_of_own_arguments(earlier, block)
        block |= {name: value for name, value in effects.items() if name in config.SETTINGS}
        edited = record.differences(earlier, block)
        for name in edited:
            if name in (*OF_THE_ENV, "n_envs") or config.is_fixed(name):
                raise UserError(
                    f"`{name}` in {self.run.params_folder / 'config.yml'} cannot change within a run. "
                    f"Set it back to {earlier.get(name)}."
                )
        planned = self.run.status().get("planned_steps")
        if "n_timesteps" in edited and self._total_steps == planned:
            self._total_steps = block["n_timesteps"]
        self._edits = {name: (earlier.get(name), block.get(name)) for name in edited if name != "n_timesteps"}
        self._renewed = {*edited, *effects}
        return block

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        hyperparams, *rest = super()._preprocess_hyperparams(hyperparams)
        return {**hyperparams, "algorithm": partial(_rebuild, hyperparams["algorithm"])}, *rest

    def create_log_folder(self) -> None:
        remove_partial_files(self.run.folder)

    def _store_record(self) -> None:
        """Not before the checkpoint has accepted it: see `take_up`."""

    def take_up(self, model: NatureDQN, checkpoint: dict[str, Any] | None) -> None:
        """Bring the model to the checkpoint, and note what now sets this run apart from one that was never stopped."""
        status = self.run.status()
        if checkpoint:
            restore(model, checkpoint, self._renewed)
            for name, (was, now) in self._edits.items():
                print(f"`{name}` changes from {was} to {now}.")
            if self._edits and model.num_timesteps:
                self.run.set_status(changed_at=[*status.get("changed_at", ()), [model.num_timesteps, [*self._edits]]])
            scaled = isinstance(self.record["learning_rate"], str) or model.exploration_steps is None
            longer = self._planned_steps(model) != status.get("planned_steps")
            if model.num_timesteps and (checkpoint["replay"] is None or (scaled and longer)):
                self.run.set_status(extended_at=sorted({*status.get("extended_at", ()), model.num_timesteps}))
        write_text(self.run.params_folder / "config.yml", yaml.dump(OrderedDict(self.record)))

    def _earlier_total(self, model: NatureDQN) -> int:
        return self.run.status().get("planned_steps", 0)

    def _planned_steps(self, model: NatureDQN) -> int:
        return max(self._total_steps or self.n_timesteps, model.num_timesteps)


def resume(run: Run, total_steps: int | None = None, device: str | None = None, threads: int | None = None) -> None:
    """Go on to the planned length, or to `total_steps`."""
    if ALGOS["dqn"] is not ZooDQN:
        raise UserError("Resuming needs the plugin. Unset SB3_NATURE.")
    status, has_checkpoint = run.status(), (run.folder / names.CHECKPOINT).exists()
    if not has_checkpoint and run.model_zip.exists():
        go_on = command_line(
            "python", "-m", "rl_zoo3.train", "--algo", run.args["algo"], "--env", run.env_id, "-i", run.model_zip
        )
        raise UserError(f"There is no checkpoint at {run.folder / names.CHECKPOINT}. Go on from the model: {go_on}")
    if not has_checkpoint and (run.args["trained_agent"] or not status):
        raise UserError(f"{run.folder} ended before its first checkpoint. Start the run again.")
    args_file = run.params_folder / "args.yml"
    args = argparse.Namespace(**load_yaml(args_file.read_bytes(), str(args_file), yaml.UnsafeLoader))
    args.device = device or args.device
    config_files.import_packages(args.gym_packages)
    manager = ResumingManager(run, args, total_steps or status.get("planned_steps"))
    try:
        # Checked in full before an env is made: making one empties the run's monitor file.
        checkpoint = read_checkpoint(run.folder) if has_checkpoint else None
        step = checkpoint["progress"]["num_timesteps"] if checkpoint else 0
        if total_steps not in (None, status.get("planned_steps")) and total_steps < step:
            raise UserError(
                f"`-n {total_steps}` is the run's total, and it is already at step {step:,}. Give a larger one."
            )
        if status.get("state") == "finished" and (total_steps or 0) <= step:
            return print(f"{run.folder} finished at step {step:,}. Give -n with a larger total to train it further.")
        if (threads := threads or args.num_threads) > 0:
            th.set_num_threads(threads)
        set_random_seed(args.seed)
        model, _ = manager.setup_experiment()
        manager.take_up(model, checkpoint)
        del checkpoint  # or its copy of the replay's columns would stay in memory
        print(f"Resuming {run.folder} from step {step:,}.")
        manager.learn(model)
        manager.save_trained_model(model)
    finally:
        manager._held.close()
