"""Callbacks that people commonly add, for `turns.py`."""

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage

from sb3_nature.wrappers import NatureAtari


class Logging(BaseCallback):
    def _on_step(self):
        self.logger.record_mean("mine/reward", float(self.locals["rewards"].mean()))
        self.logger.record("mine/epsilon", self.model.exploration_rate)
        return True


class Usual(CallbackList):
    """SB3's evaluation, of one short game, and its checkpoints, every 2,500 steps; and a log at every step."""

    def __init__(self):
        short = {"max_num_frames_per_episode": 400}
        env = VecFrameStack(make_vec_env("SeaquestNoFrameskip-v4", wrapper_class=NatureAtari, env_kwargs=short), 4)
        evaluation = EvalCallback(VecTransposeImage(env), n_eval_episodes=1, eval_freq=2500)
        super().__init__([evaluation, CheckpointCallback(2500, "checkpoints"), Logging()])
