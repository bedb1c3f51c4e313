import random
import re
import subprocess
import sysconfig
from itertools import combinations

import networkx as nx
import pytest

from fxlens.model import Edge, Value, ValueKind
from planners.analysis import analyse
from tests.viewer.graphs import chain, decoder, exported, fold, groups
from viewer.canvas import dot, layout, scope
from viewer.canvas.boxes import SMALL_FONT, text_width
from viewer.canvas.labels import separate_labels
from viewer.canvas.picture import Picture, focus_scene
from viewer.canvas.scene import Overlay


def overlap(one, other):
    return all(one[axis] < other[axis] + other[axis + 2] and other[axis] < one[axis] + one[axis + 2] for axis in (0, 1))


def assert_nothing_overlaps(scene):
    places = [(box.x, box.y, box.width, box.height) for box in scene.boxes]
    for link in scene.links:
        if link.label and link.label_at:
            width = text_width(link.label, SMALL_FONT)
            places.append((link.label_at[0] - width / 2, link.label_at[1] - 5, width, 10))
    assert not [pair for pair in combinations(places, 2) if overlap(*pair)]


def first_layer_open():
    folding = fold(decoder())
    layer = next(group for group in groups(folding.root) if group.label == "layers.0")
    opened = {group.id for group in (*folding.groups_around(layer.start), *groups(layer))}
    return Picture(folding).scene(opened, Overlay())


def test_an_open_layer_has_the_edges_of_the_fx_graph():
    scene = first_layer_open()
    names = {box.id: box.node for box in scene.boxes if box.node}
    drawn = {
        (names[link.source], names[link.target]) for link in scene.links if {link.source, link.target} <= set(names)
    }
    edges = {(source.name, node.name) for node in exported().graph.nodes for source in node.all_input_nodes}
    assert drawn == {edge for edge in edges if set(edge) <= set(names.values())}
    assert len(drawn) > 30


def test_boxes_and_labels_keep_apart_and_frames_hold_their_boxes():
    scene = first_layer_open()
    assert_nothing_overlaps(scene)
    frames = {frame.id: frame for frame in scene.frames}
    assert frames
    for box in scene.boxes:
        if frame := frames.get(box.frame):
            assert frame.x <= box.x <= frame.x + frame.width - box.width
            assert frame.y <= box.y <= frame.y + frame.height - box.height


def attention_open():
    graph = decoder()
    folding = fold(graph)
    around = folding.groups_around(folding.slot[graph.index.position["softmax_1"]])
    return Picture(folding).scene({group.id for group in around}, Overlay())


@pytest.mark.parametrize("make", [first_layer_open, attention_open])
def test_an_edge_stays_in_the_frame_of_its_ends_and_a_chain_runs_straight_down(make):
    scene = make()
    boxes, frames = ({item.id: item for item in items} for items in (scene.boxes, scene.frames))
    straight = 0
    for link in (link for link in scene.links if not link.hidden):
        source, target, across = boxes[link.source], boxes[link.target], [x for x, _ in link.points]
        if source.frame == target.frame and (frame := frames.get(source.frame)) and not frame.is_heading:
            assert frame.x < min(across) <= max(across) < frame.x + frame.width
        if (
            target.y - source.y - source.height < 45
            and abs(source.x - target.x + (source.width - target.width) / 2) < 9
        ):
            straight += 1
            assert len(set(across)) == 1
    assert straight > 10


def test_only_the_two_innermost_of_four_nested_frames_have_outlines():
    frames = attention_open().frames
    assert len(frames) == 4
    assert [frame.title for frame in frames if not frame.is_heading] == ["−  layers.1", "−  attention"]


def test_folding_invents_no_cycle():
    assert nx.is_directed_acyclic_graph(nx.DiGraph((link.source, link.target) for link in first_layer_open().links))


def test_a_cycle_of_5000_nodes_is_a_few_boxes_in_a_marked_loop():
    graph = chain(5000, closed=True)
    (finding,) = analyse(graph).all_findings()
    scene = focus_scene(graph, finding.nodes, finding=finding)
    assert len(scene.boxes) <= 10
    assert len(nx.find_cycle(nx.DiGraph((link.source, link.target) for link in scene.links))) == len(scene.boxes)
    assert any(link.mark and (link.source, link.target) == ("node:4999", "node:0") for link in scene.links)


def test_a_self_loop_leaves_its_box_and_comes_back():
    graph = chain(3)
    graph.nodes[1].reads.append(Edge("n1"))
    (finding,) = analyse(graph).all_findings()
    scene = focus_scene(graph, finding.nodes, finding=finding)
    (loop,) = [link for link in scene.links if link.source == link.target]
    box = next(box for box in scene.boxes if box.node == "n1")
    assert loop.mark == "error"
    assert max(x for x, _ in loop.points) > box.x + box.width + 10


