"""The operating system and the processor. Nothing here knows about DQN."""
