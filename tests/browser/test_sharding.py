import torch
from playwright.sync_api import expect
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel

import fxlens
from benchmarks.fake_mesh import fake_mesh
from tests.browser.canvas import open_files, open_panel, open_tab
from tests.planners.sharding.blocks import Block
from tests.planners.sharding.dumps import dump


def test_a_click_in_a_lane_opens_that_ranks_collective(page, home):
    panel = open_panel(page, f"{home}?sample=hanging_ranks", "Ranks")
    expect(panel.locator("tbody tr")).to_have_count(2)
    expect(panel.locator("tbody tr").last).to_contain_text("ranks 1–3")
    expect(page.locator(".st-key-findings_pane")).to_contain_text("Not checked: sharding placements")
    expect(panel).to_contain_text("Only compiled collectives were compared")
    panel.get_by_text("● reduce-scatter").click()
    expect(page.locator(".st-key-details_pane")).to_contain_text("reduce_scatter_tensor")


def test_a_hang_opens_on_who_waits_for_whom(page, home):
    page.goto(f"{home}?sample=stalled_rank")
    waits = page.get_by_test_id("waits")
    expect(waits.locator(".culprit .who")).to_have_text("● rank 2")
    expect(waits.locator(".party")).to_have_count(4)
    page.locator(".st-key-panel_ranks tbody tr", has_text="rank 3").get_by_text("… all-reduce 6").click()
    expect(page.locator(".st-key-details_pane")).to_contain_text("finished=False")


def test_the_sharding_tab_leads_to_the_backward_half_and_back(page, home, tmp_path):
    with fake_mesh(tp=4) as mesh, fxlens.capture(tmp_path / "run.fxl"):
        model = Block(mesh, torch.nn.Softmax(-1), ColwiseParallel(use_local_output=False), RowwiseParallel())
        x = torch.ones(4, 8, requires_grad=True)
        torch.compile(model, backend="aot_eager")(x).sum().backward()
        loss = model(x).sum()
        with CommDebugMode() as probe:
            loss.backward()
    open_files(page, home, tmp_path / "run.fxl")
    panel = open_tab(page, "Sharding")
    panel.get_by_role("button", name=f"Backward: {probe.get_total_counts()} collective").click()
    expect(panel.get_by_role("button", name="Forward: ")).to_be_visible()
    expect(panel.locator("tbody tr", has_text="unknown")).to_have_count(probe.get_total_counts())
    panel.get_by_role("button", name="Placements and causes").click()
    expect(panel.get_by_text("▲ implicit").first).to_be_visible()


def test_placements_typed_in_propagate(page, home, tmp_path):
    lines = ['hidden: "f32[8, 64]" = x @ up', 'weights: "f32[8, 64]" = hidden.softmax(-1)']
    (tmp_path / "graph.txt").write_text(dump('x: "f32[8, 32]", up: "f32[32, 64]"', *lines))
    open_files(page, home, tmp_path / "graph.txt")
    panel = open_tab(page, "Sharding")
    panel.get_by_role("textbox", name="Mesh").fill("tp=4")
    panel.get_by_role("textbox", name="Placements of inputs").fill("up = S(1)")
    panel.get_by_role("button", name="Propagate").click()
    expect(page.locator(".st-key-findings_pane")).to_contain_text("implicit-redistribution")
    panel.get_by_role("button", name="Collectives").click()
    expect(panel.locator("tbody tr", has_text="all-gather")).to_contain_text("1.5 KiB")
