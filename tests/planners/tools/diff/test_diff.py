import random

import pytest
import torch
from msgspec.structs import replace

import fxlens
from fxlens.capturing.live import bundle_of
from fxlens.model import Bundle, Edge, Graph
from planners.analysis import analyse
from planners.tools.diff import Side, compare, pair_graphs
from tests.corpus import SCHEDULER
from tests.planners.dependency import real
from tests.planners.dependency.graphs import fx_graph, fx_node, operation, scheduler_graph
from tests.planners.dependency.real import aten


def diff_of(before, after):
    return compare(Side(before), Side(after))


def renumbered(module, seed=0):
    """Deals the names out anew, so that every name misleads."""
    nodes = real.calls(module)
    for node, name in zip(nodes, random.Random(seed).sample([node.name for node in nodes], len(nodes)), strict=True):
        node.name = name
    return real.read(module)


def names(diff, kind):
    return {name for change in diff.changes if change.kind == kind for name in change.after or change.before}


@pytest.fixture(scope="module")
def original():
    return real.read(real.transformer())


def test_renumbering_alone_is_no_change(original):
    diff = diff_of(original, renumbered(real.transformer()))
    assert diff.is_empty and diff.matched == len(original.nodes)


@pytest.mark.parametrize("seed", range(12))
def test_inserted_nodes_are_found_exactly(original, seed):
    module = real.transformer()
    for node in random.Random(seed).sample([node for node in real.calls(module) if node.users], 4):
        real.wrap(module, node, aten.neg.default, spare_first=True)
    added = real.calls(module, aten.neg.default)
    after = renumbered(module, seed)
    diff = diff_of(original, after)
    assert set(diff.counts) == {"added", "rewired"}
    assert names(diff, "added") == {node.name for node in added}
    assert names(diff, "rewired") == {user.name for node in added for user in node.users} - names(diff, "added")
    assert diff_of(after, original).counts == {"removed": 4, "rewired": diff.counts["rewired"]}


def test_a_residual_wired_to_the_wrong_layer(original):
    module = real.transformer()
    sums = real.calls(module, aten.add.Tensor)
    sums[3].update_arg(0, sums[1].args[0])
    diff = diff_of(original, renumbered(module))
    assert [(change.kind, change.after) for change in diff.changes] == [("rewired", [sums[3].name])]


def test_a_moved_node_is_only_reordered(original):
    module = real.transformer()
    moved = real.calls(module, aten.t.default)[-1]
    real.calls(module)[0].append(moved.args[0])
    moved.args[0].append(moved)
    diff = diff_of(original, renumbered(module))
    assert diff.counts == {"reordered": 2} and moved.name in names(diff, "reordered")


def test_one_more_layer_is_only_added(original):
    after = real.read(real.transformer(layers=4))
    counts = diff_of(original, after).counts
    assert counts["added"] == len(after.nodes) - len(original.nodes)
    assert "removed" not in counts and counts["rewired"] <= 3


def test_other_sizes_and_dtypes_keep_every_node(original):
    assert set(diff_of(original, real.read(real.transformer(batch=3))).counts) == {"shape", "arguments"}
    assert set(diff_of(original, real.read(real.transformer(dtype=torch.float64))).counts) == {"dtype"}


def test_placements_count_but_unknowns_and_the_names_of_symbols_do_not():
    def graph(**facts):
        node = fx_node("x")
        return Graph("g", "fx", [replace(node, outputs=[replace(node.outputs[0], **facts)])])

    assert diff_of(graph(placements=("R",)), graph(placements=("S(0)",))).counts == {"placement": 1}
    assert diff_of(graph(shape=("s77", 4)), graph(shape=("s27", 4))).is_empty
    assert diff_of(graph(), graph(shape=None, dtype=None)).is_empty


def test_swapped_operands_are_rewired():
    assert diff_of(fx_graph("x; y; a x y; output a"), fx_graph("x; y; a y x; output a")).counts == {"rewired": 1}


