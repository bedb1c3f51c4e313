import json
import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import fxlens
import samples
from tests.browser.canvas import click, expect_readable, expect_selected, item_of, items, scale_of
from tests.browser.driver import DRAWN, dashboard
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
def folded(page, url):
    page.goto(url)
    page.wait_for_selector(DRAWN)
    page.wait_for_selector(".st-key-panel_tabs")
    yield page
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.fixture
def unfolded(folded):
    """Unfolds the page down to the peak."""
    folded.keyboard.press("m")
    expect(folded.locator(DRAWN)).not_to_have_attribute("data-selected", "")


def test_a_healthy_model_opens_whole_and_its_badge_leads_to_the_peak(folded):
    canvas = folded.locator(DRAWN)
    assert all(item["onScreen"] for item in items(folded))
    assert scale_of(canvas) > 0.75
    badge = canvas.evaluate("""({ canvas }) => canvas.network.canvasToDOM(
      [...canvas.shapesByBox.values()].flat().find((shape) => shape.words === "peak"))""")
    folded.locator(".fx-stage").click(position=badge)
    expect(folded.get_by_test_id("node-details")).to_contain_text("the peak")
    expect(canvas).not_to_have_attribute("data-selected", "")
    expect_readable(folded, canvas.get_attribute("data-selected"))


@pytest.mark.usefixtures("unfolded")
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
    assert item_of(page, "softmax_2")["onScreen"]
    expect(page).to_have_url(re.compile("node=softmax_2"))
    page.reload()
    expect_selected(page, "softmax_2")


@pytest.mark.usefixtures("unfolded")
def test_keys_still_work_after_a_choice_in_the_toolbar(page):
    page.get_by_label("Colour by").focus()
    page.get_by_label("Colour by").select_option("bytes")
    expect(page.locator(".fx-legend")).to_contain_text("KiB")
    page.keyboard.press("a")
    expect(page).to_have_url(re.compile("mode=ancestors"))


@pytest.mark.usefixtures("unfolded")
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


@pytest.mark.usefixtures("unfolded")
def test_pan_zoom_click_and_export(page):
    before = item_of(page, "softmax")
    page.mouse.move(before["x"], before["y"])
    page.mouse.down()
    page.mouse.move(before["x"] + 60, before["y"] - 40, steps=6)
    page.mouse.up()
    after = item_of(page, "softmax")
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((60, -40), abs=12)
    unzoomed = scale_of(page.locator(DRAWN))
    page.get_by_role("button", name="Zoom out").first.click()
    assert scale_of(page.locator(DRAWN)) < unzoomed
    click(page, item_of(page, "softmax"))
    expect_selected(page, "softmax")

    saved = {}
    for kind in ("SVG", "PNG"):
        with page.expect_download() as download:
            page.get_by_role("button", name=f"Export as {kind}").click()
        saved[kind] = download.value.path().read_bytes()
    legend = page.locator(".fx-legend span").all_inner_texts()
    assert "matmul, conv" in legend
    assert {"softmax", "f32[2, 4, 64, 64]", *legend} <= set(ElementTree.fromstring(saved["SVG"]).itertext())
    assert saved["PNG"].startswith(b"\x89PNG")


@pytest.mark.usefixtures("unfolded")
def test_leaving_max_gives_the_view_back(page):
    before = item_of(page, "softmax")
    for leave in ("z", "Escape"):
        page.keyboard.press("z")
        expect(page.locator(".fx-maximised")).to_be_visible()
        assert item_of(page, "softmax")["onScreen"]
        page.keyboard.press(leave)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        after = item_of(page, "softmax")
        assert (after["x"], after["y"]) == pytest.approx((before["x"], before["y"]), abs=1)
    page.set_viewport_size({"width": 1000, "height": 600})
    expect_readable(page, page.locator(DRAWN).get_attribute("data-selected"))


