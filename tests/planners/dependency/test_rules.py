import itertools
import random
import subprocess
import sys

import networkx as nx
import pytest

from fxlens.model import Edge, EdgeKind, Graph
from planners.dependency import check
from planners.dependency.why import explain
from tests.planners.dependency import real
from tests.planners.dependency.graphs import fused, fx_graph, fx_node, operation, scheduler_graph


def found(graph):
    return sorted((finding.rule, sorted(finding.nodes)) for finding in check(graph).findings)


def graph_of(reads):
    return Graph("graph", "fx", [fx_node(name, *inputs) for name, inputs in reads.items()])


@pytest.mark.parametrize("seed", range(60))
def test_the_findings_are_exactly_the_planted_faults(seed):
    rng = random.Random(seed)
    names = [f"n{at}" for at in range(120)]
    reads = {name: rng.sample(names[:at], min(at, rng.randint(0, 3))) for at, name in enumerate(names)}
    planted = []
    # Each fault has a stretch of the order to itself, with no edge inside it but the planted ones.
    for start in rng.sample(range(0, 120, 10), rng.randint(0, 8)):
        block = names[start : start + 10]
        for name in block:
            reads[name] = [value for value in reads[name] if value not in block]
        rule = rng.choice(["cycle", "self-loop", "use-before-def", "dangling-input"])
        nodes = rng.sample(block, {"cycle": rng.randint(2, 8), "use-before-def": 2}.get(rule, 1))
        if rule == "use-before-def":
            user, producer = sorted(nodes, key=block.index)
            reads[user].append(producer)
        elif rule == "dangling-input":
            reads[nodes[0]].append(f"erased{start}")
        else:
            for producer, user in itertools.pairwise([*nodes, nodes[0]]):
                reads[user].append(producer)
        planted.append((rule, sorted(nodes)))
    assert found(graph_of(reads)) == sorted(planted)


@pytest.mark.parametrize("seed", range(40))
def test_the_shortest_loop_and_the_fewest_edges_agree_with_brute_force(seed):
    digraph = nx.gnm_random_graph(7, 14, seed=seed, directed=True)
    graph = graph_of({str(user): [str(at) for at in digraph.predecessors(user)] for user in digraph})
    cycles = [finding for finding in check(graph).findings if finding.rule == "cycle"]
    components = [part for part in nx.strongly_connected_components(digraph) if len(part) > 1]
    assert sorted(sorted(map(int, finding.nodes)) for finding in cycles) == sorted(map(sorted, components))
    for finding in cycles:
        part, why = digraph.subgraph(map(int, finding.nodes)), explain(graph, finding)

        def breaks(edges, part=part):
            return nx.is_directed_acyclic_graph(nx.restricted_view(part, [], edges))

        assert why.is_shortest and why.length == min(map(len, nx.simple_cycles(part)))
        assert [step.user for step in why.loop] == [step.producer for step in why.loop[1:] + why.loop[:1]]
        assert finding.edges[: why.length] == [step.marked for step in why.loop]
        assert len(finding.edges) == part.number_of_edges()
        assert breaks([(int(step.producer), int(step.user)) for step in why.cut])
        assert why.cut_size == why.least_cut
        assert not any(map(breaks, itertools.combinations(part.edges, why.cut_size - 1)))


def test_a_cut_that_is_too_hard_to_prove_says_so():
    digraph = nx.gnm_random_graph(200, 2000, seed=0, directed=True)
    graph = graph_of({str(user): [str(at) for at in digraph.predecessors(user)] for user in digraph})
    [finding] = check(graph).findings
    assert any("not proven minimal" in line for line in finding.evidence)


def test_a_real_graph_is_clean_until_a_pass_breaks_it():
    module = real.transformer()
    module.graph.lint()
    assert found(real.read(module)) == []
    first, second = real.calls(module, real.aten.relu.default)[:2]
    loop = real.wrap(module, first, real.aten.neg.default, real.aten.abs.default)
    own = real.wrap(module, second, real.aten.sin.default)
    assert found(real.read(module)) == [("cycle", sorted(loop)), ("self-loop", own)]


def test_a_chain_of_100_000_nodes_closed_into_a_loop():
    size = 100_000
    graph = graph_of({f"n{at}": [f"n{(at - 1) % size}"] for at in range(size)})
    [finding] = check(graph).findings
    assert len(finding.nodes) == size
    assert len(finding.evidence) < 12


def test_a_fault_in_a_subgraph_names_the_way_there():
    inner = fx_graph("x; a a x")
    [finding] = check(fx_graph("x", subgraphs={"body": fx_graph("x", subgraphs={"branch": inner})})).findings
    assert (finding.rule, finding.subgraph) == ("self-loop", ("body", "branch"))


def test_use_before_def_names_the_user_first():
    [finding] = check(fx_graph("x; user producer; producer x")).findings
    assert finding.nodes == ["user", "producer"]


def test_a_met_edge_orders_nothing():
    assert found(scheduler_graph(fused(operation(0), operation(1, 0), keeps=[Edge("buf0", met=True)]))) == []


def test_a_loop_among_the_members_is_not_blamed_on_the_fusion():
    graph = scheduler_graph(fused(operation(0, 2), operation(1, 0)), operation(2, 1))
    [finding] = check(graph).findings
    assert "among the members too" in finding.evidence[-1]
    assert "fusion" not in finding.message


def test_only_the_fusion_that_closed_the_loop_is_blamed():
    graph = scheduler_graph(fused(operation(0), operation(3, 2)), fused(operation(1, 0), operation(2, 1)))
    [finding] = check(graph).findings
    assert explain(graph, finding).fusion.closed_by == ["op0_op3"]


def test_edges_are_labelled_with_kind_and_buffer():
    node = fused(operation(0), operation(1, weak=[0]), keeps=[Edge("buf0", EdgeKind.WEAK)])
    [finding] = check(scheduler_graph(node)).findings
    assert [edge.label for edge in finding.edges] == ["weak ordering buf0"]


def test_a_healthy_graph_does_not_load_networkx():
    program = (
        "import sys; from planners.dependency import check; from fxlens.model import Graph, Node;"
        "check(Graph('g', 'fx', [Node('x', 'placeholder')])); sys.exit('networkx' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
