"""The paper's network with He's first weights, as nnabla-rl has it.

Run the zoo in this folder, with `-params policy:he.HePolicy`.
"""

from torch import nn

from sb3_nature.policies import NaturePolicy


class HePolicy(NaturePolicy):
    def make_q_net(self):
        network = super().make_q_net()
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)
        return network
