import pytest

from fxlens.model import Graph, Node, Value, ValueKind
from fxlens.model.scheduler import BufferFacts
from planners.analysis import analyse
from tests.viewer.graphs import chain, fold
from viewer.canvas import scope
from viewer.canvas.colours import device_colour
from viewer.canvas.picture import Picture
from viewer.canvas.scene import Overlay
from viewer.charts.devices import device_figure

DEVICES = ["cpu", "cuda:0", "cuda:1", "cuda:6", "meta"]


def varied():
    graph = chain(5)
    for at, node in enumerate(graph.nodes):
        node.stream = at * 8
        placements = (f"S({at})",) if at < 3 else None
        node.outputs = [Value(node.name, ValueKind.TENSOR, "f32", (8,), device=DEVICES[at], placements=placements)]
    return graph


def legend(folding, colouring):
    overlay = Overlay(colouring=colouring, placements={"n3": ("P(sum)",), "n4": ("R",)})
    return {label: colour for colour, label in Picture(folding).scene((), overlay).legend}


@pytest.mark.parametrize("colouring", ["device", "stream", "placement"])
def test_a_label_has_its_own_colour_in_every_picture_of_a_graph(colouring):
    graph = varied()
    whole = legend(fold(graph), colouring)
    assert len(set(whole.values())) == len(graph.nodes)
    for at in range(len(graph.nodes)):
        assert legend(scope.around(graph, [at], 1, ()), colouring).items() <= whole.items()


def test_the_devices_of_one_host_differ_in_colour():
    devices = [None, "cpu", "meta", *(f"cuda:{index}" for index in range(8))]
    assert len(set(map(device_colour, devices))) == len(devices)


def test_the_device_chart_has_the_colours_of_the_canvas_and_whole_ticks():
    graph = varied()
    chart = device_figure(analyse(graph).graphs[0].memory, dark=False).to_dict()
    lines = {trace["name"].partition(",")[0]: trace["line"]["color"] for trace in chart["data"]}
    assert len(lines) > 2
    assert lines.items() <= legend(fold(graph), "device").items()
    assert chart["layout"]["xaxis"]["dtick"] == 1


@pytest.mark.parametrize(
    ("origins", "buffer_class", "rows", "kind"),
    [
        ([], None, [], "unknown"),
        (["permute_3", "view_7", "view_8", "mm_2"], None, ["mm"], "matmul, conv"),
        (["view_1", "add_4", "mul", "mean_2", "bmm"], None, ["add, mul, mean, …"], "unknown"),
        (["mm_2"], "MultiOutput", ["MultiOutput"], "view, shape"),
    ],
)
def test_a_scheduler_node_without_a_kernel_shows_what_is_known_of_it(origins, buffer_class, rows, kind):
    node = Node("op0", "SchedulerNode", outputs=[Value("buf0", buffer=BufferFacts(buffer_class))], origins=origins)
    scene = Picture(fold(Graph("simulated", "scheduler", [node]))).scene((), Overlay())
    assert [left for left, _ in scene.boxes[0].rows] == rows
    assert [label for _, label in scene.legend] == [kind]
