"""Trains a Llama 3 with FSDP2 as under torchrun. `benchmarks.fake_runs` sizes it.

With --mem-tracker it sizes itself, by PyTorch's MemTracker on FakeTensors, and prints the peak.
"""

import argparse
import contextlib

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

SIZES = {"tiny": (256, 512, 2, 8), "8b": (4096, 14336, 32, 32), "70b": (8192, 28672, 80, 64)}
"""The width, the MLP's width, the layers and the heads."""
VOCABULARY, KEY_HEADS = 128256, 8


def rotated(x: torch.Tensor) -> torch.Tensor:
    length, half = x.size(2), x.size(3) // 2
    angles = torch.arange(length, device=x.device)[:, None] * 500000 ** (-torch.arange(half, device=x.device) / half)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    first, second = x.chunk(2, -1)
    return torch.cat((first * cos - second * sin, first * sin + second * cos), -1)


class Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int) -> None:
        super().__init__()
        self.head = width // heads
        self.q, self.o = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, KEY_HEADS * self.head, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.attention_norm(x)
        q, k, v = (linear(y).unflatten(-1, (-1, self.head)).transpose(1, 2) for linear in (self.q, self.k, self.v))
        y = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
        x = x + self.o(y.transpose(1, 2).flatten(2))
        y = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


def build(size: str) -> nn.Module:
    width, hidden, layers, heads = SIZES[size]
    blocks = [Block(width, hidden, heads) for _ in range(layers)]
    head = nn.Linear(width, VOCABULARY, bias=False)
    return nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.RMSNorm(width), head)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="8b")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--mem-tracker", type=int, metavar="RANKS")
    arguments = parser.parse_args()
    device = "cpu" if arguments.mem_tracker else "cuda"
    if arguments.mem_tracker:
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
        from torch.distributed.tensor import _sharding_prop
        from torch.testing._internal.distributed.fake_pg import FakeStore

        dist.init_process_group("fake", rank=0, world_size=arguments.mem_tracker, store=FakeStore())
        # DTensor finds a result's shape by running the op on fake tensors of the unsharded size. It would make them in
        # the mode below, where the tracker takes them for the program's: three whole models in AdamW's last op.
        _sharding_prop.detect_fake_mode = lambda: None
    else:
        dist.init_process_group("nccl")
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    with FakeTensorMode(allow_non_fake_inputs=True) if arguments.mem_tracker else contextlib.nullcontext():
        model = build(arguments.size)
        for module in (*(one for one in model.children() if isinstance(one, Block)), model):
            fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        tracker = FSDPMemTracker(model, optimizer) if arguments.mem_tracker else None
        with tracker or contextlib.nullcontext():
            for _ in range(2):
                if tracker:
                    tracker.reset_mod_stats()
                tokens = torch.randint(VOCABULARY, (arguments.batch, arguments.length), device=device)
                F.cross_entropy(model(tokens).flatten(0, 1).float(), tokens.flatten()).backward()
                optimizer.step()
                optimizer.zero_grad()
    if tracker:
        print(tracker.get_tracker_snapshot("peak")[torch.device(device)]["Total"])


if __name__ == "__main__":
    main()
