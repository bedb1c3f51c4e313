from pathlib import Path

from playwright.sync_api import expect

from tests.browser.driver import dashboard, new_page
from tests.corpus import inductor_peak, post_fusion_dump


def test_a_search_shows_its_gain_and_exports_the_order(browser):
    before, after = inductor_peak("towers"), inductor_peak("towers, reordered")
    with dashboard(post_fusion_dump("towers")) as url:
        page = new_page(browser)
        page.goto(f"{url}{'&' if '?' in url else '?'}panel=order")
        panel = page.locator(".st-key-panel_order")
        panel.locator(".st-key-order_model").get_by_text("Inductor's estimate").click()
        expect(panel.get_by_role("radio", name="Inductor's estimate")).to_be_checked()
        panel.get_by_role("button", name="Search").click()
        expect(panel).to_contain_text(f"falls by {(before - after) // 1024} KiB ({1 - after / before:.1%})")
        expect(panel).to_contain_text("This is optimal")
        expect(panel.get_by_role("cell", name="lpmf")).to_be_visible()
        expect(panel.locator(".legend")).to_contain_text("lower bound")
        with page.expect_download() as download:
            panel.get_by_role("button", name="Export the order").click()
        script = {}
        exec(Path(download.value.path()).read_text(), script)
        assert len(set(script["ORDER"])) == 52
