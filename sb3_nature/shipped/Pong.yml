env: PongNoFrameskip-v4
command: python -m rl_zoo3.train --algo dqn --env PongNoFrameskip-v4 -conf fast --seed 0 --num-threads 1 --eval-freq -1
steps: 1000000
updates: 124375
score: 17.0
settings:
  advantage_learning: 0.0
  algorithm: sb3_nature.NatureDQN
  batch_size: 32
  buffer_size: 1000000
  double_q: false
  dueling: true
  env_wrapper:
  - sb3_nature.wrappers.NatureAtari:
      crop: [17, 101]
      screen_size: 64
  exploration_final_eps: 0.01
  exploration_initial_eps: 1.0
  exploration_steps: 10000
  frame_differences: true
  frame_stack: 4
  gamma: 0.97
  gradient_steps: 1
  layer_norm: true
  learning_rate: 0.00025
  learning_starts: 5000
  loss: mse
  max_grad_norm: .inf
  n_envs: 8
  n_steps: 5
  n_timesteps: 1000000
  normalize: false
  optimize_memory_usage: false
  optimizer: null
  optimizer_kwargs: {eps: 1.0e-06}
  policy: sb3_nature.policies.Nips2013Policy
  precision: auto
  prioritized_replay: true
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
scores: [19.0, 20.0, 14.0, 19.0, 20.0, 18.0, 20.0, 13.0, 13.0, 16.0, 20.0, 9.0, 19.0, 15.0, 16.0, 15.0, 18.0, 19.0, 19.0,
  20.0, 21.0, 21.0, 19.0, 20.0, 8.0, 20.0, 8.0, 18.0, 18.0, 14.0]
