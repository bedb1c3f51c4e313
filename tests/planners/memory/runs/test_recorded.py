"""The rules and summaries on steps that `fxlens.capture` records."""

import inspect

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

import fxlens
from viewer.api import check, diff
from viewer.cli import main
from viewer.report.json_report import report_json
from viewer.report.terminal import as_text

ROWS, WIDTH = 256, 64
RESULT_BYTES = ROWS * WIDTH * 4


def record(path, steps=2, kept=None, micro_batches=1, after_backward=lambda model: None):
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
    assert sum(row.change for row in changes.peak.by_line) == changes.peak.after - changes.peak.before > 0
    assert main(["diff", str(healthy), str(leaking), "--json"]) == 0
    assert "kept.append" in capsys.readouterr().out


def test_accumulated_gradients_are_no_growth_and_one_step_confirms_no_budget(tmp_path):
    outcome = check(record(tmp_path / "two.fxl", micro_batches=3), max_peak="1GiB")
    assert (outcome.analysis.all_findings(), outcome.budget.status) == ([], "within")
    assert check(record(tmp_path / "one.fxl", 1), max_peak="1GiB").budget.status == "unknown"


@pytest.fixture
def mesh():
    dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    yield init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    dist.destroy_process_group()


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
