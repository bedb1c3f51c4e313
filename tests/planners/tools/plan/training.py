"""A small decoder whose training takes the lines that a plan gives."""

import contextlib
import gc

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.utils.flop_counter import FlopCounterMode

import fxlens
from tests import meters

VOCAB, WIDTH, DEPTH, BATCH, LENGTH = 512, 32, 3, 8, 64


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = (part.unflatten(-1, (2, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        return self.out(((q @ k.mT).softmax(-1) @ v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attn = nn.LayerNorm(WIDTH), Attention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Dropout(0.1), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        x = x + self.attn(self.norm(x))
        return (x + self.mlp(x)).tanh()


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCAB, WIDTH), nn.Linear(WIDTH, VOCAB)
        self.layers = nn.ModuleList(Block() for _ in range(DEPTH))

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


def train(lines=(), batch=(BATCH, LENGTH), steps=2, ddp=False):
    """Returns the last loss."""
    torch.manual_seed(0)
    pasted = {"torch": torch, "model": (model := Decoder())}
    exec("\n".join(lines), pasted)
    if ddp:
        model = nn.parallel.DistributedDataParallel(model)
        model.register_comm_hook(None, noop_hook)  # DDP cannot use the futures of a fake process group.
    optimizer = pasted.get("optimizer") or torch.optim.AdamW(model.parameters(), foreach=True)
    losses = []

    def loss_of(tokens, targets):
        with pasted.get("autocast", contextlib.nullcontext()):
            loss = pasted.get("chunked_loss", F.cross_entropy)(model(tokens).flatten(0, 1), targets.flatten())
        losses.append(loss.item())
        return loss

    for _ in range(steps):
        tensors = torch.randint(VOCAB, batch), torch.randint(VOCAB, batch)
        pasted.get("accumulate", lambda loss_of, *batch: loss_of(*batch).backward())(loss_of, *tensors)
        optimizer.step()
        optimizer.zero_grad()
    pasted.clear()
    return losses[-1]


def recorded(path, lines=(), **options):
    """Records the training alone: the tensors that other tests left are taken out."""
    gc.collect()
    with fxlens.capture(path, steps=2):
        train(lines, **options)
    (graph,) = fxlens.load(path).runs
    for made in graph.run.allocations:
        made.bytes *= made.node is not None
    return graph


def profiled(lines=(), **options):
    return meters.profiled(lambda: train(lines, **options)).peak


def flops_of_a_step(lines=()):
    with FlopCounterMode(display=False) as counter:
        train(lines, steps=1)
    return counter.get_total_flops()
