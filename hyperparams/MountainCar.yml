# DQN on MountainCar. Periods are in agent steps.
MountainCar-v0:
  env_wrapper:
    - sb3_nature.wrappers.MountainCarShaping:  # learns from (position + 0.5)^2; logs and enjoy show the real reward
        flag_bonus: 100
  policy: sb3_nature.policies.MlpPolicy
  policy_kwargs: {net_arch: [128, 128]}
  n_timesteps: 150_000  # at most: training ends at the target score
  buffer_size: 50_000
  learning_starts: 1000
  batch_size: 128
  train_freq: 32  # steps between bursts of updates
  gradient_steps: 8
  gamma: 0.98
  n_steps: 5
  target_update_interval: 256
  exploration_final_eps: 0.07
  exploration_steps: 5000  # from the end of the warm-up
  learning_rate: 3.0e-3
  # The run ends at the first network that passes, or keeps the best one.
  target_score: -190  # the flag, with 10 of the 200 steps to spare,
  target_statistic: min  # in each of 100 greedy games
  target_check_freq: 1000
