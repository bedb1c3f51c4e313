import csv
import pickle
from pathlib import Path

from playwright.sync_api import expect

import fxlens
import samples
from benchmarks.snapshot_files import stack, training
from fxlens.model.sizes import format_bytes
from tests.browser.canvas import expect_selected, items, open_tab, upload


def test_a_whole_step_opens_on_its_peak_and_leads_into_a_compiled_graph(page, home):
    run = fxlens.load(samples.GRAPHS / "whole_step.fxl").runs[0]
    page.goto(f"{home}?sample=whole_step")
    plot, holders = page.locator(".fx-run"), page.locator(".fx-holders")
    expect(plot.locator(".heading")).to_contain_text("in backward of step 2")
    expect(holders).to_contain_text("Alive at the peak")
    expect(page.locator(".st-key-panel_tabs")).not_to_contain_text("Order")
    assert {"+  step 1", "−  step 2", "−  backward"} <= {item["title"] for item in items(page)}

    forward = next(span for span in run.run.spans if (span.step, span.phase) == (2, "forward"))
    plot.locator(".band.forward").last.click()
    expect(plot).to_have_attribute("data-range", f"{forward.start}-{forward.stop - 1}")
    at = next(at for at in range(forward.start, forward.stop) if run.nodes[at].execution.compiled)
    box = plot.locator(".surface").bounding_box()
    share = (at - forward.start + 0.5) / (forward.stop - forward.start)
    page.mouse.click(box["x"] + box["width"] * share, box["y"] + box["height"] / 3)
    expect_selected(page, run.nodes[at].name)
    expect(holders).to_contain_text(f"Alive at {run.nodes[at].name}")

    page.get_by_label("Budget").fill("1MiB")
    page.keyboard.press("Enter")
    expect(page.locator(".st-key-panel_memory")).to_contain_text("too much")
    expect(plot).to_contain_text("budget 1 MiB")

    page.get_by_test_id("node-details").get_by_role("button", name="Open").click()
    expect(plot).to_have_count(0)
    page.get_by_role("button", name="the whole run").click()
    expect(holders).to_contain_text("Alive at the peak")


def test_snapshots_open_on_the_rank_that_ran_out_of_memory(page, home, tmp_path):
    ranks = [training(100, layers=4) for _ in range(3)]
    ranks[1].capacity = 200 << 20
    while ranks[1].allocate(9 << 20, stack(77)):
        pass
    for rank, allocator in enumerate(ranks):
        (tmp_path / f"rank{rank}.pickle").write_bytes(pickle.dumps(allocator.snapshot()))
    page.goto(home)
    upload(page, *sorted(tmp_path.iterdir()))
    plot = page.locator(".st-key-run_plot")
    expect(plot.locator(".figure")).to_have_text(f"≥ {format_bytes(ranks[1].peak_requested)}")
    expect(plot).to_contain_text("a request for 9 MiB failed")
    expect(plot).to_contain_text(f"{format_bytes(ranks[1].peak_reserved)} reserved")
    expect(page.locator(".fx-holders .holder").first).to_contain_text("train.py:77")
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV of these").click()
    rows = csv.DictReader(Path(download.value.path()).read_text().splitlines())
    assert sum(int(row["bytes"]) for row in rows) == ranks[1].requested

    open_tab(page, "Diff")
    expect(page.locator(".st-key-run_heading")).to_be_in_viewport()
    change = format_bytes(ranks[1].peak_requested - ranks[0].peak_requested)
    expect(page.locator(".st-key-run_heading")).to_contain_text(f"(+{change})")
    expect(page.locator(".fx-differences")).to_contain_text("train.py:77")
    page.get_by_role("button", name="Ops", exact=True).click()
    expect(page.locator(".st-key-diff_changes")).to_be_visible()
