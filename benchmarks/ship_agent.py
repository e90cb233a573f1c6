"""Make a finished run the agent that comes with the package: python benchmarks/ship_agent.py RUN

The weights are rounded to 16 bits, and the score is that of the rounded ones.
"""

import contextlib
import sys
import tempfile

import numpy as np
import yaml

from sb3_nature import Run, shipped
from sb3_nature.runs import folder

run, model = folder.Run(sys.argv[1]), Run(sys.argv[1]).load_model(device="cpu")
weights = {name: tensor.half().numpy() for name, tensor in model.q_net.state_dict().items()}
np.savez_compressed(shipped.FOLDER / f"{run.game}.npz", **weights)
options = (run.params_folder / "command.txt").read_text().partition("rl_zoo3.train")[2].partition(" -f ")[0]
about = {
    "env": run.env_id,
    "command": f"python -m rl_zoo3.train{options}",
    "steps": model.num_timesteps,
    "updates": model._n_updates,
    "score": 0,
    "settings": run.settings,
}
description = shipped.FOLDER / f"{run.game}.yml"
description.write_text(yaml.safe_dump(about))
with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
    result = Run(run.game).evaluate()
about |= {"score": round(result["mean"], 1), "scores": result["scores"]}
description.write_text(yaml.safe_dump(about, sort_keys=False, default_flow_style=None, width=120))
