import pytest
import torch
from msgspec.structs import replace

import fxlens
from benchmarks.node_by_node import measured_curve
from fxlens.capturing.live import bundle_of
from fxlens.model import Edge, Node, Value
from planners.findings import NotChecked
from tests.corpus import SAMPLES
from tests.viewer.graphs import LAYERS, chain, decoder, exported
from tests.viewer.ui.contexts import opened
from viewer.canvas.colours import colour_label
from viewer.canvas.scene import Peak
from viewer.ui.kit.events import handle
from viewer.ui.kit.viewport import Viewport
from viewer.ui.page.findings_pane import _coverage
from viewer.ui.page.graph_pane import _hits


def boxes_after(context, *events):
    for event in events:
        handle(context, event)
        Viewport(context)
    return Viewport(context).scene({}).boxes


def names(boxes):
    return {box.node for box in boxes if box.node}


def test_a_large_healthy_graph_opens_folded_with_its_peak_one_click_away():
    context = opened(decoder())
    assert context.view.node is None
    handle(context, {"type": "peak"})
    peak = context.graph.nodes[context.analysis.memory.peak_position].name
    assert context.view.node == peak
    assert peak in names(boxes_after(context))


def test_the_large_graphs_of_a_training_step_fold_to_a_few_boxes():
    large = [graph for graph in training_step() if len(graph.nodes) > 100]
    assert large
    for graph in large:
        assert len(boxes_after(opened(graph), {"type": "fold-to", "depth": 0})) <= 12


def test_a_search_starts_at_a_node_of_that_name_and_not_at_its_source_line():
    context = opened(decoder())
    handle(context, {"type": "search", "text": "layers.7 softmax", "step": 1})
    assert context.view.node == "softmax_7"


def test_a_search_steps_into_subgraphs_and_out_again():
    class Branches(torch.nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: x.sin().cos(), lambda x: x.sin().sin(), (x.sin(),))

    program = torch.export.export(Branches(), (torch.ones(3),))
    places = [
        ((name,) if name else (), node.name)
        for name, module in program.graph_module.named_modules()
        for node in module.graph.nodes
        if node.target is torch.ops.aten.sin.default
    ]
    context = opened(bundle_of(program).graphs[0])
    seen = []
    for step in (1, 1, 1, 1, 1, -1, -1):
        boxes_after(context, {"type": "search", "text": "op:aten.sin", "step": step})
        seen.append((context.view.subgraph, context.view.node))
    assert seen == [*places, places[0], places[3], places[2]]
    assert _hits(context) == "3 of 4, 3 in subgraphs"
    handle(context, {"type": "search", "text": "op:aten.cos", "step": 1})
    assert (context.view.subgraph, context.view.node) == (("true_graph_0",), "cos")


def test_stepping_through_hits_shows_each_and_keeps_the_picture_small():
    context = opened(decoder())
    seen = []
    for _ in range(LAYERS):
        boxes = boxes_after(context, {"type": "search", "text": "op:softmax", "step": 1})
        assert context.view.node in names(boxes)
        assert len(boxes) <= 250
        seen.append(context.view.node)
    assert seen == ["softmax", *(f"softmax_{layer}" for layer in range(1, LAYERS))]


def test_the_group_around_the_selection_stays_folded_once_folded():
    context = opened(decoder())
    before = boxes_after(context)
    folded = boxes_after(context, {"type": "fold"})
    assert context.view.node not in names(folded)
    assert boxes_after(context, {"type": "toggle", "group": Viewport(context).selected_id}) == before


@pytest.mark.parametrize("way", ["peak", "search", "jump"])
def test_choosing_the_selected_node_again_unfolds_it(way):
    context = opened(decoder())
    context.select_peak()
    peak = context.view.node
    assert peak not in names(boxes_after(context, {"type": "fold-to", "depth": 0}))
    assert peak in names(boxes_after(context, {"type": way, "text": peak, "step": 1, "name": peak, "graph": None}))


