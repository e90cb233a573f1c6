!!python/object/apply:collections.OrderedDict
- - - batch_size
    - 4
  - - buffer_size
    - 1000
  - - env_kwargs
    - max_num_frames_per_episode: 200
  - - env_wrapper
    - - sb3_nature.wrappers.NatureAtari:
          crop: null
          screen_size: 36
  - - exploration_final_eps
    - 0.1
  - - exploration_initial_eps
    - 1.0
  - - exploration_steps
    - 1000000
  - - frame_stack
    - 4
  - - gamma
    - 0.99
  - - gradient_steps
    - 1
  - - learning_rate
    - 0.00025
  - - learning_starts
    - 100
  - - loss
    - huber
  - - max_grad_norm
    - .inf
  - - n_timesteps
    - 120
  - - optimizer
    - nature_rmsprop
  - - optimizer_kwargs
    - alpha: 0.95
      eps: 9.765625e-06
  - - policy
    - sb3_nature.policies.NaturePolicy
  - - policy_kwargs
    - features_extractor_kwargs:
        features_dim: 64
  - - target_update_interval
    - 10000
  - - train_freq
    - 4
