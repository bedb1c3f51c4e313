"""A compile or an export that fails while it is still tracing, before any backend has seen a graph."""

import inspect

import pytest
import torch
from torch import nn

from planners.analysis import analyse
from viewer.service.sharing.privacy import without_source


class Mismatched(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 32), nn.Linear(30, 4)

    def forward(self, x):
        output = self.up(x).relu()
        return self.down(output)  # fails


class Branching(nn.Module):
    def forward(self, x):
        hidden = x.relu()
        if hidden.sum() > 0:  # fails
            return hidden
        return x


def failing_line(model):
    lines, first = inspect.getsourcelines(model)
    return first + next(at for at, line in enumerate(lines) if "# fails" in line)


TRACERS = {
    "compile": lambda model, x: torch.compile(model, backend="eager", fullgraph=True)(x),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False),
    "symbolic_trace": lambda model, x: torch.fx.symbolic_trace(model),
}
CAUSES = {Mismatched: "[4, 32] X [30, 4]", Branching: ""}


@pytest.mark.parametrize(
    ("tracer", "model"),
    [(tracer, model) for tracer in TRACERS for model in CAUSES if (tracer, model) != ("symbolic_trace", Mismatched)],
)
def test_the_finding_names_the_line_and_shows_the_graph_up_to_it(capturing, tracer, model):
    with pytest.raises(Exception) as raised, capturing() as captured:
        TRACERS[tracer](nn.Sequential(nn.Tanh(), model()), torch.ones(4, 16))
    (finding,) = analyse(captured.bundle).all_findings()
    assert finding.rule == "unexplained-crash"
    assert f"test_failed_traces.py:{failing_line(model)} with {raised.type.__name__}" in finding.message
    assert CAUSES[model] in finding.message and "FakeTensor" not in finding.message
    graph = captured.graphs[finding.graphs[0]]
    assert any("relu" in node.target for node in graph.nodes)
    assert [node.source.line for node in graph.nodes if node.name in finding.nodes] == [failing_line(model)]


def test_a_trace_that_the_program_survives_is_not_blamed_for_a_later_exception(capturing):
    with pytest.raises(KeyError), capturing() as captured:
        with pytest.raises(torch._dynamo.exc.Unsupported):
            TRACERS["compile"](Branching(), torch.ones(4))
        try:
            raise KeyError("the program's own")
        except KeyError:
            torch.compile(torch.sin, backend="eager")(torch.ones(4))
            raise
    assert len(captured.graphs) == 1
    assert analyse(captured.bundle).all_findings() == []


@pytest.mark.parametrize("tracer", TRACERS)
def test_what_a_handler_raises_is_not_put_on_the_traced_line(capturing, tracer):
    with pytest.raises(KeyError) as raised, capturing() as captured:
        try:
            TRACERS[tracer](Branching(), torch.ones(4))
        except Exception:
            {}["fallback"]
    (finding,) = analyse(captured.bundle).all_findings()
    assert f":{failing_line(Branching)} with {type(raised.value.__context__).__name__}" in finding.message
    assert "The program stopped with KeyError: 'fallback'" in captured.bundle.notes


def test_the_cause_is_found_behind_operands_that_print_on_several_lines(capturing):
    product = torch.vmap(lambda row: torch.mm(row, torch.ones(4, 4)))
    with pytest.raises(torch._dynamo.exc.TorchRuntimeError), capturing() as captured:
        TRACERS["compile"](product, torch.ones(2, 3, 3))
    (finding,) = analyse(captured.bundle).all_findings()
    assert "[6, 3] X [4, 4]" in finding.message


def test_a_share_without_source_does_not_name_the_traced_file(capturing):
    with pytest.raises(torch.fx.proxy.TraceError), capturing() as captured:
        TRACERS["symbolic_trace"](Branching(), None)
    shared = without_source(captured.bundle)
    assert "test_failed_traces" not in repr([note.facts for note in shared.graphs[0].notes])
    assert [finding.message for finding in analyse(shared).all_findings()] == ["Tracing failed with TraceError."]
