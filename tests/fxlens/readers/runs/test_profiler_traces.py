"""Traces that the profiler takes of small training loops, and the rule for growth on them."""

import gc
import json

import pytest
import torch
from torch.profiler import profile

from fxlens import Unreadable
from viewer.api import check
from viewer.report.json_report import report_json

KEPT_BYTES = 256 * 64 * 4


def remember(result):
    return result.detach().clone()


def traced(path, steps, keep=lambda kept, step, result: None, micro_batches=1, rows=lambda step: 256):
    kept = []
    gc.collect()
    with profile(profile_memory=True, with_stack=True) as profiler:
        model = torch.nn.Sequential(torch.nn.Linear(64, 64))
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(steps):
            for _ in range(micro_batches):
                result = model(torch.randn(rows(step), 64))
                loss = result.square().mean()
                loss.backward()
            keep(kept, step, result)
            optimizer.step()
            optimizer.zero_grad()
    profiler.export_chrome_trace(str(path))
    return reported(path)


def reported(path):
    outcome = check(path)
    return report_json(outcome.document.bundle, outcome.analysis)


def test_the_peak_is_the_profilers_however_the_file_is_saved(tmp_path):
    path = tmp_path / "trace.json"
    found = traced(path, 2, micro_batches=2, rows=lambda step: 256 << step)
    events = json.loads(path.read_text())["traceEvents"]
    [run] = found["runs"]
    assert run["peak_bytes"] == max(event["args"]["Total Allocated"] for event in events if event["name"] == "[memory]")
    weights = (64 * 64 + 64) * 4
    assert (run["at_peak"]["parameters"], run["at_peak"]["optimizer"]) == (weights, 2 * weights + 8)
    assert (run["peak_phase"], run["peak_step"], found["findings"]) == ("backward", 2, [])
    assert "Sequential_0.Linear_0" in [row["module"] for row in run["by_module"]]
    text = path.read_text()
    for encoding in ("utf-16", "utf-8-sig"):
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert reported(path)["runs"] == [run]
    path.write_text(text[: len(text) // 2])
    with pytest.raises(Unreadable, match="cut off"):
        check(path)
    path.write_text(json.dumps({"traceEvents": [event for event in events if event["name"] != "[memory]"]}))
    with pytest.raises(Unreadable, match="profile_memory=True"):
        check(path)


@pytest.mark.parametrize(("steps", "every"), [(2, 1), (5, 2)])
def test_growth_names_the_function_that_made_what_is_kept(tmp_path, steps, every):
    found = traced(tmp_path / "trace.json", steps, lambda kept, step, x: step % every or kept.append(remember(x)))
    [finding] = found["findings"]
    assert (finding["rule"], finding["severity"]) == ("memory-growth", "warning")
    assert f"grows by {KEPT_BYTES // every // 1024} KiB" in finding["message"]
    assert finding["sources"][0].endswith(f"test_profiler_traces.py:{remember.__code__.co_firstlineno}")


def last_two(kept, step, result):
    kept[:] = [*kept[-1:], remember(result)]


def scalars(kept, step, result):
    kept.append(result.detach().mean())


def once(kept, step, result):
    if step == 3:
        kept.append(remember(result))


@pytest.mark.parametrize("keep", [last_two, scalars, once])
def test_what_is_bounded_or_tiny_is_no_growth(tmp_path, keep):
    assert traced(tmp_path / "trace.json", 4, keep)["findings"] == []
