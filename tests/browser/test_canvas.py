import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import fxlens
import samples
from tests.browser.canvas import click, expect_selected, items
from tests.browser.driver import DRAWN, dashboard, new_page
from tests.viewer.graphs import LAYERS, decoder

MARKUP = '<img src=x onerror="document.title=1"> [a](http://127.0.0.1:1) **b**'


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    graph = decoder()
    graph.index.node("softmax_2").module = MARKUP
    path = tmp_path_factory.mktemp("canvas") / "decoder.fxl"
    fxlens.save(graph, path)
    with dashboard(path) as address:
        yield address


@pytest.fixture
def page(browser, url):
    page = new_page(browser)
    page.goto(url)
    page.wait_for_selector(DRAWN)
    yield page
    expect(page.get_by_role("alert")).to_have_count(0)
    page.context.close()


def test_search_keys_table_and_reload_share_one_selection(page):
    page.keyboard.press("/")
    page.keyboard.type("op:softmax\n")
    expect_selected(page, "softmax")
    expect(page.get_by_test_id("search-hits")).to_have_text(f"1 of {LAYERS}")
    page.keyboard.press("Escape")
    page.keyboard.press("n")
    expect_selected(page, "softmax_1")
    page.locator(".st-key-panel_tabs").get_by_text("Nodes").click()
    expect(page.locator(".fx-listing tbody tr")).to_have_count(LAYERS)
    page.get_by_role("cell", name="softmax_2", exact=True).click()
    expect_selected(page, "softmax_2")
    expect(page.get_by_test_id("node-details")).to_contain_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0
    assert next(item for item in items(page) if item["node"] == "softmax_2")["onScreen"]
    expect(page).to_have_url(re.compile("node=softmax_2"))
    page.reload()
    expect_selected(page, "softmax_2")


def test_keys_still_work_after_a_choice_in_the_toolbar(page):
    page.get_by_label("Colour by").focus()
    page.get_by_label("Colour by").select_option("bytes")
    expect(page.locator(".fx-legend")).to_contain_text("KiB")
    page.keyboard.press("a")
    expect(page).to_have_url(re.compile("mode=ancestors"))


def test_a_group_opens_and_folds_where_it_is(page):
    page.locator(".fx-crumbs button").first.click()
    expect(page.locator(".fx-crumbs button")).to_have_count(1)
    before = next(item for item in items(page) if f"×{LAYERS}" in item["title"])
    assert before["onScreen"]
    for sign, crumbs in (("−", 2), ("+", 1)):
        click(page, before)
        expect(page.locator(".fx-crumbs button")).to_have_count(crumbs)
        after = next(item for item in items(page) if item["id"] == before["id"])
        assert after["title"].startswith(sign)
        assert (after["x"], after["y"]) == pytest.approx((before["x"], before["y"]), abs=2)


def test_pan_zoom_click_and_export(page):
    before = next(item for item in items(page) if item["node"] == "softmax")
    page.mouse.move(before["x"], before["y"])
    page.mouse.down()
    page.mouse.move(before["x"] + 60, before["y"] - 40, steps=6)
    page.mouse.up()
    after = next(item for item in items(page) if item["node"] == "softmax")
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((60, -40), abs=12)
    scale = "(root) => root.canvas.network.getScale()"
    unzoomed = page.locator(DRAWN).evaluate(scale)
    page.get_by_role("button", name="Zoom out").first.click()
    assert page.locator(DRAWN).evaluate(scale) < unzoomed
    click(page, next(item for item in items(page) if item["node"] == "softmax"))
    expect_selected(page, "softmax")

    saved = {}
    for kind in ("SVG", "PNG"):
        with page.expect_download() as download:
            page.get_by_role("button", name=f"Export as {kind}").click()
        saved[kind] = download.value.path().read_bytes()
    assert {"softmax", "f32[2, 4, 64, 64]"} <= set(ElementTree.fromstring(saved["SVG"]).itertext())
    assert saved["PNG"].startswith(b"\x89PNG")


def test_every_sample_opens_with_one_click(page):
    for sample in samples.catalogue():
        page.get_by_role("button", name="fxlens").first.click()
        page.locator(f".st-key-sample_{sample.key} button").click()
        expect(page).to_have_url(re.compile(f"sample={sample.key}"))
        expect(page.locator(DRAWN)).to_be_visible()
        expect(page.locator(".st-key-panel_tabs")).to_be_visible()
        expect(page.get_by_test_id("stException")).to_have_count(0)


def test_badges_stay_inside_their_box_and_so_off_the_arrows(page):
    page.get_by_role("button", name="fxlens").first.click()
    page.locator(".st-key-sample_fusion_cycle button").click()
    expect(page.locator(".fx-findings")).to_contain_text("cycle")
    expect(page.locator(DRAWN)).not_to_have_attribute("data-highlighted", "")
    pills = page.locator(DRAWN).evaluate("""({ canvas }) => canvas.scene.boxes.flatMap((box) =>
      canvas.shapesByBox.get(box.id).filter((shape) => shape.radius?.[0] === 7).map((pill) => [box, pill]))""")
    assert pills
    for box, pill in pills:
        assert box["x"] < pill["x"] < box["x"] + box["width"] - pill["width"]
        assert box["y"] < pill["y"] < box["y"] + box["height"] - pill["height"]
