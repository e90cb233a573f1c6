# A good score in minutes, from pixels alone and with the same emulator rules. It is not the paper's algorithm.
# Periods are in agent steps. docs/results.md has what it reaches. Each choice rests on one tuning seed.
atari: &fast
  env_wrapper:
    - sb3_nature.wrappers.NatureAtari:
        crop: null  # the whole screen at 84x84
  frame_stack: 4
  policy: sb3_nature.policies.Nips2013Policy  # a third of the 2015 network's arithmetic
  frame_differences: true  # it matters most: after 180,000 steps Pong stood at -7 with it, and at -20 without
  layer_norm: true
  dueling: true
  n_timesteps: 1_000_000
  n_envs: 8  # one forward pass chooses 8 actions
  buffer_size: 200_000
  learning_starts: 5000
  batch_size: 32
  train_freq: 8  # steps per update
  gamma: 0.97
  n_steps: 3
  advantage_learning: 0.7  # with 3-step returns, it led on Breakout and Seaquest
  target_update_interval: 1000
  exploration_final_eps: 0.01
  exploration_steps: 10_000
  loss: mse
  learning_rate: 2.5e-4
  optimizer_kwargs: {eps: 1.0e-6}
  max_grad_norm: .inf

# Pong's picture is simple and its rewards are rare: a smaller image, longer returns, and priorities.
# These did not help: an update every 4 steps, a falling learning rate, more exploration, a batch of 64, other
# discounts, and targets that allow for random actions.
PongNoFrameskip-v4: &Pong
  <<: *fast
  env_wrapper:
    - sb3_nature.wrappers.NatureAtari:
        crop: [17, 101]
        screen_size: 64
  buffer_size: 1_000_000  # the whole run: a winning agent meets few hard states, and must not forget them
  n_steps: 5
  advantage_learning: 0.0
  prioritized_replay: true
PongNoFrameskip-v0: *Pong
Pong-v4: *Pong
Pong-v0: *Pong
ALE/Pong-v5: *Pong

# Seaquest and Breakout learn sooner with a plain head and a high learning rate that falls to 0 at the run's end.
# Seaquest had 640 after 440,000 steps, against 520 at a constant rate. Priorities and a tighter crop did not help.
SeaquestNoFrameskip-v4: &Seaquest
  <<: *fast
  env_wrapper:
    - sb3_nature.wrappers.NatureAtari:
        crop: [17, 101]
  layer_norm: false
  dueling: false
  n_timesteps: 900_000
  gamma: 0.99
  advantage_learning: 0.9
  learning_rate: lin_0.0006
  optimizer_kwargs: {eps: 1.5e-4}
SeaquestNoFrameskip-v0: *Seaquest
Seaquest-v4: *Seaquest
Seaquest-v0: *Seaquest
ALE/Seaquest-v5: *Seaquest

BreakoutNoFrameskip-v4: &Breakout
  <<: *Seaquest
  n_timesteps: 600_000
  gamma: 0.98
  advantage_learning: 0.8
BreakoutNoFrameskip-v0: *Breakout
Breakout-v4: *Breakout
Breakout-v0: *Breakout
ALE/Breakout-v5: *Breakout

# Any other env with RGB screens.
images:
  <<: *fast
  env_wrapper:
    - sb3_nature.wrappers.GrayResizeCrop:
        size: [84, 84]
        crop: null
  n_timesteps: 100_000
  gamma: 0.99
  n_steps: 12  # no frames are skipped, so a step is short
  advantage_learning: 0.0
  loss: huber  # rewards are not clipped
  max_grad_norm: 10
  learning_rate: lin_0.0005
  optimizer_kwargs: {eps: 1.5e-4}

# Any env whose observations are numbers.
default: &numbers
  policy: sb3_nature.policies.MlpPolicy
  policy_kwargs: {net_arch: [128, 128]}
  dueling: true
  layer_norm: true
  n_timesteps: 400_000
  n_envs: 16
  buffer_size: 100_000
  learning_starts: 2000
  batch_size: 128
  train_freq: 16
  gamma: 0.995
  n_steps: 8
  target_update_interval: 1000
  exploration_final_eps: 0.02
  exploration_steps: 30_000
  loss: mse
  learning_rate: lin_0.002

# The same, for dictionaries and tuples of them.
nested:
  <<: *numbers
  env_wrapper: gymnasium.wrappers.FlattenObservation
