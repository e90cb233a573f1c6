atari:
  env_wrapper:
    - sb3_nature.wrappers.NatureAtari:
        crop: null
  frame_stack: 4
  policy: sb3_nature.policies.Nips2013Policy
  n_timesteps: 1_000_000
  n_envs: 8
  buffer_size: 200_000
  learning_starts: 5000
  batch_size: 32
  train_freq: 8
  gamma: 0.99
  n_steps: 5
  target_update_interval: 2000
  exploration_final_eps: 0.01
  exploration_steps: 30_000
  loss: mse
  layer_norm: true
  dueling: true
  frame_differences: true
  learning_rate: 2.5e-4
  optimizer_kwargs: {eps: 1.0e-6}
  max_grad_norm: .inf
