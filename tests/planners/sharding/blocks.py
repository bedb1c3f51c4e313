"""A tensor-parallel model for the tests of traffic."""

from torch import nn
from torch.distributed.tensor.parallel import parallelize_module


class Block(nn.Module):
    def __init__(self, mesh, activation, up, down):
        super().__init__()
        self.up, self.down, self.activation = nn.Linear(8, 16), nn.Linear(16, 8), activation
        parallelize_module(self, mesh, {"up": up, "down": down})

    def forward(self, x):
        return self.down(self.activation(self.up(x)))
