# Mnih et al. 2013, Playing Atari with Deep Reinforcement Learning.
# Written by generate.py. To change a setting, copy this file and give the copy to -conf, or use -params.
# Periods are in agent steps; one step is 4 emulator frames.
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
AlienNoFrameskip-v4: &Alien
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [7, 91]}}]
AlienNoFrameskip-v0: *Alien
Alien-v4: *Alien
Alien-v0: *Alien
ALE/Alien-v5: *Alien
AmidarNoFrameskip-v4: &Amidar
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [6, 90]}}]
AmidarNoFrameskip-v0: *Amidar
Amidar-v4: *Amidar
Amidar-v0: *Amidar
ALE/Amidar-v5: *Amidar
AssaultNoFrameskip-v4: &Assault
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
AssaultNoFrameskip-v0: *Assault
Assault-v4: *Assault
Assault-v0: *Assault
ALE/Assault-v5: *Assault
AsterixNoFrameskip-v4: &Asterix
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [8, 92]}}]
AsterixNoFrameskip-v0: *Asterix
Asterix-v4: *Asterix
Asterix-v0: *Asterix
ALE/Asterix-v5: *Asterix
AsteroidsNoFrameskip-v4: &Asteroids
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
AsteroidsNoFrameskip-v0: *Asteroids
Asteroids-v4: *Asteroids
Asteroids-v0: *Asteroids
ALE/Asteroids-v5: *Asteroids
AtlantisNoFrameskip-v4: &Atlantis
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [8, 92]}}]
AtlantisNoFrameskip-v0: *Atlantis
Atlantis-v4: *Atlantis
Atlantis-v0: *Atlantis
ALE/Atlantis-v5: *Atlantis
BankHeistNoFrameskip-v4: &BankHeist
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
BankHeistNoFrameskip-v0: *BankHeist
BankHeist-v4: *BankHeist
BankHeist-v0: *BankHeist
ALE/BankHeist-v5: *BankHeist
BattleZoneNoFrameskip-v4: &BattleZone
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
BattleZoneNoFrameskip-v0: *BattleZone
BattleZone-v4: *BattleZone
BattleZone-v0: *BattleZone
ALE/BattleZone-v5: *BattleZone
CentipedeNoFrameskip-v4: &Centipede
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
CentipedeNoFrameskip-v0: *Centipede
Centipede-v4: *Centipede
Centipede-v0: *Centipede
ALE/Centipede-v5: *Centipede
CrazyClimberNoFrameskip-v4: &CrazyClimber
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [21, 105]}}]
CrazyClimberNoFrameskip-v0: *CrazyClimber
CrazyClimber-v4: *CrazyClimber
CrazyClimber-v0: *CrazyClimber
ALE/CrazyClimber-v5: *CrazyClimber
DoubleDunkNoFrameskip-v4: &DoubleDunk
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [12, 96]}}]
DoubleDunkNoFrameskip-v0: *DoubleDunk
DoubleDunk-v4: *DoubleDunk
DoubleDunk-v0: *DoubleDunk
ALE/DoubleDunk-v5: *DoubleDunk
FreewayNoFrameskip-v4: &Freeway
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
FreewayNoFrameskip-v0: *Freeway
Freeway-v4: *Freeway
Freeway-v0: *Freeway
ALE/Freeway-v5: *Freeway
GopherNoFrameskip-v4: &Gopher
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [22, 106]}}]
GopherNoFrameskip-v0: *Gopher
Gopher-v4: *Gopher
Gopher-v0: *Gopher
ALE/Gopher-v5: *Gopher
GravitarNoFrameskip-v4: &Gravitar
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
GravitarNoFrameskip-v0: *Gravitar
Gravitar-v4: *Gravitar
Gravitar-v0: *Gravitar
ALE/Gravitar-v5: *Gravitar
HeroNoFrameskip-v4: &Hero
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [8, 92]}}]
HeroNoFrameskip-v0: *Hero
Hero-v4: *Hero
Hero-v0: *Hero
ALE/Hero-v5: *Hero
IceHockeyNoFrameskip-v4: &IceHockey
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [15, 99]}}]
IceHockeyNoFrameskip-v0: *IceHockey
IceHockey-v4: *IceHockey
IceHockey-v0: *IceHockey
ALE/IceHockey-v5: *IceHockey
JamesbondNoFrameskip-v4: &Jamesbond
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [14, 98]}}]
JamesbondNoFrameskip-v0: *Jamesbond
Jamesbond-v4: *Jamesbond
Jamesbond-v0: *Jamesbond
ALE/Jamesbond-v5: *Jamesbond
KangarooNoFrameskip-v4: &Kangaroo
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
KangarooNoFrameskip-v0: *Kangaroo
Kangaroo-v4: *Kangaroo
Kangaroo-v0: *Kangaroo
ALE/Kangaroo-v5: *Kangaroo
KrullNoFrameskip-v4: &Krull
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
KrullNoFrameskip-v0: *Krull
Krull-v4: *Krull
Krull-v0: *Krull
ALE/Krull-v5: *Krull
MontezumaRevengeNoFrameskip-v4: &MontezumaRevenge
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
MontezumaRevengeNoFrameskip-v0: *MontezumaRevenge
MontezumaRevenge-v4: *MontezumaRevenge
MontezumaRevenge-v0: *MontezumaRevenge
ALE/MontezumaRevenge-v5: *MontezumaRevenge
MsPacmanNoFrameskip-v4: &MsPacman
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
MsPacmanNoFrameskip-v0: *MsPacman
MsPacman-v4: *MsPacman
MsPacman-v0: *MsPacman
ALE/MsPacman-v5: *MsPacman
NameThisGameNoFrameskip-v4: &NameThisGame
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
NameThisGameNoFrameskip-v0: *NameThisGame
NameThisGame-v4: *NameThisGame
NameThisGame-v0: *NameThisGame
ALE/NameThisGame-v5: *NameThisGame
QbertNoFrameskip-v4: &Qbert
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
QbertNoFrameskip-v0: *Qbert
Qbert-v4: *Qbert
Qbert-v0: *Qbert
ALE/Qbert-v5: *Qbert
RiverraidNoFrameskip-v4: &Riverraid
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
RiverraidNoFrameskip-v0: *Riverraid
Riverraid-v4: *Riverraid
Riverraid-v0: *Riverraid
ALE/Riverraid-v5: *Riverraid
RobotankNoFrameskip-v4: &Robotank
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: [10, 94]}}]
RobotankNoFrameskip-v0: *Robotank
Robotank-v4: *Robotank
Robotank-v0: *Robotank
ALE/Robotank-v5: *Robotank
SpaceInvadersNoFrameskip-v4: &SpaceInvaders
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null, frame_skip: 3}}]
SpaceInvadersNoFrameskip-v0: *SpaceInvaders
SpaceInvaders-v4: *SpaceInvaders
SpaceInvaders-v0: *SpaceInvaders
ALE/SpaceInvaders-v5: *SpaceInvaders
TennisNoFrameskip-v4: &Tennis
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
TennisNoFrameskip-v0: *Tennis
Tennis-v4: *Tennis
Tennis-v0: *Tennis
ALE/Tennis-v5: *Tennis
UpNDownNoFrameskip-v4: &UpNDown
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
UpNDownNoFrameskip-v0: *UpNDown
UpNDown-v4: *UpNDown
UpNDown-v0: *UpNDown
ALE/UpNDown-v5: *UpNDown
VentureNoFrameskip-v4: &Venture
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
VentureNoFrameskip-v0: *Venture
Venture-v4: *Venture
Venture-v0: *Venture
ALE/Venture-v5: *Venture
VideoPinballNoFrameskip-v4: &VideoPinball
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
VideoPinballNoFrameskip-v0: *VideoPinball
VideoPinball-v4: *VideoPinball
VideoPinball-v0: *VideoPinball
ALE/VideoPinball-v5: *VideoPinball
WizardOfWorNoFrameskip-v4: &WizardOfWor
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
WizardOfWorNoFrameskip-v0: *WizardOfWor
WizardOfWor-v4: *WizardOfWor
WizardOfWor-v0: *WizardOfWor
ALE/WizardOfWor-v5: *WizardOfWor
ZaxxonNoFrameskip-v4: &Zaxxon
  <<: *paper2013
  env_wrapper: [{sb3_nature.wrappers.NatureAtari: {<<: *rules, crop: null}}]
ZaxxonNoFrameskip-v0: *Zaxxon
Zaxxon-v4: *Zaxxon
Zaxxon-v0: *Zaxxon
ALE/Zaxxon-v5: *Zaxxon
