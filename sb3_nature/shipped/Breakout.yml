env: BreakoutNoFrameskip-v4
command: python -m rl_zoo3.train --algo dqn --env BreakoutNoFrameskip-v4 -conf fast --seed 0 --num-threads 1 --eval-freq -1
steps: 600000
updates: 74375
score: 94.0
settings:
  advantage_learning: 0.8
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
  gamma: 0.98
  gradient_steps: 1
  layer_norm: false
  learning_rate: lin_0.0006
  learning_starts: 5000
  loss: mse
  max_grad_norm: .inf
  n_envs: 8
  n_steps: 3
  n_timesteps: 600000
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
scores: [58.0, 82.0, 236.0, 49.0, 130.0, 53.0, 84.0, 105.0, 35.0, 55.0, 272.0, 98.0, 85.0, 83.0, 75.0, 30.0, 54.0, 55.0, 163.0,
  65.0, 46.0, 179.0, 65.0, 31.0, 73.0, 77.0, 64.0, 100.0, 95.0, 222.0]
