"""Small graphs, written as text."""

from fxlens.model import Edge, EdgeKind, Graph, Node, Ref, Value, ValueKind


def fx_node(name, *inputs, target="aten.add.Tensor", shape=(4, 4)):
    op = "output" if name == "output" else "call_function" if inputs else "placeholder"
    return Node(
        name,
        op,
        target if op == "call_function" else name,
        args=[Ref(value) for value in inputs],
        reads=[Edge(value) for value in dict.fromkeys(inputs)],
        outputs=[] if op == "output" else [Value(name, ValueKind.TENSOR, "f32", shape)],
    )


def fx_graph(text, **fields):
    """`x; a x; b:aten.mul.Tensor a x` is an input and two nodes, each followed by what it reads."""
    nodes = []
    for head, *inputs in map(str.split, text.split(";")):
        name, _, target = head.partition(":")
        nodes.append(fx_node(name, *inputs, target=target or "aten.add.Tensor"))
    return Graph("graph", "fx", nodes, **fields)


def operation(number, *reads, weak=()):
    edges = [Edge(f"buf{at}") for at in reads] + [Edge(f"buf{at}", EdgeKind.WEAK, False) for at in weak]
    return Node(
        f"op{number}", "SchedulerNode", reads=edges, outputs=[Value(f"buf{number}", ValueKind.TENSOR, "f32", (4,))]
    )


def fused(*members, keeps=()):
    outputs = [value for member in members for value in member.outputs]
    own = {value.name for value in outputs}
    reads = [edge for member in members for edge in member.reads if edge.value not in own] + list(keeps)
    name = "_".join(member.name for member in members)
    return Node(name, "FusedSchedulerNode", reads=reads, outputs=outputs, members=list(members))


def scheduler_graph(*nodes, **fields):
    return Graph("graph", "scheduler", list(nodes), **fields)