def test_only_a_small_graph_opens_unfolded():
    for size, is_whole in ((30, True), (70, False)):
        graph = chain(size)
        for at, node in enumerate(graph.nodes):
            node.module = f"part_{'abcdefg'[at // 10]}"
        assert all(box.node for box in boxes_after(opened(graph))) == is_whole


def test_folded_groups_account_for_the_peak():
    context = opened(decoder())
    stack = next(box for box in boxes_after(context, {"type": "fold-to", "depth": 0}) if box.stacked)
    peak = max(measured_curve(exported().module(), exported().example_inputs[0]))
    outside = 2 * 64 * 32 * 4 + 64 * 64 * 4  # The embedded tokens and the mask. The first layer holds the rest.
    assert stack.rows[0][1] == f"{1 - outside / peak:.0%} of peak"


def test_a_neighbour_keeps_the_finding_and_a_far_node_leaves_it():
    graph = chain(300)
    graph.nodes[100].reads.append(graph.nodes[103].reads[0])
    context = opened(graph)
    assert names(boxes_after(context, {"type": "node", "name": "n99"})) == {f"n{at}" for at in range(99, 104)}
    assert context.finding.rule == "cycle"
    assert "n250" in names(boxes_after(context, {"type": "jump", "name": "n250", "graph": None}))
    assert context.finding is None
    boxes_after(context, {"type": "node", "name": "n101"})
    assert context.finding.rule == "cycle"


def test_a_focus_shows_the_nodes_within_its_depth_and_a_path_those_between_its_ends():
    context = opened(chain(300))
    events = [{"type": "node", "name": "n50"}, {"type": "mode", "mode": "focus"}, {"type": "depth", "depth": 3}]
    assert names(boxes_after(context, *events)) == {f"n{at}" for at in range(47, 54)}
    events = [{"type": "mode", "mode": "path"}, {"type": "node", "name": "n54"}]
    assert names(boxes_after(context, *events)) == {f"n{at}" for at in range(50, 55)}


@pytest.mark.parametrize(
    "event",
    [{}, {"type": "graph", "graph": 7}, {"type": "toggle", "group": "x:999999-1"}, {"type": "depth", "depth": 10**9}],
)
def test_an_event_that_makes_no_sense_changes_no_picture(event):
    context = opened(chain(300))
    assert boxes_after(context) == boxes_after(context, event)


def training_step():
    return fxlens.load(SAMPLES["transformer"].path).graphs


def test_all_of_the_peak_is_charged_to_ops_also_in_a_backward():
    for graph in training_step():
        profile = opened(graph).analysis.memory
        held = Peak.of(graph, profile).held
        assert sum(size for at, size in held if graph.nodes[at].op != "placeholder") == profile.peak_bytes


def test_a_module_that_holds_nearly_everything_starts_open():
    graph = decoder()
    for node in graph.nodes:
        node.module = f"model.{node.module or 'rest'}"
    tail = [
        Node(f"loss{at}", "call_function", "aten.neg.default", reads=[Edge("softmax")], outputs=[Value(f"loss{at}")])
        for at in range(5)
    ]
    context = opened(replace(graph, nodes=[*graph.nodes, *tail]))
    context.select_node("loss0")
    assert any(box.stacked for box in boxes_after(context))


def test_a_fallback_kernel_is_coloured_by_its_op_and_not_its_overload():
    kernel = Node("op0", "FallbackKernel", "aten._scaled_dot_product_flash_attention_for_cpu.default")
    assert colour_label("kind", chain(1), kernel, {}) == "attention"


def test_a_pass_that_found_a_fault_is_not_called_unchecked():
    assert "Not checked: sharding" in str(_coverage(opened(chain(3)), is_complete=True))
    plan = fxlens.load(SAMPLES["wrong_cluster"].path)
    context = opened(plan.graphs[0])
    context.analysis.not_checked.append(NotChecked("sharding", "One op has no strategy."))
    assert "Partly checked: sharding" in str(_coverage(context, is_complete=True))
