"""`fxlens.check`, `diff`, `order` and `repro`, used as the manual describes them."""

import json
import subprocess
import sys

import pytest
import torch
from streamlit.testing.v1 import AppTest
from torch.fx.experimental.proxy_tensor import make_fx

import fxlens
from fxlens.settings import Settings
from tests.corpus import SAMPLES
from viewer.cli import main
from viewer.service.view_state import ViewState
from viewer.ui.kit.session import Session


def sample(key):
    return str(SAMPLES[key].path)


def rules(outcome):
    return {finding.rule for finding in outcome.analysis.all_findings()}


def wasteful(x):
    first, second = x.repeat(64, 1), x.repeat(32, 1)
    return first.sum() + second.sum()


@pytest.fixture
def saved(tmp_path):
    def save(module):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.fxl"
        fxlens.save(module, path)
        return path

    return save


def test_the_functions_are_loaded_on_first_use_and_need_neither_torch_nor_streamlit():
    program = f"""
import sys, fxlens
assert not {{"viewer", "planners"}} & set(sys.modules)
from fxlens import check, diff, order, repro
assert check({sample("self_loop")!r}).failed
assert not {{"torch", "streamlit"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_check_takes_paths_bundles_and_graphs_and_prints_nothing(capsys):
    bundle = fxlens.load(path := sample("self_loop"))
    for given in (path, [path], bundle, bundle.graphs, bundle.graphs[-1]):
        outcome = fxlens.check(given)
        assert outcome.failed and "self-loop" in rules(outcome)
    assert capsys.readouterr() == ("", "")


def test_check_leaves_out_rules_and_a_baseline(tmp_path):
    path, baseline = sample("self_loop"), tmp_path / "known.json"
    assert not fxlens.check(path, ignore="self-loop").failed
    assert rules(fxlens.check(path, select=["self-loop", "stream-race"])) == {"self-loop"}
    assert main(["check", path, "--write-baseline", str(baseline)]) == 0
    known = fxlens.check(path, baseline=baseline)
    assert known.known and not known.failed


def test_settings_confirm_a_budget(saved):
    path = saved(torch.fx.symbolic_trace(lambda x: x.sin()))
    assert fxlens.check(path, max_peak="1KiB").budget.status == "unknown"
    settings, needed = Settings(inputs="f32[8]"), 2 * torch.ones(8).nbytes
    assert not fxlens.check(path, settings=settings, max_peak=needed).failed
    assert fxlens.check(path, settings=settings, max_peak=needed - 1).budget.status == "over"


def test_diff_names_the_added_node(saved):
    before = saved(make_fx(wasteful)(torch.ones(8, 8)))
    after = saved(make_fx(lambda x: wasteful(x).relu())(torch.ones(8, 8)))
    assert not fxlens.diff(before, before).changed
    found = fxlens.diff(before, after)
    assert found.changed and found.diffs[0, 0].counts["added"] == 1


def test_an_order_applies_to_the_module(saved):
    x = torch.randn(8, 8)
    module, reported, names = make_fx(wasteful)(x), [], {}
    (best,) = fxlens.order(saved(module), on_result=reported.append)
    assert reported == [best]
    assert best.ordering.before() >= 96 * x.nbytes > 65 * x.nbytes > best.ordering.after()
    exec(best.as_python(), names)
    names["apply_order"](module)
    assert [node.name for node in module.graph.nodes] == best.names
    assert module(x) == wasteful(x)


def test_a_repro_is_smaller_and_keeps_its_finding():
    bundle = fxlens.load(sample("fusion_cycle"))
    found = fxlens.repro(bundle, rule="cycle")
    assert "cycle" in rules(fxlens.check(found.bundle))
    assert sum(len(graph.nodes) for graph in found.bundle.graphs) < sum(len(graph.nodes) for graph in bundle.graphs)


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        ("check", {"select": "self_loop"}, "Did you mean self-loop"),
        ("check", {"max_peak": "lots"}, "--max-peak"),
        ("check", {"max_peak": -1}, "not a number of bytes"),
        ("diff", {"from_graph": 0}, "no graph has the stage or number '0'"),
        ("order", {"model": "fast"}, "neither 'real' nor 'inductor'"),
        ("order", {"time_limit": float("nan")}, "not a number of seconds"),
        ("repro", {"node": "nowhere"}, "no finding fits"),
    ],
)
def test_a_bad_argument_is_named(function, arguments, cause):
    with pytest.raises(fxlens.Unreadable, match=cause):
        getattr(fxlens, function)(sample("self_loop"), **arguments)


def test_a_live_module_is_told_to_be_saved():
    with pytest.raises(TypeError, match=r"fxlens\.save"):
        fxlens.check(torch.fx.symbolic_trace(lambda x: x.sin()))


def panel(name):
    import importlib

    from viewer.ui.kit.session import current

    importlib.import_module(f"viewer.ui.panels.{name}").draw(current().context())


@pytest.mark.parametrize("name", ["memory", "workspace"])
def test_the_function_the_command_and_the_page_give_one_budget_verdict(name, tmp_path, capsys):
    """The tensors fit this budget, but not together with the declared workspace."""
    starved = SAMPLES["starved_workspace_fixed"]
    # The images and the weights stay, and the first convolution's result is alive beside its relu's.
    tensors = 4 * (32 * 3 * 224 * 224 + 32 * 3 * 3 * 3 + 64 * 32 * 3 * 3 + 64 * 1000 + 2 * 32 * 32 * 112 * 112)
    path, budget, declared = str(starved.path), tensors, tmp_path / "declared.toml"
    declared.write_text(starved.settings.declare)
    assert [fxlens.check(path, max_peak=size).budget.status for size in (budget - 1, budget)] == ["over", "within"]
    outcome = fxlens.check(path, settings=starved.settings, max_peak=budget)
    ((position, verdict),) = outcome.budget.placed()
    assert verdict.status == "over" and "96 MiB too much" in verdict.message

    assert main(["check", path, "--declare", str(declared), "--max-peak", str(budget), "--json"]) == 1
    (printed,) = json.loads(capsys.readouterr().out)["budget"]["graphs"]
    assert (printed["status"], printed["message"]) == ("over", verdict.message)

    app = AppTest.from_function(panel, args=(name,), default_timeout=90)
    view = ViewState(graph=position, options={"memory.budget": str(budget)})
    app.session_state["session"] = Session(outcome.document, view)
    assert not app.run().exception
    (shown,) = [text.value for text in app.text if verdict.message in text.value]
    assert "over" in shown.partition(verdict.message)[0].lower()
