"""Upload a graph, see its faults and its memory, share the link."""

import re

import torch
from playwright.sync_api import expect

from benchmarks.viewer_drivers import drop
from tests.browser.canvas import click_plot, expect_selected, upload
from tests.browser.driver import DRAWN, dashboard, free_port, new_page
from tests.browser.uploads import pickle_with_a_cycle, printed_transformer


def test_from_upload_to_a_link_that_survives_a_restart(browser, tmp_path):
    cycle = pickle_with_a_cycle(tmp_path / "broken.pkl")
    nodes = printed_transformer(tmp_path / "transformer.txt")
    (tmp_path / "cut.pkl").write_bytes((tmp_path / "broken.pkl").read_bytes()[:300])
    port, env = free_port(), {"FXLENS_DATA_DIR": str(tmp_path / "data")}

    with dashboard(port=port, env=env) as url:
        page = new_page(browser)
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(url)
        upload(page, tmp_path / "broken.pkl")
        canvas = page.locator(DRAWN)
        expect(page.get_by_test_id("finding-details")).to_contain_text("cycle")
        assert len(cycle) == 2
        assert set(canvas.get_attribute("data-highlighted").split()) == cycle

        upload(page, tmp_path / "cut.pkl")
        expect(page.get_by_role("alert")).to_contain_text("cut.pkl")
        assert set(canvas.get_attribute("data-highlighted").split()) == cycle

        page.get_by_role("button", name="Dismiss").click()
        expect(page.get_by_role("alert")).to_have_count(0)

        page.get_by_role("button", name="Paste").click()
        page.get_by_label("Paste a graph").fill((tmp_path / "transformer.txt").read_text())
        page.get_by_role("button", name="Open the text").click()
        expect(page.get_by_label("Paste a graph")).to_be_hidden()
        expect(page.locator(".fx-findings")).to_contain_text("No cycles or ordering faults")
        expect(page.get_by_test_id("node-details")).to_contain_text("the peak")
        peak = canvas.get_attribute("data-selected")
        click_plot(page, 0.5)
        expect(canvas).not_to_have_attribute("data-selected", peak)
        chosen = canvas.get_attribute("data-selected")
        assert chosen in nodes
        expect_selected(page, chosen)
        expect(page).to_have_url(re.compile(f"node={chosen}"))

        page.get_by_role("button", name="Share", exact=True).click()
        page.get_by_role("button", name="Create link").click()
        link = page.locator(".st-key-share_link code").inner_text().strip()
        assert not [address for address in requested if address.startswith("http") and not address.startswith(url)]
        page.context.close()

    with dashboard(port=port, env=env):
        reviewer = new_page(browser)
        reviewer.goto(link)
        expect_selected(reviewer, chosen)


def test_a_folder_dropped_anywhere_on_the_page_opens(page, home, tmp_path):
    (tmp_path / "run" / "step").mkdir(parents=True)
    cycle = pickle_with_a_cycle(tmp_path / "run" / "step" / "broken.pkl")
    page.goto(home)
    page.wait_for_selector(".st-key-samples button")
    page.wait_for_function("globalThis.fxlensLoaded")
    drop(page, tmp_path / "run")
    assert set(page.locator(DRAWN).get_attribute("data-highlighted").split()) == cycle


def test_a_pickle_asks_for_its_input_shapes(browser, tmp_path):
    module = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(4, 256), torch.nn.ReLU()))
    torch.save(module, tmp_path / "graph.pt")
    with dashboard(tmp_path / "graph.pt") as url:
        page = new_page(browser)
        page.goto(url)
        for typed, answer in (("f32[8,4", page.get_by_role("alert")), ("f32[8,4]", page.locator(".fx-summary"))):
            page.get_by_label("Shapes of the 1 input").fill(typed)
            page.get_by_role("button", name="Apply").click()
            # The linear layer's result and the ReLU's, 8 KiB each.
            expect(answer).to_contain_text("peak 16 KiB" if typed.endswith("]") else "f32[8,4")
        expect(page).not_to_have_url(re.compile(re.escape(url)))
        page.reload()
        expect(page.locator(".fx-summary")).to_contain_text("peak 16 KiB")
