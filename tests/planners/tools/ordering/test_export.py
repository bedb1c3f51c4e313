"""An exported order, applied to a real model, gives the same outputs and the predicted peak."""

import sys

import pytest
import torch
from torch._inductor import config, memory
from torch.fx.experimental.proxy_tensor import make_fx

import fxlens
from fxlens.capturing.live import bundle_of
from fxlens.capturing.session import capture
from fxlens.model import Graph, Node
from planners.tools.ordering import best_order
from planners.tools.ordering.export import export_order
from tests.meters import StorageMeter


class Towers(torch.nn.Module):
    """The widest tower comes last, when the results of the others are waiting."""

    def __init__(self):
        super().__init__()
        self.towers = torch.nn.ModuleList(
            torch.nn.Sequential(torch.nn.Linear(16, hidden), torch.nn.Linear(hidden, out))
            for hidden, out in [(32, 192), (64, 96), (512, 8)]
        )

    def forward(self, x):
        first, second, third = (tower(x) for tower in self.towers)
        return first.T @ third, second.T @ third


def script_of(graph, order):
    script = {}
    exec(export_order(graph, order), script)
    return script


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Towers().requires_grad_(False), torch.randn(256, 16)


def test_an_order_applied_to_an_fx_graph(model):
    module, x = model
    traced = make_fx(module)(x)
    (graph,) = bundle_of(traced).graphs
    found = best_order(graph)
    with StorageMeter(x, *module.parameters()) as before:
        expected = traced(x)
    script_of(graph, found.order)["apply_order"](traced)
    with StorageMeter(x, *module.parameters()) as after:
        results = traced(x)
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
    assert (before.peak, after.peak) == (found.before(), found.after())
    assert after.peak < 0.7 * before.peak
    assert found.proof


def run_compiled(module, x):
    """The results, and the most storage that the generated wrapper's variables hold."""
    resident = {tensor.untyped_storage().data_ptr() for tensor in (x, *module.parameters())}
    peaks = []

    def watch(frame, event, argument):
        if frame.f_code.co_name != "call" or "empty_strided_cpu" not in frame.f_globals:
            return None
        held = [item.untyped_storage() for item in frame.f_locals.values() if isinstance(item, torch.Tensor)]
        peaks.append(sum({s.data_ptr(): s.nbytes() for s in held if s.data_ptr() not in resident}.values()))
        return watch

    torch._dynamo.reset()
    compiled = torch.compile(module)
    compiled(x)
    earlier = sys.gettrace()
    sys.settrace(watch)
    try:
        return compiled(x), max(peaks)
    finally:
        sys.settrace(earlier)


def test_an_order_applied_through_inductor(model, tmp_path, monkeypatch):
    module, x = model
    with config.patch(reorder_for_peak_memory=False), capture(tmp_path / "towers.fxl"):
        expected, before = run_compiled(module, x)
    (graph,) = (graph for graph in fxlens.load(tmp_path / "towers.fxl").graphs if graph.stage == "post_fusion")
    found = best_order(graph)

    monkeypatch.setattr(memory, "reorder_for_peak_memory", memory.reorder_for_peak_memory)
    with config.patch(fx_graph_cache=True), torch._functorch.config.patch(enable_autograd_cache=True):
        script_of(graph, found.order)["install"]()
        results, after = run_compiled(module, x)
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
    assert (before, after) == (found.before(), found.after())
    assert after < 0.8 * before


def test_an_order_is_refused_for_another_graph(model):
    traced = make_fx(lambda x: x.sin())(model[1])
    script = script_of(Graph("other", "fx", [Node("x", "placeholder")]), [0])
    with pytest.raises(ValueError, match="another graph"):
        script["apply_order"](traced)


def test_names_stay_strings():
    names = ['"""; raise SystemExit #', "a b\n" * 60, "{order}\\", "é'"]
    graph = Graph("odd", "fx", [Node(name, "placeholder") for name in names])
    assert script_of(graph, range(4))["ORDER"] == names
