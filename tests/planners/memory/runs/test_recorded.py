"""The rules and summaries on steps that `fxlens.capture` records."""

import gc
import inspect

import pytest
import torch
import torch.distributed as dist

import fxlens
from benchmarks.fake_mesh import fake_mesh
from viewer.api import check, diff
from viewer.cli import main
from viewer.report.json_report import report_json
from viewer.report.terminal import as_text

ROWS, WIDTH = 256, 64
RESULT_BYTES = ROWS * WIDTH * 4


def record(path, steps=2, kept=None, micro_batches=1, after_backward=lambda model: None):
    gc.collect()  # Or the run would count what an earlier one left behind.
    with fxlens.capture(path, steps=steps):
        model = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU())
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(steps):
            for _ in range(micro_batches):
                result = model(torch.randn(ROWS, WIDTH))
                loss = result.sum()
                loss.backward()
            if kept is not None:
                kept.append(result.detach() * 2)
            after_backward(model)
            optimizer.step()
            optimizer.zero_grad()
    return path


def test_a_leak_is_named_by_the_rule_and_by_the_diff(tmp_path, capsys):
    healthy, leaking = record(tmp_path / "a.fxl", 3), record(tmp_path / "b.fxl", 3, kept=[])
    lines, first = inspect.getsourcelines(record)
    line = first + next(at for at, text in enumerate(lines) if "kept.append" in text)
    assert check(healthy).analysis.all_findings() == []
    [finding] = check(leaking).analysis.all_findings()
    assert (finding.rule, finding.sources[0].line) == ("memory-growth", line)
    assert f"grows by {RESULT_BYTES // 1024} KiB" in finding.message
    [changes] = diff(healthy, leaking).diffs.values()
    assert f":{line}" in changes.peak.by_line[0].name
    # Both peaks lie in the third backward pass, by when two results have been kept.
    assert (
        sum(row.change for row in changes.peak.by_line) == changes.peak.after - changes.peak.before == 2 * RESULT_BYTES
    )
    assert main(["diff", str(healthy), str(leaking), "--json"]) == 0
    assert "kept.append" in capsys.readouterr().out


def test_accumulated_gradients_are_no_growth_and_one_step_confirms_no_budget(tmp_path):
    outcome = check(record(tmp_path / "two.fxl", micro_batches=3), max_peak="1GiB")
    assert (outcome.analysis.all_findings(), outcome.budget.status) == ([], "within")
    assert check(record(tmp_path / "one.fxl", 1), max_peak="1GiB").budget.status == "unknown"


@pytest.fixture
def mesh():
    with fake_mesh(dp=2, tp=2) as made:
        yield made


def test_communication_is_summed_by_mesh_dimension(tmp_path, mesh):
    def communicate(model):
        dist.all_reduce(model[0].weight.grad, group=mesh.get_group("dp"))
        dist.broadcast(model[0].bias.grad, 0, group=mesh.get_group("tp"))

    outcome = check(record(tmp_path / "run.fxl", after_backward=communicate))
    [run] = report_json(outcome.document.bundle, outcome.analysis)["runs"]
    assert run["collectives"] == 4
    assert [(row["mesh_dim"], row["collective"], row["calls"], row["bytes"]) for row in run["communication"]] == [
        ("dp", "all-reduce", 2, 2 * WIDTH * WIDTH * 4),
        ("tp", "broadcast", 2, 2 * WIDTH * 4),
    ]
    assert "2 × all-reduce on dp, 32 KiB" in as_text(outcome)