def test_fusion_and_the_finding_that_came_with_it():
    folder = SCHEDULER / "self_loop"
    bundle = Bundle([fxlens.load(folder / f"ir_{stage}_fusion.txt").graphs[0] for stage in ("pre", "post")])
    before, after = (Side(*pair) for pair in zip(bundle.graphs, analyse(bundle).graphs, strict=True))
    diff = compare(before, after)
    assert [(change.kind, change.before) for change in diff.changes] == [("fused", ["op1", "op2", "op3", "op4"])]
    assert [finding.rule for finding in diff.appeared] == ["self-loop"]
    assert [finding.rule for finding in compare(after, before).vanished] == ["self-loop"]
    assert compare(after, after).is_empty


def test_a_lost_weak_edge_counts_only_if_it_ordered_something():
    def graph(*reads, weak=()):
        return scheduler_graph(operation(0), operation(1, *reads, weak=weak))

    assert diff_of(graph(weak=[0]), graph()).counts == {"rewired": 1}
    assert diff_of(graph(0, weak=[0]), graph(0)).is_empty


def test_a_change_inside_a_subgraph():
    def graph(key, body):
        outer = fx_graph("x; body x; output body", subgraphs={key: fx_graph(body)})
        outer.nodes[1] = replace(outer.nodes[1], op="get_attr", target=key, args=[], reads=[])
        outer.nodes[2].reads = [Edge("body")]
        return outer

    diff = diff_of(graph("true_graph_0", "x; output x"), graph("true_graph_1", "x; a x; output a"))
    assert {(change.kind, change.subgraph) for change in diff.changes} == {
        ("added", ("true_graph_1",)),
        ("rewired", ("true_graph_1",)),
    }


def test_a_read_moved_across_a_write_appears_as_a_finding():
    before = fx_graph("x; r:aten.sin.default x; w:aten.relu_.default x; output r w")
    after = fx_graph("x; w2:aten.relu_.default x; r2:aten.sin.default x; output r2 w2")
    assert [finding.rule for finding in diff_of(before, after).appeared] == ["mutation-reordered"]


def test_graphs_are_paired_by_stage_and_phase():
    def graph(stage, phase):
        return fx_graph("x", stage=stage, phase=phase)

    before = [graph("aot", "forward"), graph("aot", "backward"), graph("post_grad", "forward")]
    assert pair_graphs(before, [graph("aot", "backward"), graph("dynamo", None), graph("aot", "forward")]) == [
        (1, 0),
        (0, 2),
    ]


def test_a_longer_list_of_saved_tensors_does_not_mix_up_the_layers():
    def layers(scaled):
        """As a training graph does, it returns its weights."""
        inputs, lines, last = [], [], "x"
        for at in range(12):
            inputs += [f"w{at}", *[f"s{at}"] * scaled]
            lines += [f"m{at}:aten.mm.default {last} w{at}", *[f"k{at}:aten.mul.Tensor m{at} s{at}"] * scaled]
            lines.append(f"r{at}:aten.relu.default {'k' if scaled else 'm'}{at}")
            last = f"r{at}"
            for op in ("sin", "cos", "exp", "neg"):
                lines.append(f"{op}{at}:aten.{op}.default {last}")
                last = f"{op}{at}"
        return fx_graph("; ".join(["x", *inputs, *lines, f"output {last} {' '.join(inputs)}"]))

    diff = diff_of(layers(False), layers(True))
    assert diff.counts == {"added": 24, "rewired": 13}


def test_a_replaced_input_with_the_same_name_is_told_apart():
    before, after = (fx_graph(f"x; a:aten.{op}.default x; b:aten.cos.default a; output b") for op in ("relu", "gelu"))
    details = [change.detail for change in diff_of(before, after).changes if change.kind == "rewired"]
    assert details == ["reads the new a in place of the old a"]


