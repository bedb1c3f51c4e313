import csv
from pathlib import Path

import pytest
from playwright.sync_api import expect

from fxlens.model.sizes import format_bytes
from tests.browser.canvas import open_tab
from tests.browser.driver import dashboard
from tests.corpus import SCHEDULER, measured_peak

PLOT = ".st-key-memory_plot .js-plotly-plot"
PEAK = measured_peak("dynamic_shapes")


@pytest.fixture(scope="module")
def url():
    with dashboard(SCHEDULER / "dynamic_shapes") as address:
        yield address


def point_of(page, position):
    """Where a position of the order lies on the screen."""
    page.locator(PLOT).scroll_into_view_if_needed()
    box = page.locator(f"{PLOT} .nsewdrag").bounding_box()
    first, last = page.locator(PLOT).evaluate("chart => chart.layout.xaxis.range")
    return box["x"] + box["width"] * (position - first) / (last - first), box["y"] + box["height"] / 2


def test_the_plot_selects_zooms_and_holds_a_budget(page, url):
    page.goto(url)
    panel = page.locator(".st-key-panel_memory")
    expect(page.locator(PLOT)).to_contain_text(f"peak {format_bytes(PEAK)}")
    expect(panel).to_contain_text("(the peak)")
    with page.expect_download() as download:
        panel.get_by_role("button", name="CSV of these").click()
    rows = csv.DictReader(Path(download.value.path()).read_text().splitlines())
    assert sum(int(row["bytes"]) for row in rows) == PEAK

    page.mouse.move(*point_of(page, 1))
    expect(page.locator(f"{PLOT} .hovertext")).to_contain_text("op1")
    page.mouse.click(*point_of(page, 1))
    expect(panel).to_contain_text("Alive at op1: 2 tensors, 48 KiB")  # The query and the key, of 96 × 64 floats.
    expect(page.get_by_test_id("graph-canvas")).to_have_attribute("data-selected", "op1")

    page.mouse.move(*point_of(page, 2))
    page.mouse.down()
    page.mouse.move(*point_of(page, 6), steps=4)
    page.mouse.up()
    expect(panel.get_by_role("button", name="Zoom out")).to_be_visible()
    page.wait_for_function(f"document.querySelector('{PLOT}').layout.xaxis.range.join() === '1.5,6.5'")
    panel.get_by_role("button", name="Zoom out").click()
    page.wait_for_function(f"document.querySelector('{PLOT}').layout.xaxis.range.join() === '-0.5,8.5'")

    panel.get_by_label("Budget").fill("lots")
    page.keyboard.press("Enter")
    expect(panel).to_contain_text("is not a size")
    panel.get_by_label("Budget").fill("260KiB")
    page.keyboard.press("Enter")
    expect(panel).to_contain_text("The first node over is op2")
    panel.get_by_text("Against Inductor").click()
    panel.get_by_role("button", name="Go to Inductor's peak").click()
    expect(panel).to_contain_text("overwrites it in place")


def test_what_if_the_size_or_the_dtype_changes(page, url):
    page.goto(f"{url}&panel=what_if")
    panel = page.locator(".st-key-panel_what_if")
    panel.get_by_role("radio", name="Size").click()
    panel.get_by_label("Its value").fill("320")
    page.keyboard.press("Enter")
    longer = measured_peak("dynamic_shapes, run at 320")
    expect(panel).to_contain_text(f"rises from {format_bytes(PEAK)} to {format_bytes(longer)}")
    panel.get_by_role("radio", name="Dtype").click()
    expect(panel).to_contain_text(f"The peak falls from {format_bytes(PEAK)} to {format_bytes(PEAK // 2)}")


def test_what_if_for_a_run_meets_a_budget_and_gives_the_lines(page, home):
    page.goto(f"{home}?sample=whole_step&o.memory.budget=1MiB")
    expect(page.locator(".st-key-panel_memory")).to_contain_text("still over: checkpoint")
    panel = open_tab(page, "What if")
    expect(panel).to_contain_text("No choice of modules to checkpoint fits")
    panel.get_by_label("Modules to checkpoint").fill("layers.1")
    page.keyboard.press("Enter")
    expect(panel.locator("code")).to_contain_text("for name in ['layers.1']:")
    panel.get_by_role("button", name="☐ accumulate 2 micro-batches").click()
    expect(panel).to_contain_text("Checkpoint layers.1 + accumulate 2 micro-batches.")
    expect(panel.locator(".fx-run")).to_contain_text("estimated peak")
    panel.get_by_role("radio", name="Peak against recomputation").click()
    expect(panel).to_contain_text("Cheapest checkpointing")
