# DQN on CartPole. Periods are in agent steps.
CartPole-v1:
  policy: sb3_nature.policies.MlpPolicy
  policy_kwargs: {net_arch: [128, 128]}
  dueling: true
  layer_norm: true
  n_timesteps: 200_000  # at most: training ends at the target score
  n_envs: 8  # a step of 8 envs costs little more than a step of one
  buffer_size: 100_000
  learning_starts: 1000
  batch_size: 128
  train_freq: 16  # steps per update
  gradient_steps: 1
  gamma: 0.99
  n_steps: 32  # long returns carry the news of a fall back sooner
  target_update_interval: 256
  exploration_final_eps: 0.01
  exploration_steps: 4000  # from the end of the warm-up
  loss: mse
  learning_rate: 1.0e-3
  # DQN on CartPole often collapses late, so the run ends at the first network that passes, or keeps the best one.
  target_score: 490  # mean of 100 greedy games
  target_check_freq: 1024
