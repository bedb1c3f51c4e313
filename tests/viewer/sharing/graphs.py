"""Small uploads for the tests of sharing and reports."""

from fxlens import fxl
from fxlens.model import Bundle, Edge, Graph, Node, Ref, SourceLine, Value, ValueKind
from tests.corpus import SCHEDULER

SELF_LOOP = SCHEDULER / "self_loop" / "ir_post_fusion.txt"
"""Inductor's dump of a fused node that waits for itself."""
HEALTHY = SCHEDULER / "self_loop" / "ir_pre_fusion.txt"
"""The same model before fusion."""
SOURCE = SourceLine("/home/ada/secret_project/model.py", 41, "forward", "y = secret_sauce(x)")
MARKUP = '</script><img src=x onerror="window.pwned=1"> **bold** [a](x) :red[b] `c` ``` $d$'


def node(name, *reads, op="call_function", shape=(256,), source=SOURCE):
    """Its result takes 1 KiB."""
    return Node(
        name,
        op,
        "aten.add.Tensor" if op == "call_function" else name,
        [Ref(read) for read in reads],
        reads=[Edge(read) for read in dict.fromkeys(reads)],
        outputs=[] if op == "output" else [Value(name, ValueKind.TENSOR, "f32", shape)],
        source=source,
    )


def chain(length=3, shape=(256,), loops=(), **facts):
    """x -> n0 -> n1 ..., where the nodes numbered in `loops` also read themselves. Its peak is two results."""
    nodes = [node("x", op="placeholder")]
    for at in range(length):
        nodes.append(node(f"n{at}", nodes[-1].name, f"n{at}" if at in loops else "x", shape=shape))
    return Graph("chain", "fx", [*nodes, node("output", nodes[-1].name, op="output")], **facts)


def marked_up():
    """A self-loop with markup in every text that a user controls."""
    source = SourceLine(f"{MARKUP}.py", 1, MARKUP, f"{MARKUP} \x1b[2J")
    nodes = [node("x", op="placeholder"), node(MARKUP, "x", MARKUP, source=source), node("output", MARKUP, op="output")]
    return Bundle([Graph(MARKUP, "fx", nodes, notes=[f"{MARKUP}\n# heading\x1b]0;title\x07"])], name=MARKUP)


def saved(folder, *graphs, name="graph.fxl"):
    fxl.write(graphs[0] if isinstance(graphs[0], Bundle) else Bundle(list(graphs)), folder / name)
    return str(folder / name)
