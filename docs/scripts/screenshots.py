"""Does the jobs of the how-to pages in Chromium, with pictures: `python -m docs.scripts.screenshots`."""

import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import FloatRect, Page, expect

import samples
from tests.browser.canvas import upload
from tests.browser.driver import DRAWN, PATIENCE_MS, chromium, dashboard, new_page

IMAGES = Path(__file__).parents[1] / "images"


class Job(NamedTuple):
    picture: str
    sample: str
    tab: str | None
    """The one click after the upload, if the job needs any."""
    answer: str
    """Words that the page must then show."""
    height: int = 768
    top: int | None = None
    """Keeps only this many rows of pixels, so that two pictures fit on the README's first screen."""


JOBS = (
    Job("fault-top", "self_loop", None, "which it produces itself", top=476),
    Job("step-top", "whole_step", None, "Alive at the peak", top=327),
    Job("cycle", "fusion_cycle", "Why", "merge_equal_loops", 940),
    Job("step", "whole_step", None, "Alive at the peak"),
    Job("plan", "whole_step", "What if", "The new peak"),
    Job("peak", "transformer", None, "Saved activations", 1100),
    Job("lower-peak", "transformer", "What if", "Recompute"),
    Job("communication", "chatty_tensor_parallel", None, "all-gather"),
    Job("hang", "stalled_rank", None, "stopped here", 970),
    Job("pass", "pass_cycle", "Diff", "rewired", 1000),
)


def do(job: Job, page: Page, url: str) -> None:
    page.goto(url)
    upload(page, next(sample.path for sample in samples.catalogue() if sample.key == job.sample))
    page.wait_for_selector(DRAWN)
    if job.tab:
        page.locator(".st-key-panel_tabs").get_by_text(job.tab, exact=True).click()
    part = page.locator('[class*="st-key-panel_"]:not(.st-key-panel_tabs)') if not job.top else page
    expect(part.get_by_text(job.answer).first).to_be_visible(timeout=PATIENCE_MS)


def main() -> None:
    # The headless shell that the tests prefer spaces letters unevenly.
    os.environ.setdefault("CHROMIUM", shutil.which("chromium") or "")
    with dashboard() as url, chromium() as browser:
        for job in JOBS:
            page = new_page(browser)
            do(job, page, url)
            # The panes keep the height that they have on a laptop, and the rest shows what one would scroll to.
            if not page.locator(".fx-run").count():
                page.evaluate("document.documentElement.style.setProperty('--fx-panes-height', '423px')")
            page.set_viewport_size({"width": 1366, "height": job.height})
            page.mouse.move(0, 0)
            time.sleep(3)  # Plots ease into place.
            clip: FloatRect = {"x": 0, "y": 0, "width": 1366, "height": job.top or job.height}
            page.screenshot(path=IMAGES / f"{job.picture}.png", clip=clip)
            page.context.close()


if __name__ == "__main__":
    main()
