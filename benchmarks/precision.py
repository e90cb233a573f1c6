"""bf16 against fp32 on a trained Atari run: gradients and greedy actions on states from its own play.

python benchmarks/precision.py RUN. A processor without bf16 emulates it: slowly, but with the same rounding.
"""

import argparse

import numpy as np
import torch as th
from common import header, row, spread

from sb3_nature import NatureDQN
from sb3_nature.learning.passes import make_passes
from sb3_nature.runs.folder import Run
from sb3_nature.zoo.agents import load_agent

STEPS, BATCHES = 4000, 40


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run)
    run = parser.parse_args().run
    env = load_agent(run).make_env()
    env.set_attr("training", True)  # clipped rewards, as in learning
    playing = {"learning_starts": 0, "gradient_steps": 0, "exploration_steps": 0, "exploration_final_eps": 0.05}
    model = NatureDQN.load(
        run.model(), env, device="cpu", buffer_size=STEPS, precision="fp32", seed=0, learning_rate=0.0, **playing
    )
    trained_steps, model.target_update_interval = model.num_timesteps, 10**9
    model.learn(STEPS)
    cosines, errors, same, gaps, regrets, values = [], [], [], [], [], []
    for number in range(BATCHES):
        batch, gradients, q = model.replay_buffer.sample(32), [], []
        for model.precision in ("fp32", "bf16"):
            q.append(make_passes(model.q_net, model.plan.online, model.precision).q_values(batch.observations))
            np.random.seed(number)
            model.train(1, 32)
            gradients.append(th.cat([weight.grad.flatten() for weight in model.q_net.parameters()]).double())
        cosines.append(float(th.cosine_similarity(*gradients, dim=0)))
        errors.append(float((gradients[1] - gradients[0]).norm() / gradients[0].norm()))
        best = q[0].topk(2).values
        same += (q[0].argmax(1) == q[1].argmax(1)).tolist()
        gaps += (best[:, 0] - best[:, 1]).tolist()
        regrets += (best[:, 0] - q[0].gather(1, q[1].argmax(1, keepdim=True))[:, 0]).tolist()
        values += best[:, 0].tolist()
    header(f"{run.game} after {trained_steps:,} steps", "Result")
    row(f"Cosine of the gradients, {BATCHES} batches", spread(cosines, 4))
    row("Their relative difference", spread(errors, 3))
    row(f"Same greedy action, {len(same):,} states", f"{np.mean(same):.1%}")
    row("Median max Q; median gap to the second action", f"{np.median(values):.3f}; {np.median(gaps):.4f}")
    row("Value given up by bf16's choice: mean; most", f"{np.mean(regrets):.6f}; {np.max(regrets):.4f}")


if __name__ == "__main__":
    main()
