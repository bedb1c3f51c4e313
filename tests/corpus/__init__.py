"""Files that PyTorch 2.13 wrote on a CPU, for the tests of every package, and what it measured meanwhile.

Each folder of data/ is written whole by one script, and is never edited:

    python -m tests.corpus.make_scheduler    Inductor's dumps and generated code (needs a C++ compiler)
    python -m tests.corpus.make_sharding     graphs of DTensors, and the logs of ranks that disagree
    python -m tests.corpus.make_recorders    the flight recorders of a job that hung on gloo
"""

import gzip
import json
from functools import cache
from pathlib import Path

import fxlens
import samples

DATA = Path(__file__).with_name("data")
SCHEDULER, SHARDING, RECORDERS = DATA / "scheduler", DATA / "sharding", DATA / "recorders"
SAMPLES = {sample.key: sample for sample in samples.catalogue()}


@cache
def truth(folder):
    return json.loads((folder / "truth.json").read_text())


def measured_peak(case):
    """The most storage that the variables of the generated wrapper held, less that of its arguments and weights."""
    return truth(SCHEDULER)[case]["measured_peak_bytes"]


def inductor_peak(case):
    """What Inductor's `estimate_peak_memory` gave for the order that it compiled."""
    return truth(SCHEDULER)[case]["inductor_peak_bytes"]


def post_fusion_dump(case):
    return SCHEDULER / case / "ir_post_fusion.txt"


def simulator_file(case):
    return SCHEDULER / "simulator" / f"{case}.json"


def output_code(case):
    return gzip.decompress((SCHEDULER / case / "output_code.py.gz").read_bytes()).decode()


@cache
def compiled_graph(case):
    """The graph after fusion, with its generated code. A backward graph is read beside its forward graph."""
    folder, _, phase = case.partition("/")
    graphs = fxlens.load(SCHEDULER / folder).graphs
    (graph,) = (one for one in graphs if one.stage == "post_fusion" and phase in ("", one.phase))
    return graph
