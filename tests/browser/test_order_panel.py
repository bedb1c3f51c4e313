from pathlib import Path

from playwright.sync_api import expect

from tests.browser.driver import dashboard, new_page

TOWERS = Path(__file__).parents[1] / "fxlens/readers/scheduler_data/recommender_towers/ir_post_fusion.txt"


def test_a_search_shows_its_gain_and_exports_the_order(browser):
    with dashboard(TOWERS) as url:
        page = new_page(browser)
        page.goto(f"{url}{'&' if '?' in url else '?'}panel=order")
        panel = page.locator(".st-key-panel_order")
        panel.locator(".st-key-order_model").get_by_text("Inductor's estimate").click()
        expect(panel.get_by_role("radio", name="Inductor's estimate")).to_be_checked()
        panel.get_by_role("button", name="Search").click()
        expect(panel).to_contain_text("falls by 424 KiB (29.3%)")
        expect(panel).to_contain_text("This is optimal")
        expect(panel.get_by_role("cell", name="lpmf")).to_be_visible()
        expect(panel.locator(".legend")).to_contain_text("lower bound")
        with page.expect_download() as download:
            panel.get_by_role("button", name="Export the order").click()
        script = {}
        exec(Path(download.value.path()).read_text(), script)
        assert len(set(script["ORDER"])) == 52
