# DQN on CartPole. Periods are in agent steps.
CartPole-v1:
  policy: sb3_nature.policies.MlpPolicy
  policy_kwargs: {net_arch: [128, 128]}
  n_timesteps: 100_000  # at most: training ends at the target score
  buffer_size: 100_000
  learning_starts: 1000
  batch_size: 64
  train_freq: 32  # steps between bursts of updates
  gradient_steps: 8
  gamma: 0.99
  n_steps: 5  # longer returns carry the news of a fall back sooner
  target_update_interval: 128
  exploration_final_eps: 0.04
  exploration_steps: 4000  # from the end of the warm-up
  loss: mse
  learning_rate: 1.0e-3
  # DQN on CartPole often collapses late, so the run ends at the first network that passes, or keeps the best one.
  target_score: 490  # mean of 100 greedy games
  target_check_freq: 500