def branches(order, **edits):
    """Identical branches from one input. `b2="sin cos"` gives the third other ops than its twins'."""
    lines, ends = ["x"], {}
    for branch in order:
        last = "x"
        for op in edits.get(f"b{branch}", "sin relu sin cos").split():
            lines.append(f"n{len(lines)}:aten.{op}.default {last}")
            last = f"n{len(lines) - 1}"
        ends[branch] = last
    return fx_graph("; ".join([*lines, f"output {' '.join(ends[branch] for branch in sorted(ends))}"]))


@pytest.mark.parametrize(("one", "other"), [(0, 1), (1, 4), (5, 2)])
@pytest.mark.parametrize("shorter", ["relu sin cos", "sin sin cos", "sin relu sin"])
@pytest.mark.parametrize("longer", ["sin neg relu sin cos", "sin relu sin neg cos"])
def test_edits_in_two_of_several_identical_branches(one, other, shorter, longer):
    diff = diff_of(branches(range(6)), branches(range(6), **{f"b{one}": shorter, f"b{other}": longer}))
    assert diff.counts == {"added": 1, "removed": 1, "rewired": 2}


def test_identical_branches_that_changed_places_are_not_called_rewired():
    diff = diff_of(branches(range(6)), branches([1, 0, 2, 3, 4, 5], b4="sin neg relu sin cos"))
    assert diff.counts == {"added": 1, "rewired": 1, "reordered": 4}


def test_one_changed_result_does_not_shift_the_partners_of_the_others():
    def layers(*skipped):
        lines, ends, joined = ["x"], [], "x"
        for layer in range(200):
            for branch in range(3):
                last = joined
                for op in ("sin", "relu", "exp", "neg", "cos"):
                    if (name := f"{op}_{layer}_{branch}") not in skipped:
                        lines.append(f"{name}:aten.{op}.default {last}")
                        last = name
                ends.append(last)
            lines.append(f"{(joined := f'cat{layer}')}:aten.cat.default {' '.join(ends[-3:])}")
        return fx_graph("; ".join([*lines, f"output {' '.join(ends)}"]))

    assert diff_of(layers(), layers("cos_1_2", "cos_100_0", "relu_198_0")).counts == {"removed": 3, "rewired": 4}


def traced_modules(*modules):
    return torch.fx.symbolic_trace(torch.nn.Sequential(*modules))


@pytest.mark.parametrize("gone", range(4))
def test_a_removed_module_call_is_not_taken_for_its_neighbour(gone):
    module = traced_modules(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Dropout(), torch.nn.Tanh())
    (before,) = bundle_of(module).graphs
    call = module.graph.find_nodes(op="call_module")[gone]
    call.replace_all_uses_with(call.args[0])
    module.graph.erase_node(call)
    diff = diff_of(before, bundle_of(module).graphs[0])
    assert sorted(change.kind for change in diff.changes) == ["removed", "rewired"]
    assert names(diff, "removed") == {call.name}


@pytest.mark.parametrize(
    ("swapped", "expected"),
    [(torch.nn.GELU(), [("op", "Dropout → GELU")]), (torch.nn.Dropout(0.25), [("arguments", "p 0.5 → 0.25")])],
)
def test_a_module_swapped_under_the_same_path_is_a_change(swapped, expected):
    before, after = (bundle_of(traced_modules(module)).graphs[0] for module in (torch.nn.Dropout(0.5), swapped))
    assert [(change.kind, change.detail) for change in diff_of(before, after).changes] == expected


def test_modules_are_the_same_in_a_pickle_and_in_a_capture(tmp_path):
    module = traced_modules(torch.nn.Conv2d(2, 2, 3), torch.nn.BatchNorm2d(2), torch.nn.MaxPool2d(2), torch.nn.GELU())
    torch.save(module, tmp_path / "module.pt")
    assert diff_of(bundle_of(module).graphs[0], fxlens.load(tmp_path / "module.pt").graphs[0]).is_empty
