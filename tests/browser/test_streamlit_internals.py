"""Tries the selectors of `streamlit_internals` on the real page."""

import pytest
from playwright.sync_api import expect

from tests.browser.canvas import PLOT, upload
from tests.browser.driver import DRAWN, new_page
from tests.corpus import SAMPLES
from viewer.ui.kit.streamlit_internals import page_style

# Keeps in `unmatched` the selectors that have not yet matched anything, not even for a moment.
WATCH = r"""(style) => {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(style);
  const selectors = [...sheet.cssRules].flatMap((rule) => rule.selectorText.split(/,(?![^(]*\))/));
  const states = /::\w+|:hover|:focus-visible|\.fx-dropping/g;
  globalThis.unmatched = new Set(selectors.map((one) => one.replace(states, "").trim()));
  const look = () => unmatched.forEach((one) => document.querySelector(one) && unmatched.delete(one));
  new MutationObserver(look).observe(document, { subtree: true, childList: true, attributes: true });
  look();
}"""


@pytest.fixture(scope="module")
def page(browser, home):
    """A page that has gone from the start page to a graph with its plot and a selected node."""
    page = new_page(browser)
    page.goto(home)
    page.wait_for_selector(".st-key-samples button")
    page.wait_for_selector(".st-key-upload_folder input", state="attached")
    page.evaluate(WATCH, page_style())
    upload(page, SAMPLES["transformer"].path)
    page.wait_for_selector(DRAWN)
    page.wait_for_selector(f"{PLOT} .nsewdrag")
    page.get_by_role("button", name="Close overview").click()
    page.wait_for_selector(".fx-findings")
    return page


def test_every_selector_of_the_style_matches_an_element(page):
    # That one is for an error under Max, which test_navigation.py tries. test_panes.py tries the style of the panes.
    assert [one for one in page.evaluate("[...unmatched]") if "fx-maximised" not in one] == []
    expect(page.locator(".st-key-details_pane > .st-key-details")).to_be_visible()


def test_the_uploader_is_found_and_told_from_others(page):
    assert page.evaluate("fxlensStreamlit.graphFileInput().multiple")
    assert not page.evaluate("fxlensStreamlit.isInOtherUploader(fxlensStreamlit.graphFileInput())")
    assert page.evaluate("""() => {
      const other = document.querySelector(".st-key-upload_files").firstElementChild.cloneNode(true);
      return fxlensStreamlit.isInOtherUploader(other.querySelector("input"));
    }""")


def test_the_plot_is_found_and_takes_listeners(page):
    inside = page.locator(f"{PLOT} .nsewdrag").first
    assert inside.evaluate("(target) => typeof fxlensStreamlit.plotAround(target, 'memory_plot').on") == "function"


def test_the_graph_picker_gives_up_the_focus(page):
    picker = page.locator(".st-key-header").get_by_role("combobox").first
    picker.focus()
    expect(picker).to_be_focused()
    page.evaluate("window.dispatchEvent(new Event('fxlens-new-subject'))")
    expect(picker).not_to_be_focused()
