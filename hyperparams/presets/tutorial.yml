# The two tutorials' own networks and settings, less their slips, which docs/departures.md lists.
# Periods are in agent steps.

# The Seaquest tutorial. It plays Seaquest-v0, an id with sticky actions.
atari:
  env_wrapper:
    - sb3_nature.wrappers.NatureAtari:
        crop: [17, 101]  # rows kept of the 110x84 grey image
        noop_max: 0
        max_pool: false
        terminal_on_life_loss: false
  frame_stack: 4
  policy: sb3_nature.policies.TutorialPolicy  # the 2013 network, with Kaiming-normal dense weights
  n_timesteps: 10_000_000  # the tutorial sets no end
  buffer_size: 500_000
  learning_starts: 50_000
  batch_size: 32
  train_freq: 1
  gradient_steps: 1
  gamma: 0.99
  target_update_interval: 10_000
  exploration_initial_eps: 0.1
  exploration_final_eps: 0.1
  exploration_steps: 0
  loss: mse
  optimizer: sgd
  optimizer_kwargs: {momentum: 0.9}
  learning_rate: 1.0e-5
  max_grad_norm: .inf

# The classic-control tutorial. Add `-params show_above:400` to see the game once it plays well, as that does.
CartPole-v1: &classic
  policy: sb3_nature.policies.MlpPolicy
  policy_kwargs: {net_arch: [256, 128]}
  n_timesteps: 1_000_000  # the tutorial sets no end
  buffer_size: 10_000
  learning_starts: 10_000  # random play until the pool is full
  batch_size: 100
  train_freq: [1, episode]
  gradient_steps: 1
  gamma: 0.9
  target_network: false
  exploration_initial_eps: 0.1
  exploration_final_eps: 0.0
  exploration_steps: 1_000_000  # 1e-7 a step
  loss: mse
  optimizer: adam
  learning_rate: 1.0e-3
  max_grad_norm: .inf
  target_score: 400  # where the tutorial starts to show the game; here, the mean of 100 greedy games ends training
  target_check_freq: 2000

MountainCar-v0:
  <<: *classic
  env_wrapper:
    - sb3_nature.wrappers.MountainCarShaping:
        flag_bonus: 100  # 0 is the tutorial's reward, under which the best policy avoids the flag
  gamma: 0.99  # the tutorial's 0.9 looks about 10 steps ahead, and the flag is over 100 away
  target_score: -199  # the flag,
  target_statistic: min  # in each of 100 greedy games
  target_check_freq: 10_000
