"""What one tab has open survives whatever is done in another."""

import time

from playwright.sync_api import expect

from tests.browser.canvas import upload
from tests.browser.driver import DRAWN, PATIENCE_MS, dashboard, new_page
from tests.viewer.service.texts import chain


def drop(page, path, text):
    path.write_text(text)
    expect(page.locator(".st-key-upload_files input")).to_have_count(1)  # The last drop's has gone.
    upload(page, path)


def test_two_tabs_keep_their_uploads_and_an_idle_one_returns_from_disk(browser, tmp_path):
    with dashboard(env={"FXLENS_IDLE_SECONDS": "1", "TMPDIR": str(tmp_path)}) as url:
        first, second = new_page(browser), new_page(browser)
        for page, name, nodes in ((first, "first.txt", 5), (second, "large.txt", 21_000)):
            page.goto(url)
            page.wait_for_selector(".st-key-samples button")
            drop(page, tmp_path / name, chain(nodes))
            expect(page.locator(".fx-summary")).to_contain_text(name)
        large = second.url
        for number in range(4):
            drop(second, tmp_path / f"bad{number}.txt", "no graph")
            expect(second.locator(".st-key-status")).to_contain_text(f"bad{number}.txt:")
        drop(second, tmp_path / "other.txt", chain(3))
        expect(second.locator(".fx-summary")).to_contain_text("other.txt")

        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (on_disk := list(tmp_path.glob("fxlens-scratch-*/upload-*"))) and time.monotonic() < deadline:
            second.wait_for_timeout(100)
        assert len(on_disk) == 1
        first.reload()
        second.goto(large)
        for page, name in ((first, "first.txt"), (second, "large.txt")):
            expect(page.locator(".fx-summary")).to_contain_text(name)
            expect(page.locator(DRAWN)).to_be_visible()
            page.context.close()
