"""The one source of the Atari files in this folder, and of `presets/paper2013.yml`. Edit here, then run it."""

from pathlib import Path

TUTORIAL, WHOLE = 17, None
#: The first of the 84 rows kept of the 110x84 image, or WHOLE where the play area needs more than 84 rows. Chosen by
#: looking at each game's frames and at where its pixels change in random play, so later levels were not seen.
CROPS: dict[str, tuple[int | None, str]] = {
    "Alien": (7, "the maze starts at row 7"),
    "Amidar": (6, "the grid starts at row 7"),
    "Assault": (WHOLE, "the mother ship is at row 10 and the heat gauge at row 104"),
    "Asterix": (8, "the top lane starts at row 12"),
    "Asteroids": (WHOLE, "rocks cross rows 9 to 102"),
    "Atlantis": (8, "the highest ships fly at row 10"),
    "BankHeist": (WHOLE, "the fuel gauge starts at row 6 and the maze ends at row 92"),
    "BattleZone": (WHOLE, "the radar starts at row 2 and the view ends at row 93"),
    "BeamRider": (TUTORIAL, ""),
    "Bowling": (TUTORIAL, ""),
    "Boxing": (TUTORIAL, ""),
    "Breakout": (TUTORIAL, ""),
    "Centipede": (WHOLE, "the field spans rows 3 to 96"),
    "ChopperCommand": (TUTORIAL, ""),
    "CrazyClimber": (21, "the building reaches row 104"),
    "DemonAttack": (TUTORIAL, ""),
    "DoubleDunk": (12, "the basket starts at row 14"),
    "Enduro": (TUTORIAL, ""),
    "FishingDerby": (TUTORIAL, ""),
    "Freeway": (WHOLE, "the chicken crosses rows 12 to 103"),
    "Frostbite": (TUTORIAL, ""),
    "Gopher": (22, "the tunnel reaches row 103"),
    "Gravitar": (WHOLE, "the ship flies over rows 8 to 103"),
    "Hero": (8, "the cave starts at row 10"),
    "IceHockey": (15, "the players reach row 15"),
    "Jamesbond": (14, "the sky's objects start at row 15"),
    "Kangaroo": (WHOLE, "the floors span rows 3 to 94"),
    "Krull": (WHOLE, "the timer is at row 2 and the web ends at row 92"),
    "KungFuMaster": (TUTORIAL, ""),
    "MontezumaRevenge": (WHOLE, "the items carried are at row 15 and the floor ends at row 104"),
    "MsPacman": (WHOLE, "the maze spans rows 1 to 90"),
    "NameThisGame": (WHOLE, "the boat is at row 5 and the air gauge at row 90"),
    "Pong": (TUTORIAL, ""),
    "PrivateEye": (TUTORIAL, ""),
    "Qbert": (WHOLE, "the pyramid spans rows 11 to 107"),
    "Riverraid": (WHOLE, "the river starts at row 1 and the fuel gauge ends at row 99"),
    "RoadRunner": (TUTORIAL, ""),
    "Robotank": (10, "shells rise above row 17"),
    "Seaquest": (TUTORIAL, ""),
    "SpaceInvaders": (WHOLE, "the mother ship is at row 6 and the cannon ends at row 102"),
    "StarGunner": (TUTORIAL, ""),
    "Tennis": (WHOLE, "the players range over rows 10 to 99"),
    "TimePilot": (TUTORIAL, ""),
    "Tutankham": (TUTORIAL, ""),
    "UpNDown": (WHOLE, "the road spans rows 14 to 102"),
    "Venture": (WHOLE, "the halls span rows 10 to 96"),
    "VideoPinball": (WHOLE, "the table spans rows 10 to 102"),
    "WizardOfWor": (WHOLE, "the maze starts at row 10 and the radar ends at row 100"),
    "Zaxxon": (WHOLE, "the view spans rows 12 to 100"),
}

HEADER = """\
# {title}
# Written by generate.py. To change a setting, copy this file and give the copy to -conf, or use -params.
# Periods are in agent steps; one step is 4 emulator frames.
"""