@pytest.mark.usefixtures("unfolded")
def test_asking_for_the_selected_node_shows_it_and_a_click_moves_nothing(page):
    canvas = page.locator(DRAWN)
    peak = canvas.get_attribute("data-selected")
    canvas.evaluate("(root) => root.canvas.network.moveTo({ position: { x: 9000, y: 9000 } })")
    page.keyboard.press("m")
    expect_readable(page, peak)
    page.keyboard.press("0")
    fitted = scale_of(canvas)
    assert fitted < 0.3
    click(page, item_of(page, "softmax"))
    expect_selected(page, "softmax")
    assert scale_of(canvas) == fitted
    page.keyboard.press("/")
    page.keyboard.type("softmax\n")
    expect_readable(page, "softmax")


@pytest.mark.usefixtures("unfolded")
def test_a_far_edge_goes_around_the_boxes_and_names_its_other_end(page):
    # With these layers open, the mask has enough readers in the picture to be a hub.
    for name in ("softmax_5", "triu"):
        page.get_by_label("Search nodes").fill(name)
        page.keyboard.press("Enter")
        expect_selected(page, name)
    scene, shapes = page.locator(DRAWN).evaluate("({ canvas }) => [canvas.scene, canvas.background]")
    hidden = [link for link in scene["links"] if link.get("hidden")]
    assert f"to {len(hidden)} boxes" in [shape.get("words") for shape in shapes]
    band = max(shapes, key=lambda shape: shape.get("lineWidth", 0))
    lines = [[json.loads(f"[{point}]") for point in line.split("L")] for line in band["data"].split("M")[1:]]
    assert len(lines) == len(hidden)
    for start, end in (step for line in lines for step in pairwise(line)):
        (left, right), (top, bottom) = map(sorted, zip(start, end, strict=True))
        for box in scene["boxes"]:
            across = left < box["x"] + box["width"] and right > box["x"]
            assert not (across and top < box["y"] + box["height"] and bottom > box["y"]), box["title"]


@pytest.mark.usefixtures("unfolded")
def test_the_legend_is_whole_and_a_shortcut_frames_nothing(page):
    page.set_viewport_size({"width": 900, "height": 768})
    assert page.locator(".fx-legend").evaluate(
        "(legend) => legend.scrollWidth <= legend.clientWidth && legend.scrollHeight <= legend.clientHeight"
    )
    page.mouse.click(3, 300)
    page.keyboard.press("?")
    assert page.locator(":focus-visible").evaluate("(main) => getComputedStyle(main, '::before').content") == "none"


def test_every_sample_opens_with_one_click(page, home):
    page.goto(home)
    for sample in samples.catalogue():
        page.locator(f".st-key-sample_{sample.key} button:visible").click()
        expect(page).to_have_url(re.compile(f"sample={sample.key}"))
        expect(page.locator(DRAWN)).to_be_visible()
        expect(page.locator(".st-key-panel_tabs")).to_be_visible()
        expect(page.get_by_test_id("stException")).to_have_count(0)
        page.get_by_role("button", name="fxlens").first.click()


def test_badges_stay_inside_their_box_and_so_off_the_arrows(page, home):
    page.goto(f"{home}?sample=fusion_cycle")
    expect(page.locator(".fx-findings")).to_contain_text("cycle")
    expect(page.locator(DRAWN)).not_to_have_attribute("data-highlighted", "")
    pills = page.locator(DRAWN).evaluate("""({ canvas }) => canvas.scene.boxes.flatMap((box) =>
      canvas.shapesByBox.get(box.id).filter((shape) => shape.radius?.[0] === 7).map((pill) => [box, pill]))""")
    assert pills
    for box, pill in pills:
        assert box["x"] < pill["x"] < box["x"] + box["width"] - pill["width"]
        assert box["y"] < pill["y"] < box["y"] + box["height"] - pill["height"]


def test_a_diff_opens_both_sides_at_one_scale_with_nothing_on_top(page, home):
    page.goto(f"{home}?sample=fusion_cycle")
    page.locator(".st-key-panel_tabs").get_by_text("Diff").click()
    sides = page.locator('.st-key-panel_diff [data-state="drawn"]')
    expect(sides).to_have_count(2)
    assert scale_of(sides.first) == scale_of(sides.last)
    tools, stage = (sides.first.locator(part).bounding_box() for part in (".fx-tools", ".fx-stage"))
    assert tools["y"] + tools["height"] <= stage["y"]
    expect(sides.first.locator(".fx-minimap")).to_be_hidden()
