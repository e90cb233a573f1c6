"""`sb3-nature resume`: the zoo's run again, in its own folder, from its checkpoint."""

import argparse
import importlib
from typing import Any

import torch as th
import yaml
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.utils import set_random_seed

from sb3_nature.checkpoints import read_checkpoint, restore
from sb3_nature.dqn import NatureDQN
from sb3_nature.errors import UserError
from sb3_nature.runs import names
from sb3_nature.runs.folder import Run, command_line
from sb3_nature.system.files import remove_partial_files
from sb3_nature.zoo.hook import ZooDQN
from sb3_nature.zoo.manager import NatureManager, saved_config

_LOCK_WAIT_SECONDS = 1  # for the system to finish with a process that was just killed


class ResumingManager(NatureManager):
    """Takes its settings from the run folder, and writes none."""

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

    def _settings(self) -> dict[str, Any]:
        return saved_config(self.run.params_folder)

    def create_log_folder(self) -> None:
        remove_partial_files(self.run.folder)

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        pass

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
    args = argparse.Namespace(**yaml.load((run.params_folder / "args.yml").read_bytes(), yaml.UnsafeLoader))
    args.device = device or args.device
    for package in args.gym_packages:
        importlib.import_module(package)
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
        if checkpoint:
            restore(model, checkpoint)
            del checkpoint  # or its copy of the replay's columns would stay in memory
        print(f"Resuming {run.folder} from step {step:,}.")
        manager.learn(model)
        manager.save_trained_model(model)
    finally:
        manager._held.close()