IMAGE = """\
  env_wrapper:
    - sb3_nature.wrappers.NatureAtari:  # 1 to 30 no-ops, 4 frames a step, a lost life ends an episode, clipped reward
        crop: {crop}  # {reason}
"""

DEFAULT = """\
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
"""

PAPER_2013 = """\
atari: &paper2013
  env_wrapper:
    - sb3_nature.wrappers.NatureAtari: &rules
        crop: [17, 101]  # of the 110x84 image; the paper does not give the rows
        noop_max: 0  # the paper describes no no-op starts,
        terminal_on_life_loss: false  # no ending at a lost life,
        max_pool: false  # and no maximum over frames
  frame_stack: 4
  policy: sb3_nature.policies.Nips2013Policy  # 16 and 32 filters, then 256 units
  n_timesteps: 10_000_000  # the paper's 10M "frames", taken as steps
  buffer_size: 1_000_000
  learning_starts: 100  # not in the paper; as in spragunr/deep_q_rl
  batch_size: 32
  train_freq: 1  # Algorithm 1 updates at every step
  gradient_steps: 1
  gamma: 0.95  # not in the paper; as in spragunr/deep_q_rl
  target_network: false
  exploration_initial_eps: 1.0
  exploration_final_eps: 0.1
  exploration_steps: 1_000_000
  loss: mse
  optimizer: nature_rmsprop  # the paper gives no rule and no constants; these are those of spragunr/deep_q_rl
  optimizer_kwargs: {centered: false, alpha: 0.99, eps: 1.0e-6}  # g / sqrt(v + eps); torch's adds eps after the root
  learning_rate: 2.0e-4
  max_grad_norm: .inf

# The games whose play area those rows would cut. The paper takes 3 frames a step in Space Invaders, to see its shots.
"""


def crop_of(game: str) -> str:
    top = CROPS[game][0]
    return "null" if top is None else f"[{top}, {top + 84}]"


def other_ids(game: str) -> str:
    ids = (f"{game}NoFrameskip-v0", f"{game}-v4", f"{game}-v0", f"ALE/{game}-v5")
    return "".join(f"{each}: *{game}\n" for each in ids)


def game_file(game: str) -> str:
    top, why = CROPS[game]
    reason = "the whole screen at 84x84" if top is None else "rows kept of the 110x84 grey image"
    image = IMAGE.format(crop=crop_of(game), reason=f"{reason}: {why or 'as in the Seaquest tutorial'}")
    aliases = "\n# The game's other ids. Each keeps its own sticky actions.\n" + other_ids(game)
    return HEADER.format(title=f"DQN on {game}.") + f"{game}NoFrameskip-v4: &{game}\n" + image + DEFAULT + aliases


def paper_2013_block(game: str) -> str:
    skip = ", frame_skip: 3" if game == "SpaceInvaders" else ""
    wrapper = f"[{{sb3_nature.wrappers.NatureAtari: {{<<: *rules, crop: {crop_of(game)}{skip}}}}}]"
    return f"{game}NoFrameskip-v4: &{game}\n  <<: *paper2013\n  env_wrapper: {wrapper}\n{other_ids(game)}"


def files() -> dict[str, str]:
    """Return each file's text by its path in this folder."""
    any_image = IMAGE.format(crop="null", reason="the whole screen at 84x84, since a crop could hide part of the game")
    moved = [game for game, (top, _) in CROPS.items() if top != TUTORIAL]
    return {
        **{f"{game}.yml": game_file(game) for game in CROPS},
        "atari.yml": HEADER.format(title="DQN on any other Atari game.") + "atari:\n" + any_image + DEFAULT,
        "presets/paper2013.yml": HEADER.format(
            title="Mnih et al. 2013, Playing Atari with Deep Reinforcement Learning."
        )
        + PAPER_2013
        + "".join(map(paper_2013_block, moved)),
    }


if __name__ == "__main__":
    for name, text in files().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8", newline="\n")
