import torch
from playwright.sync_api import expect
from torch.fx.experimental.proxy_tensor import make_fx

import fxlens
from tests.browser.canvas import open_files, open_panel, open_tab


def test_why_explains_a_partition_cycle(page, home):
    panel = open_panel(page, f"{home}?sample=partition_cycle", "Why")
    expect(panel).to_contain_text("split partition 0 in 2")
    panel.locator("table").get_by_text("gate", exact=True).click()
    expect(page.get_by_test_id("node-details")).to_contain_text("sigmoid")


def test_a_second_upload_is_swapped_and_added_and_gives_why_its_earlier_stage(page, home, tmp_path):
    module = make_fx(lambda x: (hidden := x.sin()).relu() + hidden)(torch.ones(4))
    fxlens.save(module, tmp_path / "old.fxl")
    module.graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default)[
        0
    ].target = torch.ops.aten.relu_.default
    fxlens.save(module, tmp_path / "new.fxl")
    open_files(page, home, tmp_path / "old.fxl")
    panel = open_tab(page, "Diff")
    panel.get_by_role("button", name="Compare with a file").click()
    page.get_by_test_id("stPopoverBody").locator("input[type=file]").set_input_files(tmp_path / "new.fxl")
    expect(panel).to_contain_text("Before: new.fxl")
    expect(panel).not_to_contain_text("unsafe-mutation")
    page.keyboard.press("Escape")

    panel.get_by_role("button", name="Swap sides").click()
    expect(panel).to_contain_text("Before: old.fxl")
    expect(panel).to_contain_text("After: new.fxl")
    expect(panel).to_contain_text("New: unsafe-mutation")
    expect(panel.locator('[data-state="drawn"]')).to_have_count(2)
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")

    panel.get_by_role("button", name="Add to this upload").click()
    why = page.locator(".st-key-panel_why")
    expect(why).to_contain_text("It first appears in new.fxl: old.fxl does not have this fault.")
    expect(why.locator('[data-state="drawn"]')).to_have_count(2)
