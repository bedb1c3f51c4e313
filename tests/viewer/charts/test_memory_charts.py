import random

from fxlens.model import Graph, Node
from fxlens.model.graph import Declarations, WorkspaceDeclaration
from planners.findings import Finding, Severity
from planners.memory.alive import describe
from planners.memory.profile import Block, MemoryProfile
from planners.memory.timeline import Timeline
from viewer.charts.alive import treemap_figure
from viewer.charts.memory import timeline_figure

SPIKE = 12_345


def timeline(nodes=20_000, unknown=0, name="n", **graph_fields):
    chance = random.Random(0)
    curve = [5000 if at == SPIKE else chance.randint(1, 1000) for at in range(nodes)]
    made = [Node(f"{name}{at}", "call_function", module=f"layers.{at % 2}") for at in range(nodes)]
    blocks = [Block(f"{name}{at}", size, at, at) for at, size in enumerate(curve)]
    profile = MemoryProfile(curve, max(curve), curve.index(max(curve)), 100, unknown, blocks)
    return Timeline.of(Graph("g", "fx", made, **graph_fields), profile)


def trace(figure, name):
    return next(found for found in figure.to_dict()["data"] if found.get("name", "").startswith(name))


def labels(figure):
    return " ".join(label["text"] for label in figure.to_dict()["layout"]["annotations"])


def test_thinning_keeps_the_peak_and_zooming_shows_every_node():
    large = timeline()
    whole = trace(timeline_figure(large), "Alive")
    assert len(whole["x"]) <= 2005
    assert whole["y"][list(whole["x"]).index(SPIKE)] == 5100
    assert list(trace(timeline_figure(large, span=(500, 900)), "Alive")["x"]) == list(range(500, 901))


def test_the_budget_counts_what_is_resident_and_the_workspace():
    declared = Declarations(workspace=WorkspaceDeclaration(effective_bytes=1024, contexts=2))
    figure = timeline_figure(timeline(declarations=declared), budget=7147)
    assert f"first exceeded at n{SPIKE}" in labels(figure)
    assert set(trace(figure, "Workspace")["y"]) == {2048}
    assert "exceeded" not in labels(timeline_figure(timeline(declarations=declared), budget=7148))


def test_a_lower_bound_is_labelled_findings_are_marked_and_names_stay_text():
    (part,) = timeline(10, unknown=1, name="<b onclick=x>").parts
    figure = timeline_figure(
        Timeline.of(part.graph, part.profile), [[Finding("cycle", Severity.ERROR, ["<b onclick=x>3"], "")]], False
    )
    assert "at least" in labels(figure)
    assert list(trace(figure, "Error")["x"]) == [3]
    assert "<b onclick" not in str(figure.to_dict())


def test_a_module_tile_is_the_sum_of_its_tensors():
    small = timeline(6)
    (tiles,) = treemap_figure([describe(small, block) for block in small.blocks], dark=False).to_dict()["data"]
    sizes = {label.split(" · ")[0]: size for label, size in zip(tiles["labels"], tiles["values"], strict=True)}
    assert (sizes["All"], sizes["1"]) == (sum(small.curve), sum(small.curve[1::2]))


def test_the_plot_starts_after_the_inputs_unless_the_peak_is_among_them():
    for inputs, start in ((5000, 5000), (15_000, SPIKE)):
        large = timeline()
        for node in large.parts[0].graph.nodes[:inputs]:
            node.op = "placeholder"
        assert trace(timeline_figure(large, selected=3), "Alive")["x"][0] == start
