import re

from playwright.sync_api import expect

import fxlens
from tests.browser.canvas import open_files, open_tab
from tests.corpus import SAMPLES, SCHEDULER
from tests.planners.dependency.graphs import fx_graph


def test_why_explains_the_self_loop_and_gives_a_repro(page, home, tmp_path):
    open_files(page, home, *(SCHEDULER / "self_loop").glob("ir_*"))
    panel = open_tab(page, "Why")
    expect(panel).to_contain_text("the graph before fusion is acyclic")
    expect(panel).to_contain_text("To name the pass, record it with fxlens run --trace-passes.")
    expect(panel.locator("table")).to_contain_text("weak ordering buf2")
    expect(panel.locator('[data-state="drawn"]')).to_have_count(2)

    panel.get_by_role("button", name="Repro").click()
    page.get_by_role("button", name="Cut the graph down").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="repro.fxl").click()
    download.value.save_as(tmp_path / "repro.fxl")
    assert [node.name for node in fxlens.load(tmp_path / "repro.fxl").graphs[0].nodes] == ["op1_op2_op3_op4"]


def test_diff_with_a_second_upload_follows_a_click(page, home, tmp_path):
    fxlens.save(fx_graph("x; a:aten.sin.default x; b:aten.cos.default a; output b"), tmp_path / "old.fxl")
    fxlens.save(
        fx_graph("x; p:aten.sin.default x; q:aten.neg.default p; r:aten.cos.default q; output r"), tmp_path / "new.fxl"
    )
    (tmp_path / "empty.txt").touch()
    open_files(page, home, tmp_path / "new.fxl")
    panel = open_tab(page, "Diff")
    panel.get_by_role("button", name="Compare with a file").click()
    field = page.get_by_test_id("stPopoverBody").locator("input[type=file]")
    field.set_input_files(tmp_path / "empty.txt")
    expect(panel).to_contain_text("empty.txt: ")
    field.set_input_files(tmp_path / "old.fxl")
    expect(panel).to_contain_text("1 added, 1 rewired")
    page.keyboard.press("Escape")
    expect(panel.locator('[data-state="drawn"]')).to_have_count(2)
    expect(panel.locator(".scatterlayer .trace")).to_have_count(2)
    panel.get_by_text("r (was b)").click()
    expect(page.get_by_test_id("node-details")).to_contain_text("aten.cos.default(q)")


def test_the_first_of_two_files_offers_what_changed_in_the_second(page, home, tmp_path):
    """The page opens on the first, because that has the fault."""
    fxlens.save(fx_graph("x; a:aten.sin.default x; b:aten.cos.default b; output a"), tmp_path / "old.fxl")
    fxlens.save(fx_graph("x; a:aten.sin.default x; output a"), tmp_path / "new.fxl")
    open_files(page, home, tmp_path / "old.fxl", tmp_path / "new.fxl")
    panel = open_tab(page, "Diff")
    panel.get_by_role("button", name="Show what changed in new.fxl").click()
    expect(panel).to_contain_text("1 removed")


def test_the_diff_of_a_healthy_compile_leads_to_its_fx_passes(page, home):
    open_files(page, home, SAMPLES["transformer"].path)
    panel = open_tab(page, "Diff")
    panel.get_by_role("button", name="Show what the FX passes changed").click()
    expect(panel).to_contain_text(re.compile("Before: .*AOT.*After: .*post-grad", re.DOTALL))
