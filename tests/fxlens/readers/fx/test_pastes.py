"""Parts of graphs as they stand in bug reports, and output that was stored as JSON."""

import json
import sys
from types import SimpleNamespace

import pytest
import torch

from fxlens import Unreadable
from fxlens.model import Graph
from fxlens.model.notes import NoteKind
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from planners.analysis import analyse
from planners.completeness import omissions


def chain(left, right):
    early = torch.relu(left * 2)
    gain = torch.nn.functional.softmax(right, dim=-1)
    late = torch.nn.functional.linear(early.sin(), gain)[:, 1:]
    return (late + early.sum()).to(torch.float16)


def traced(misplaced: bool = False) -> torch.fx.GraphModule:
    gm = torch.fx.symbolic_trace(chain)
    if misplaced:
        nodes = {node.name: node for node in gm.graph.nodes}
        nodes["linear"].append(nodes["sin"])
        gm.recompile()
    return gm


@pytest.fixture(autouse=True)
def tabulate(monkeypatch):
    """Stands in for the library to which print_tabular() hands its rows."""

    def table(rows, headers):
        cells = [headers, *([str(cell) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

    monkeypatch.setitem(sys.modules, "tabulate", SimpleNamespace(tabulate=table))


def printed(gm: torch.fx.GraphModule, form: str, capsys) -> list[str]:
    if form == "table":
        gm.graph.print_tabular()
    text = {"table": capsys.readouterr().out, "listing": str(gm.graph), "code": gm.code}[form]
    return text.strip().split("\n")


def read(text: str):
    return read_sources([Source.from_text("report.md", text)])


def errors(bundle) -> list[tuple[str, list[str]]]:
    return [(each.rule, each.nodes) for each in analyse(bundle).all_findings() if each.severity == "error"]


def calls(graph: Graph) -> dict[str, set[str]]:
    return {node.name: {edge.value for edge in node.reads} for node in graph.nodes if node.op.startswith("call_")}


def true_calls(gm: torch.fx.GraphModule) -> dict[str, set[str]]:
    return {node.name: {other.name for other in node.all_input_nodes} for node in gm.graph.nodes}


CUTS = {
    "no return": (lambda lines: lines[:-2], NoteKind.CUT_OFF),
    "dots at the end": (lambda lines: [*lines[:-2], "    ..."], NoteKind.CUT_OFF),
    "dots in the middle": (lambda lines: [*lines[:-10], "    ...", *lines[-7:]], NoteKind.CUT_OFF),
    "words in the middle": (lambda lines: [*lines[:-10], "[3 lines omitted]", *lines[-7:]], NoteKind.CUT_OFF),
    "no start": (lambda lines: lines[-7:], NoteKind.START_MISSING),
    "neither end": (lambda lines: lines[-7:-2], NoteKind.START_MISSING),
}


@pytest.mark.parametrize("form", ["listing", "code", "table"])
@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("misplaced", [False, True])
def test_an_excerpt_has_the_faults_that_it_shows_and_no_others(form, cut, misplaced, capsys):
    gm, (shorten, kind) = traced(misplaced), CUTS[cut]
    excerpt = "\n".join(shorten(printed(gm, form, capsys)))
    bundle = read(f"My pass fails:\n\n```\n{excerpt}\n```\n\nI call it with\nleft = torch.ones(3)\n")
    [graph] = bundle.graphs
    assert {"sin", "linear", "sum_1"} <= calls(graph).keys()
    assert calls(graph).items() <= true_calls(gm).items()
    assert errors(bundle) == ([("use-before-def", ["linear", "sin"])] if misplaced else [])
    assert kind in [omission.kind for omission in omissions(bundle, analyse(bundle))]


def test_a_table_is_the_same_graph_as_the_listing(capsys):
    gm = traced()
    table, listing = (read("\n".join(printed(gm, form, capsys))).graphs[0] for form in ("table", "listing"))
    assert (table.nodes, table.notes) == (listing.nodes, [])


def test_a_text_that_stops_anywhere_has_no_fault():
    code = torch.fx.symbolic_trace(lambda x: (y := x * x * x) * y * y + x).code.strip()
    for length in range(code.index("mul_2"), code.index("return")):
        assert errors(read(code[:length])) == [], length


def test_two_excerpts_of_one_graph_are_not_joined(capsys):
    lines = printed(traced(), "code", capsys)
    bundle = read("\n".join([*lines[-7:-3], "and before that", *lines[1:4], ""]))
    assert (len(bundle.graphs), errors(bundle)) == (2, [])


def test_a_log_that_shows_only_a_part_of_one_graph_gives_that_part(capsys):
    lines = ["TRACED GRAPH", " ===== AFTER POST GRAD =====", *printed(traced(True), "code", capsys)[:-2]]
    bundle = read("".join(f"[0/0] [__post_grad_graphs] {line}\n" for line in lines))
    assert errors(bundle) == [("use-before-def", ["linear", "sin"])]


def test_a_rank_whose_graph_is_cut_short_is_not_blamed():
    lines = ["def forward(self, x):", "    a = x.sin();  x = None"]
    for source, result in ("ab", "cd"):
        lines += [
            f"    {result} = torch.ops._c10d_functional.all_reduce.default({source}, 'sum', '0');  {source} = None"
        ]
        lines += [f"    {chr(ord(result) + 1)} = torch.ops._c10d_functional.wait_tensor.default({result})"]
    texts = [[*lines, "    return e"], lines[:4]]
    bundle = read("".join(f"[rank{rank}]:{line}\n" for rank, text in enumerate(texts) for line in text))
    assert ([graph.rank for graph in bundle.graphs], errors(bundle)) == ([0, 1], [])


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("RuntimeError: Argument 'a' of Node 'b' was used before it has been defined!", "print_readable"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "--steps 1"),
        ("[rank1]:[E ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout", "torchrun"),
        ("RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv", "torchrun"),
        ("[rank1]: torch._inductor.exc.InductorError: KeyError: 'op7'", "crash.fxl"),
        (
            'Traceback (most recent call last):\n  File "<eval_with_key>.0", line 5\n    b = a + 1;  a = None\n',
            "crash.fxl",
        ),
    ],
)
def test_a_bare_error_message_is_told_how_to_get_the_graph(message, advice):
    with pytest.raises(Unreadable, match=f"error message, and holds no graph.*{advice}"):
        read(message)


def as_docker_log(text: str) -> str:
    chunks = [part for line in text.splitlines(keepends=True) for part in (line[:30], line[30:]) if part]
    return "".join(json.dumps({"log": chunk, "stream": "stdout"}) + "\n" for chunk in chunks)


def as_notebook(text: str) -> str:
    outputs = [{"output_type": "stream", "name": "stdout", "text": [part]} for part in (text[:50], text[50:])]
    outputs.append({"output_type": "execute_result", "data": {"text/plain": [repr(text)]}})
    cell = {"cell_type": "code", "source": ["def forward(self, x):\n", "    return x\n"], "outputs": outputs}
    return json.dumps({"cells": [cell], "nbformat": 4}, indent=1)


@pytest.mark.parametrize(
    "store",
    [
        as_docker_log,
        as_notebook,
        lambda text: as_notebook(text).replace('"nbformat"', '"metadata": {"loss": NaN}, "nbformat"'),
        lambda text: "".join(json.dumps({"level": "INFO", "message": line}) + "\n" for line in text.splitlines()),
        lambda text: json.dumps({"msg": text}),
        lambda text: json.dumps([{"textPayload": line} for line in text.splitlines()], indent=2),
        lambda text: json.dumps(
            {"cells": [{"cell_type": "code", "outputs": [{"traceback": ["\x1b[31mError", text]}]}]}
        ),
    ],
)
def test_output_that_was_stored_as_json_gives_the_same_graph(store):
    text = traced(True).print_readable(print_output=False)
    [graph] = read(store(text)).graphs
    assert (graph.nodes, graph.notes) == (read(text).graphs[0].nodes, [])


def test_a_notebook_that_is_cut_off_says_so():
    with pytest.raises(Unreadable, match="notebook is damaged or cut off"):
        read(as_notebook(traced().code)[:-40])


def test_the_records_of_a_json_log_keep_their_ranks_apart():
    lines = traced().code.strip().split("\n")
    bundle = read("\n".join(json.dumps({"rank": rank, "message": line}) for line in lines for rank in (0, 1)))
    assert [(graph.rank, len(graph.nodes)) for graph in bundle.graphs] == [(0, len(lines) + 1), (1, len(lines) + 1)]


def test_a_line_that_the_reporter_points_at_is_still_a_node():
    code = traced().code
    assert read(code.replace("    sin =", ">>> sin =")).graphs[0].nodes == read(code).graphs[0].nodes


def test_code_that_calls_its_module_root_has_no_dangling_input():
    gm = torch.fx.symbolic_trace(torch.nn.Linear(2, 2))
    [graph] = read(gm.graph.python_code("root").src).graphs
    assert [node.op for node in graph.nodes] == [node.op for node in gm.graph.nodes]
