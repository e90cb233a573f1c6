"""A quicker vector env that runs in this process."""

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn


class SerialVecEnv(DummyVecEnv):
    """`DummyVecEnv` without its deep copies, which cost as much as a CartPole step five times over."""

    def step_wait(self) -> VecEnvStepReturn:
        if self.keys != [None]:
            return super().step_wait()
        observations, infos = np.empty_like(self.buf_obs[None]), []  # type: ignore[index]
        rewards, dones = np.empty_like(self.buf_rews), np.empty_like(self.buf_dones)
        for index, env in enumerate(self.envs):
            observations[index], rewards[index], terminated, truncated, info = env.step(self.actions[index])
            infos.append({**info, "TimeLimit.truncated": truncated and not terminated})
            dones[index] = terminated or truncated
            if dones[index]:
                infos[index]["terminal_observation"] = observations[index].copy()
                observations[index], self.reset_infos[index] = env.reset()
        return observations, rewards, dones, infos
