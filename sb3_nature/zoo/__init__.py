"""The only importer of `rl_zoo3`. Importing it hooks us into the zoo, as `--gym-packages sb3_nature.zoo` does."""

import os

if os.environ.get("SB3_NATURE", "").lower() != "off":
    from sb3_nature.zoo.hook import install

    install()
