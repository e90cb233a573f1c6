# Mnih et al. 2015, Human-level control through deep reinforcement learning. docs/departures.md lists what differs.
# Periods are in agent steps; one step is 4 emulator frames. (The paper writes "frames" for steps.)
atari:
  env_wrapper:
    - sb3_nature.wrappers.NatureAtari:
        crop: null  # the whole screen at 84x84
        frame_skip: 4
        max_pool: true  # of the last two frames, in RGB
        noop_max: 30  # frames
        fire_on_reset: false
        terminal_on_life_loss: true  # in training only
        clip_reward: true
  frame_stack: 4
  policy: sb3_nature.policies.NaturePolicy
  n_timesteps: 50_000_000
  buffer_size: 1_000_000
  learning_starts: 50_000
  batch_size: 32
  train_freq: 4
  gradient_steps: 1
  gamma: 0.99
  target_update_interval: 10_000  # steps, as in DeepMind's code; the paper's table says updates
  exploration_initial_eps: 1.0
  exploration_final_eps: 0.1
  exploration_steps: 1_000_000  # from step 50,000 to step 1,050,000
  loss: huber  # the TD error clipped to [-1, 1]
  optimizer: nature_rmsprop  # centred, with no momentum
  optimizer_kwargs:
    alpha: 0.95  # both of the paper's "momentum" values
    eps: 9.765625e-6  # its 0.01 for a summed loss, divided by 32^2 for a mean
  learning_rate: 2.5e-4
  max_grad_norm: .inf  # no clip

# The paper's algorithm with no extension, for comparisons on small problems. The paper does not play these, so the
# numbers are ours. Each run has a fixed length, and its learning rate falls to 0 so that the last model is a good one.
CartPole-v1: &classic
  policy: sb3_nature.policies.MlpPolicy
  policy_kwargs: {net_arch: [64, 64]}
  n_timesteps: 160_000
  n_envs: 8  # a step of 8 envs costs little more than a step of one
  buffer_size: 20_000
  learning_starts: 1000
  batch_size: 64
  train_freq: 8  # steps per update
  gamma: 0.99
  target_update_interval: 256
  exploration_final_eps: 0.05
  exploration_steps: 10_000  # from the end of the warm-up
  loss: mse  # as Algorithm 1 writes it. A fall or the flag is rare and worth about 100; a clip to 1 would hide it.
  learning_rate: lin_0.01
  max_grad_norm: .inf

MountainCar-v0:
  <<: *classic
  env_wrapper:
    - sb3_nature.wrappers.MountainCarShaping:  # on the real reward, plain DQN seldom finds the flag
        flag_bonus: 100
  n_timesteps: 100_000
  buffer_size: 100_000
  gamma: 0.98
