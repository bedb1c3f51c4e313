"""The compiled graphs and the flight recorders of one job."""

import random

import msgspec

import fxlens
from fxlens.flight_recorder import Dump, recorder_of, run_of
from planners.analysis import analyse
from planners.facts.collectives import collectives_of
from planners.ranks import ranks_compared
from tests.corpus import SAMPLES
from tests.planners.ranks.simulated import Call, Job

COMPILED = {"name": "call", "filename": "site-packages/torch/_inductor/output_code.py", "line": 1}
NAMES = {"all-reduce": "all_reduce", "all-gather": "_all_gather_base", "reduce-scatter": "_reduce_scatter_base"}


def test_one_fault_in_both_is_one_finding_at_the_compiled_node():
    bundle = fxlens.load(SAMPLES["hanging_ranks"].path)
    alone = analyse(bundle)
    [compiled] = alone.spanning.findings
    assert compiled.ranks == [0] and "Only compiled" in ranks_compared(alone.spanning.details)

    job = Job((1, 1, 4))
    for rank in range(4):
        graph = next(each for each in bundle.graphs if each.rank == rank and collectives_of(each))
        signatures = [each.signature for each in collectives_of(graph)]
        job.programs[rank] = [Call("0", NAMES[each.op], sum(each.elements)) for each in signatures]
    job.play()
    for rank in range(4):
        dump = job.dump(rank, random.Random(0))
        for entry in dump["entries"]:
            entry["frames"] = [COMPILED]
        bundle.graphs.append(run_of(recorder_of(msgspec.convert(dump, Dump)), rank))
    [finding] = analyse(bundle).spanning.findings
    assert finding.ranks == [0] and finding.message != compiled.message
    assert any(compiled.message in line for line in finding.evidence)
    holder = bundle.graphs[finding.graphs[0]]
    assert (holder.rank, holder.run) == (0, None) and "all_reduce" in holder.index.node(finding.nodes[0]).target
    assert any("of a compiled graph" in line for line in finding.evidence)
