"""Real dumps with a fault are damaged as terminals, loggers and people damage them. None may come out clean.

Set FXLENS_DAMAGE_TRIALS for a longer search. It will then also meet a cut that falls exactly between two ranks, which
leaves a well-formed log of one.
"""

import hashlib
import json
import os
import random
from functools import cache

import pytest

import fxlens
from fxlens.errors import Unreadable
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from tests.corpus import SHARDING, post_fusion_dump, simulator_file

TRIALS = int(os.environ.get("FXLENS_DAMAGE_TRIALS", "25"))
NOISE = ["Epoch 1 loss 2.3", "loss = 2.31", " 45%|####5     | 9/20 [00:03<00:04]", "return code 0", "[1, 2]", "done"]


@cache
def looping_module():
    """A traced model in which one node reads its own result."""
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    def model(x, w):
        for _ in range(4):
            x = (x @ w).relu() + x
        return x

    module = make_fx(model)(torch.ones(4, 4), torch.ones(4, 4))
    node = [node for node in module.graph.nodes if node.name.startswith("add")][2]
    node.args = (node.args[0], node)
    module.recompile()
    return module


def as_trace(text):
    """The records that TORCH_TRACE writes for one graph."""
    record = {"inductor_post_grad_graph": {}, "frame_id": 0, "frame_compile_id": 0}
    record["has_payload"] = hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
    payload = "".join(f"\t{line}\n" for line in text.split("\n"))
    return f"V0101 00:00:00.000000 1000 torch/_inductor/compile_fx.py:1382] {json.dumps(record)}\n{payload}"


DUMPS = {
    "print_readable": lambda: looping_module().print_readable(print_output=False),
    "code": lambda: looping_module().code,
    "listing": lambda: str(looping_module().graph),
    "trace": lambda: as_trace(looping_module().print_readable(print_output=False)),
    "missing wait": post_fusion_dump("collectives_not_waited").read_text,
    "placements": (SHARDING / "unreduced_partial.txt").read_text,
    "ranks": lambda: "".join((SHARDING / f"ranks_swapped/worker_{name}.log").read_text() for name in "ab"),
    "cycle": post_fusion_dump("fusion_cycle").read_text,
    "self-loop": post_fusion_dump("self_loop").read_text,
    "simulator": simulator_file("self_loop").read_text,
}


def cut_end(lines, rng):
    text = "\n".join(lines)
    return text[: rng.randrange(len(text))].split("\n")


def cut_start(lines, rng):
    return "\n".join(lines)[rng.randrange(len("\n".join(lines))) :].split("\n")


def cut_columns(lines, rng):
    width = rng.randrange(20, 240)
    return [line[:width] for line in lines]


def wrap(lines, rng):
    width = rng.randrange(20, 240)
    return [line[at : at + width] for line in lines for at in range(0, len(line) or 1, width)]


def elide(lines, rng):
    start = rng.randrange(len(lines))
    return [*lines[:start], rng.choice(["...", "[...]", "# ...", "<snip>"]), *lines[start + rng.randint(1, 30) :]]


def interleave(lines, rng):
    """Other output lands between the lines and in the middle of them."""
    lines = list(lines)
    for at in rng.choices(range(len(lines)), k=rng.randint(1, 8)):
        column = rng.choice([0, rng.randint(0, len(lines[at]))])
        lines[at] = f"{lines[at][:column]}{rng.choice(NOISE)}\n{lines[at][column:]}"
    return lines


def print_twice(lines, rng):
    """Two processes print the dump to one terminal, some lines at a time."""
    queues, mixed = [list(lines), list(lines)], []
    while queues := [queue for queue in queues if queue]:
        queue, count = rng.choice(queues), rng.randint(1, 20)
        mixed += queue[:count]
        del queue[:count]
    return mixed


def drop_lines(lines, rng):
    start = rng.randrange(len(lines))
    return [*lines[:start], *lines[start + rng.randint(1, 6) :]]


def verdict(text):
    try:
        outcome = fxlens.check(read_sources([Source.from_text("dump.txt", text)]))
    except Unreadable as refusal:
        assert refusal.__cause__ is None or "damaged, or in a form" not in str(refusal), "a reader raised"
        return "refused"
    assert not outcome.pass_failed, outcome.incomplete()
    return "error" if outcome.failed else "clean" if outcome.complete else "incomplete"


@pytest.mark.parametrize("name", DUMPS)
def test_damage_never_makes_a_faulty_dump_clean_and_complete(name):
    text = DUMPS[name]()
    # The simulator's format has no edge for this self-loop, which is why it is never complete.
    assert verdict(text) == ("incomplete" if name == "simulator" else "error")
    missed = []
    for damage in (cut_end, cut_start, cut_columns, wrap, elide, interleave, print_twice, drop_lines):
        for seed in range(TRIALS):
            damaged = "\n".join(damage(text.split("\n"), random.Random(f"{name} {seed}")))
            if verdict(damaged) == "clean":
                missed.append((damage.__name__, seed))
    assert not missed
