env: SeaquestNoFrameskip-v4
command: python -m rl_zoo3.train --algo dqn --env SeaquestNoFrameskip-v4 -conf fast --seed 0 --num-threads 1 --eval-freq -1
steps: 900000
updates: 111875
score: 1336.0
settings:
  advantage_learning: 0.9
  algorithm: sb3_nature.NatureDQN
  batch_size: 32
  buffer_size: 200000
  double_q: false
  dueling: false
  env_wrapper:
  - sb3_nature.wrappers.NatureAtari:
      crop: [17, 101]
  exploration_final_eps: 0.01
  exploration_initial_eps: 1.0
  exploration_steps: 10000
  frame_differences: true
  frame_stack: 4
  gamma: 0.99
  gradient_steps: 1
  layer_norm: false
  learning_rate: lin_0.0006
  learning_starts: 5000
  loss: mse
  max_grad_norm: .inf
  n_envs: 8
  n_steps: 3
  n_timesteps: 900000
  normalize: false
  optimize_memory_usage: false
  optimizer: null
  optimizer_kwargs: {eps: 0.00015}
  policy: sb3_nature.policies.Nips2013Policy
  precision: auto
  prioritized_replay: false
  priority_alpha: 0.6
  priority_beta: 0.4
  priority_beta_steps: 10000000
  quantiles: null
  stats_window_size: 100
  target_check_freq: 1000
  target_games: 100
  target_network: true
  target_statistic: mean
  target_update_interval: 1000
  tau: 1.0
  train_freq: 8
scores: [1180.0, 1600.0, 1420.0, 1380.0, 1440.0, 1280.0, 1140.0, 1080.0, 1400.0, 1560.0, 1620.0, 1040.0, 1340.0, 1400.0, 1000.0,
  1260.0, 1560.0, 1380.0, 1500.0, 1280.0, 1120.0, 920.0, 1280.0, 1260.0, 1480.0, 1200.0, 1600.0, 1480.0, 1460.0, 1420.0]