def test_there_is_still_a_picture_when_dot_fails(monkeypatch):
    monkeypatch.setattr(layout, "_cached_dot", lambda source: None)
    scene = first_layer_open()
    assert_nothing_overlaps(scene)
    assert all(link.points or link.hidden for link in scene.links)


@pytest.mark.parametrize(("forwards", "truth"), [(True, nx.descendants), (False, nx.ancestors)])
def test_traces_agree_with_networkx(forwards, truth):
    graph = decoder()
    edges = nx.DiGraph((source.name, node.name) for node in exported().graph.nodes for source in node.all_input_nodes)
    folding = scope.traced(graph, graph.index.position["softmax_3"], forwards, ())
    assert {node.name for node in folding.nodes} == truth(edges, "softmax_3") | {"softmax_3"}
    path = scope.shortest_path(graph, graph.index.position["softmax_9"], graph.index.position["softmax_3"])
    assert len(path) == len(nx.shortest_path(edges, "softmax_3", "softmax_9"))


def test_a_box_grows_by_its_badges_and_a_mark_has_a_sign_beside_its_other_badges():
    picture = Picture(fold(chain(3)))
    bare = picture.scene((), Overlay()).boxes[1]
    box = picture.scene((), Overlay(marks={"n1": "added"}, comments={"n1": 12})).boxes[1]
    assert [badge.text for badge in box.badges] == ["+", "✎ 12"]
    assert box.width > bare.width
    assert box.width > text_width(box.title, SMALL_FONT) + sum(badge.width for badge in box.badges)


def tangle(seed):
    chance = random.Random(seed)
    graph = chain(36)
    for at, node in enumerate(graph.nodes):
        node.outputs = [Value(node.name, ValueKind.TENSOR, "f32", (2, 64, 128, 16))]
        node.reads = [Edge(f"n{other}") for other in chance.sample(range(at), min(at, 2))]
    return graph


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_are_in_the_way_move_along_their_edges_and_few_are_left_out(seed):
    scene = Picture(fold(tangle(seed))).scene((), Overlay())
    assert_nothing_overlaps(scene)
    drawn = [link for link in scene.links if link.label_at]
    for link in drawn:
        link.label_at = link.points[0]
    separate_labels(scene)
    assert_nothing_overlaps(scene)
    kept = [link for link in drawn if link.label_at]
    assert len(kept) > 0.9 * len(drawn) > 40
    assert all(link.points[0][1] <= link.label_at[1] <= link.points[-1][1] for link in kept)


def with_a_hub(length):
    """Every node reads n0, and the last one reads them all."""
    graph = chain(length)
    graph.nodes[0].outputs = [Value("n0", ValueKind.TENSOR, "f32", (64, 64))]
    for node in graph.nodes[2:]:
        node.reads.append(Edge("n0"))
    graph.nodes[-1].reads = [Edge(node.name) for node in graph.nodes[:-1]]
    return graph


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("centre", ["n0", "n150", "n299"])
def test_a_focus_counts_the_neighbours_that_it_leaves_out(centre, depth):
    graph = with_a_hub(300)
    edges = nx.DiGraph((edge.value, node.name) for node in graph.nodes for edge in node.reads)
    scene = focus_scene(graph, [centre], depth)
    drawn = {box.node for box in scene.boxes}
    for box in scene.boxes:
        sides = {"input": edges.predecessors(box.node), "user": edges.successors(box.node)}
        missing = {noun: number for noun, side in sides.items() if (number := len(set(side) - drawn))}
        said = {noun: int(number) for number, noun in re.findall(r"\+(\d+) more (input|user)", str(box.rows))}
        if said or box.node == centre:
            assert said == missing


def test_a_focus_that_holds_all_neighbours_says_nothing_of_the_rest():
    assert "not drawn" not in str(focus_scene(chain(30), ["n15"], 2).boxes)


def test_a_node_names_the_input_whose_edge_from_a_hub_is_hidden():
    scene = Picture(fold(with_a_hub(20))).scene((), Overlay())
    hidden = {link.target for link in scene.links if link.hidden and link.source == "node:0"}
    assert len(hidden) > 10
    assert {box.id for box in scene.boxes if ("n0", "f32[64, 64]") in box.rows} == hidden


def test_graphviz_starts_in_a_checkout_that_is_not_installed(monkeypatch):
    commands = []
    monkeypatch.setattr(dot.subprocess, "Popen", lambda command, **_: commands.append(command))
    dot._start()
    monkeypatch.undo()
    python, *arguments = commands[0]
    # Without `site`, Python finds the libraries that PYTHONPATH names, but no editable install of fxlens.
    libraries = {"PYTHONPATH": sysconfig.get_path("platlib")}
    done = subprocess.run([python, "-S", *arguments], input=b"digraph { a }\n", env=libraries, capture_output=True)
    assert b'"bb"' in done.stdout, done.stderr
