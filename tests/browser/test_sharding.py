import torch
from playwright.sync_api import expect
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel

import fxlens
import samples
from benchmarks.fake_mesh import fake_mesh
from tests.browser.driver import DRAWN, dashboard, new_page
from tests.planners.sharding.dumps import dump
from tests.planners.sharding.test_captured_traffic import Block

SAMPLES = {sample.key: sample.path for sample in samples.catalogue()}


def open_panel(browser, url, panel):
    page = new_page(browser)
    page.goto(f"{url}{'&' if '?' in url else '?'}panel={panel}")
    page.wait_for_selector(DRAWN)
    return page, page.locator(f".st-key-panel_{panel}")


def test_a_click_in_a_lane_opens_that_ranks_collective(browser):
    with dashboard(SAMPLES["hanging_ranks"]) as url:
        page, panel = open_panel(browser, url, "ranks")
        expect(panel.locator("tbody tr")).to_have_count(2)
        expect(panel.locator("tbody tr").last).to_contain_text("ranks 1–3")
        expect(page.locator(".st-key-findings_pane")).to_contain_text("Not checked: sharding placements")
        expect(panel).to_contain_text("Only compiled collectives were compared")
        panel.get_by_text("● reduce-scatter").click()
        expect(page.locator(".st-key-details_pane")).to_contain_text("reduce_scatter_tensor")


def test_a_hang_opens_on_who_waits_for_whom(browser):
    with dashboard(SAMPLES["stalled_rank"]) as url:
        page = new_page(browser)
        page.goto(url)
        waits = page.get_by_test_id("waits")
        expect(waits.locator(".culprit .who")).to_have_text("● rank 2")
        expect(waits.locator(".party")).to_have_count(4)
        page.locator(".st-key-panel_ranks tbody tr", has_text="rank 3").get_by_text("… all-reduce 6").click()
        expect(page.locator(".st-key-details_pane")).to_contain_text("finished=False")


def test_the_sharding_tab_leads_to_the_backward_half_and_back(browser, tmp_path):
    with fake_mesh(tp=4) as mesh, fxlens.capture(tmp_path / "run.fxl"):
        model = Block(mesh, torch.nn.Softmax(-1), ColwiseParallel(use_local_output=False), RowwiseParallel())
        x = torch.ones(4, 8, requires_grad=True)
        torch.compile(model, backend="aot_eager")(x).sum().backward()
        loss = model(x).sum()
        with CommDebugMode() as probe:
            loss.backward()
    with dashboard(tmp_path / "run.fxl") as url:
        _, panel = open_panel(browser, url, "sharding")
        panel.get_by_role("button", name=f"Backward: {probe.get_total_counts()} collective").click()
        expect(panel.get_by_role("button", name="Forward: ")).to_be_visible()
        expect(panel.locator("tbody tr", has_text="unknown")).to_have_count(probe.get_total_counts())
        panel.get_by_role("button", name="Placements and causes").click()
        expect(panel.get_by_text("▲ implicit").first).to_be_visible()


def test_placements_typed_in_propagate(browser, tmp_path):
    lines = ['hidden: "f32[8, 64]" = x @ up', 'weights: "f32[8, 64]" = hidden.softmax(-1)']
    (tmp_path / "graph.txt").write_text(dump('x: "f32[8, 32]", up: "f32[32, 64]"', *lines))
    with dashboard(tmp_path / "graph.txt") as url:
        page, panel = open_panel(browser, url, "sharding")
        panel.get_by_role("textbox", name="Mesh").fill("tp=4")
        panel.get_by_role("textbox", name="Placements of inputs").fill("up = S(1)")
        panel.get_by_role("button", name="Propagate").click()
        expect(page.locator(".st-key-findings_pane")).to_contain_text("implicit-redistribution")
        panel.get_by_role("button", name="Collectives").click()
        expect(panel.locator("tbody tr", has_text="all-gather")).to_contain_text("1.5 KiB")
