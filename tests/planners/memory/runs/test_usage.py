"""The linear sums, against a simulation that keeps the set of live blocks."""

import pickle
import random

import pytest

from fxlens.model import Bundle, Graph, Node, Run
from fxlens.model.runs import Allocation
from planners.analysis import analyse
from planners.memory.budget import judge
from planners.memory.runs.profile import alive_at
from planners.memory.runs.usage import CATEGORIES
from viewer.report.json_report import report_json

DEVICES = ("cuda:0", "cpu")


def simulated(seed):
    """Returns a random run, and for each device and node the most that was alive."""
    chance = random.Random(seed)
    made = [Allocation(chance.randrange(1, 50), device) for device in DEVICES]
    alive, truth = list(made), {device: [] for device in DEVICES}

    def level(device):
        return sum(block.bytes for block in alive if block.device == device)

    for node in range(60):
        entry, seen = {device: level(device) for device in DEVICES}, {device: [] for device in DEVICES}
        for _ in range(chance.randrange(5)):
            if alive and chance.random() < 0.45:
                block = alive.pop(chance.randrange(len(alive)))
                block.freed_before, block.last_node = len(made), node
            else:
                device = chance.choice(DEVICES)
                made.append(Allocation(chance.randrange(1, 99), device, node, category=chance.choice(CATEGORIES)))
                alive.append(made[-1])
                seen[device].append(level(device))
        for device in DEVICES:
            truth[device].append(max(seen[device], default=entry[device]))
    nodes = [Node(f"op{at}", "call_function") for at in range(60)]
    return Graph("run", "fx", nodes, run=Run("steps", allocations=made)), truth


@pytest.mark.parametrize("seed", range(10))
def test_curves_peak_json_and_budget_agree_with_the_simulation(seed):
    graph, truth = simulated(seed)
    bundle = Bundle([graph])
    analysis = pickle.loads(pickle.dumps(analyse(bundle)))
    memory = analysis.graphs[0].run_memory
    for device in DEVICES:
        assert list(memory.curves[device].total) == truth[device]
        assert [sum(one.bytes for one in alive_at(graph, memory, at, device)) for at in range(60)] == truth[device]
    [entry] = report_json(bundle, analysis)["runs"]
    assert entry["peak_bytes"] == sum(entry["at_peak"].values()) == max(map(max, truth.values()))
    card = max(truth["cuda:0"])
    assert [judge(bundle, [None], size, [memory]).status for size in (card - 1, card)] == ["over", "within"]
