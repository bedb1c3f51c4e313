"""The room that the panes take, on a laptop and on a phone."""

import pytest
import torch
from playwright.sync_api import expect

import fxlens
from tests.browser.canvas import items, scale_of
from tests.browser.driver import DRAWN, dashboard, new_page

READERS = 20


class Fan(torch.nn.Module):
    def forward(self, x):
        return torch.stack([x + number for number in range(READERS)])


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A chain of nine nodes, and then a graph whose input has many readers."""
    folder = tmp_path_factory.mktemp("panes")
    layers = (torch.nn.ReLU() if at % 2 else torch.nn.Linear(8, 8) for at in range(7))
    modules = [torch.fx.symbolic_trace(module) for module in (torch.nn.Sequential(*layers), Fan())]
    for name, module in zip("ab", modules, strict=True):
        fxlens.save(module, folder / f"{name}.fxl")
    with dashboard(folder / "a.fxl", folder / "b.fxl", env={"FXLENS_DATA_DIR": str(folder / "data")}) as address:
        yield address


def visit(page, address):
    page.goto(address)
    page.wait_for_selector(DRAWN)
    page.wait_for_selector(".st-key-panel_tabs")


def sample(url, key):
    return f"{url.partition('?')[0]}?sample={key}"


def size_of(page, selector=DRAWN):
    bounds = page.locator(selector).bounding_box()
    return bounds["width"], bounds["height"]


def drag(page, name, dx, dy):
    bounds = page.get_by_label(f"Resize the {name}").bounding_box()
    x, y = bounds["x"] + 4, bounds["y"] + 4
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + dx, y + dy, steps=3)
    page.mouse.up()


def test_nine_nodes_fit_a_laptop_and_no_findings_take_no_column(page, url):
    visit(page, f"{url}&graph=0&node=_1")
    assert [item["onScreen"] for item in items(page)] == [True] * 9
    assert scale_of(page.locator(DRAWN)) > 0.7
    assert size_of(page)[0] > 1000
    expect(page.locator(".fx-findings .clean")).to_be_in_viewport(ratio=1)
    expect(page.locator(".st-key-panel_tabs")).to_be_in_viewport(ratio=1)


def test_the_rest_of_a_list_opens(page, url):
    visit(page, f"{url}&graph=1&node=x")
    users = page.get_by_test_id("node-details").locator(".links button[title]")
    expect(users).to_have_count(12)
    page.get_by_role("button", name=f"and {READERS - 12} more").click()
    expect(users).to_have_count(READERS)
    users.last.click()
    expect(page.locator(DRAWN)).to_have_attribute("data-selected", f"add_{READERS - 1}")


def test_panes_are_resized_and_folded_and_a_reload_keeps_that(page, url):
    visit(page, sample(url, "fusion_cycle"))
    width, height = size_of(page)
    for name, dx, dy in (("findings", 60, 0), ("details", -40, 0), ("tabs", 0, 50)):
        drag(page, name, dx, dy)
    resized = pytest.approx((width - 100, height + 50), abs=2)
    assert size_of(page) == resized
    for name in ("findings", "details", "tabs"):
        page.get_by_role("button", name=f"Fold the {name}").click()
    page.reload()
    page.wait_for_selector(".st-key-panel_tabs")
    assert size_of(page) == (1366 - 20, 768 - 92)
    for name in ("findings", "details"):
        page.get_by_role("button", name=f"Show the {name}").click()
    page.locator(".st-key-panel_tabs").get_by_text("Nodes").click()
    assert size_of(page) == resized
    page.get_by_label("Resize the findings").dblclick(position={"x": 4, "y": 4})
    assert size_of(page)[0] == pytest.approx(width - 40, abs=2)


def test_a_link_is_one_column_on_a_phone(browser, page, url):
    visit(page, sample(url, "fusion_cycle"))
    page.get_by_role("button", name="Share", exact=True).click()
    page.get_by_role("button", name="Create link").click()
    link = page.locator(".st-key-share_link code").inner_text().strip()
    phone = new_page(browser, width=390, height=844, is_mobile=True, has_touch=True)
    visit(phone, link)
    bottom = 0
    for part in (
        ".fx-summary",
        ".fx-banner",
        ".fx-findings",
        DRAWN,
        ".fx-details",
        ".fx-comments",
        ".st-key-panel_tabs",
    ):
        bounds = phone.locator(part).first.bounding_box()
        assert bounds["y"] >= bottom - 1, part
        assert 330 < bounds["width"] <= 390 - bounds["x"], part
        bottom = bounds["y"] + bounds["height"]
    assert scale_of(phone.locator(DRAWN)) > 0.6
    phone.context.close()
