# DQN on Venture.
# Written by generate.py. To change a setting, copy this file and give the copy to -conf, or use -params.
# Periods are in agent steps; one step is 4 emulator frames.
VentureNoFrameskip-v4: &Venture
  env_wrapper:
    - sb3_nature.wrappers.NatureAtari:  # 1 to 30 no-ops, 4 frames a step, a lost life ends an episode, clipped reward
        crop: null  # the whole screen at 84x84: the halls span rows 10 to 96
  frame_stack: 4
  policy: sb3_nature.policies.NaturePolicy  # the 2015 network: 32, 64 and 64 filters, then 512 units
  n_timesteps: 10_000_000  # the paper trains for 50M
  n_envs: 1  # with more, there is still one update per 4 steps
  buffer_size: 1_000_000  # steps; each frame is kept once, compressed
  learning_starts: 50_000  # steps of random play
  batch_size: 32
  train_freq: 4  # steps per update
  gradient_steps: 1
  gamma: 0.99
  target_update_interval: 10_000  # steps between copies to the target network
  exploration_initial_eps: 1.0
  exploration_final_eps: 0.1
  exploration_steps: 1_000_000  # length of epsilon's decay, from the end of the warm-up
  loss: huber
  optimizer: adam  # the paper's RMSProp is in -conf paper
  learning_rate: 1.0e-4
  max_grad_norm: 10  # SB3's; the paper clips no norm
  precision: auto  # the quicker of fp32 and bf16, which for this network is fp32

# The game's other ids. Each keeps its own sticky actions.
VentureNoFrameskip-v0: *Venture
Venture-v4: *Venture
Venture-v0: *Venture
ALE/Venture-v5: *Venture
