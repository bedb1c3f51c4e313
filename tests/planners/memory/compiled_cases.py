"""Dumps of real compiles (torch 2.13, CPU), and the most storage that their wrappers held in a real run.

`python -m tests.planners.memory.measure` prints those figures.
"""

import gzip
from functools import cache
from pathlib import Path

import fxlens

DATA = Path(__file__).with_name("data")
MEASURED = {
    ("mlp", 0): 393_216,
    ("mutation", 0): 459_008,
    ("multi_output", 0): 627_712,
    ("dynamic_shapes", 0): 123_648,
    ("self_loop_after_fusion", 0): 4,
    ("transformer_training", 0): 1_255_440,
    ("transformer_training", 1): 1_483_264,
}


@cache
def graphs_of(case):
    """The forward graph first."""
    return sorted(fxlens.load(DATA / case).graphs, key=lambda graph: graph.phase == "backward")


def output_code(case):
    return gzip.decompress((DATA / case / "output_code.py.gz").read_bytes()).decode()
