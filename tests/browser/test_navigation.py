"""The page opens on the whole upload, keeps the user's place, and shows a mistake beside its field."""

import re

import pytest
import torch
from playwright.sync_api import expect

from tests.browser.canvas import click, expect_selected, items, open_tab, scale_of, upload
from tests.browser.driver import DRAWN
from tests.corpus import SAMPLES

PASTE = """(text) => {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/plain", text);
  document.body.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
}"""


@pytest.fixture
def page(page, home):
    page.goto(home)
    page.wait_for_selector(".st-key-samples button")
    page.wait_for_function("globalThis.fxlensLoaded")
    return page


def test_back_and_forward_restore_the_node_the_graph_and_the_upload(page):
    overview, canvas = page.get_by_test_id("overview"), page.locator(DRAWN)
    page.locator(".st-key-sample_transformer button:visible").click()
    expect(overview).to_contain_text("No findings in what was checked")
    overview.get_by_title("Go to the peak").first.click()
    expect(page.get_by_test_id("node-details")).to_contain_text("the peak")
    expect(canvas).not_to_have_attribute("data-selected", "")
    peak = canvas.get_attribute("data-selected")
    page.keyboard.press("j")
    expect(canvas).not_to_have_attribute("data-selected", peak)
    after = canvas.get_attribute("data-selected")
    expect(page).to_have_url(re.compile(f"node={after}(&|$)"))

    page.locator(".st-key-home button:visible").click()
    page.wait_for_selector(".st-key-samples button")
    page.evaluate(PASTE, str(torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.ReLU())).graph))
    expect(page.locator(".fx-summary")).to_contain_text("pasted text")

    page.go_back()
    expect(page.locator(".st-key-start")).to_be_visible()
    for step, node in ((page.go_back, after), (page.go_back, peak)):
        step()
        expect_selected(page, node)
    page.go_back()
    expect(overview).to_be_visible()
    for node in (peak, after):
        page.go_forward()
        expect_selected(page, node)
    page.go_forward()
    expect(page.locator(".st-key-start")).to_be_visible()
    page.go_forward()
    expect(page.locator(".fx-summary")).to_contain_text("pasted text")


def test_a_reload_keeps_the_budget_the_order_the_zoom_and_the_compared_file(page):
    upload(page, SAMPLES["transformer"].path)
    page.get_by_test_id("overview").get_by_title("Go to the peak").first.click()
    open_tab(page, "Diff")
    page.get_by_role("button", name="Compare with a file").click()
    page.get_by_test_id("stPopoverBody").locator("input[type=file]").set_input_files(SAMPLES["self_loop"].path)
    expect(page.get_by_role("button", name="Add to this upload")).to_be_visible()
    page.keyboard.press("Escape")
    open_tab(page, "Order")
    page.locator(".st-key-order_search button").click()
    expect(page.locator(".st-key-order_methods")).to_be_visible()
    open_tab(page, "Memory")
    page.get_by_label("Budget").fill("3KiB")
    page.keyboard.press("Enter")
    expect(page.get_by_text("✗ Over").first).to_be_visible()

    canvas = page.locator(DRAWN)
    canvas.get_by_role("button", name="Fit").click()
    before = items(page)
    click(page, next(item for item in before if "layers" in item["title"]))
    page.wait_for_function(f"(n) => document.querySelector('{DRAWN}')?.canvas.items.size > n", arg=len(before))
    canvas.get_by_role("button", name="Zoom in").click()
    unfolded, scale = {item["id"] for item in items(page)}, scale_of(canvas)

    page.reload()
    expect(page.get_by_label("Budget")).to_have_value("3KiB")
    page.wait_for_function(
        f"(scale) => document.querySelector('{DRAWN}')?.canvas.network.getScale() === scale", arg=scale
    )
    assert {item["id"] for item in items(page)} == unfolded
    open_tab(page, "Order")
    expect(page.locator(".st-key-order_methods")).to_be_visible()
    open_tab(page, "Diff")
    expect(page.get_by_role("button", name="Add to this upload")).to_be_visible()


def test_shapes_belong_to_their_graph_and_a_mistake_stands_beside_its_field(page, tmp_path):
    def two_inputs(left, right):
        return left @ right

    torch.save(
        torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(4, 256), torch.nn.ReLU())), tmp_path / "a.pt"
    )
    (tmp_path / "b.txt").write_text(torch.fx.symbolic_trace(two_inputs).code)
    (tmp_path / "empty.txt").touch()
    upload(page, tmp_path / "a.pt", tmp_path / "b.txt")
    summary, panel = page.locator(".fx-summary"), page.locator(".st-key-panel_memory")

    def open_graph(number):
        page.locator(".st-key-header").get_by_role("combobox").click()
        page.get_by_role("option").nth(number).click()
        expect(page).to_have_url(re.compile(f"graph={number}(?!.*overview)"))

    def apply(label, text):
        panel.get_by_label(label).fill(text)
        panel.get_by_role("button", name="Apply").click()

    open_graph(1)
    open_graph(0)
    page.reload()
    expect(page.locator(".fx-findings")).to_contain_text("gm.recompile()")
    for typed, answer in (("f32[8,4", "is not the type of an input"), ("f32[8,5]", "could not be inferred")):
        apply("Shapes of the 1 input", typed)
        expect(panel.get_by_role("alert").filter(has_text=answer)).to_be_in_viewport()
        expect(panel.get_by_label("Shapes of the 1 input")).to_have_value(typed)
        expect(panel).not_to_contain_text("--inputs")
    apply("Shapes of the 1 input", "f32[8,4]")
    expect(summary).to_contain_text("peak 16 KiB")  # Two results of 8 × 256 floats.
    open_graph(1)
    apply("Shapes of the 2 inputs", "f32[32,8], f32[8,16]")
    expect(summary).to_contain_text("peak 2 KiB")
    open_graph(0)
    expect(summary).to_contain_text("peak 16 KiB")

    page.get_by_role("button", name="Sizes").click()
    sizes = page.get_by_test_id("stPopoverBody")
    sizes.get_by_label("Device mesh").fill("tp=four")
    sizes.get_by_role("button", name="Apply").click()
    expect(sizes.get_by_role("alert")).to_have_text("'tp=four' is not of the form tp=4.")
    expect(sizes.get_by_label("Device mesh")).to_have_value("tp=four")
    page.keyboard.press("Escape")

    for name, label, typed, button, answer in (
        ("Sharding", "Placements of inputs", "input_1 = S(0)", "Propagate", "Give one, such as tp=4."),
        ("Declare", "All of it", "rank = ", "Apply the text", "not valid TOML"),
    ):
        form = open_tab(page, name)
        form.get_by_role("textbox", name=label).fill(typed)
        form.get_by_role("button", name=button).click()
        expect(form.get_by_role("alert").filter(has_text=answer)).to_be_in_viewport()
        expect(form.get_by_role("textbox", name=label)).to_have_value(typed)

    page.locator(DRAWN).get_by_role("button", name="Fill the window").click()
    upload(page, tmp_path / "empty.txt")
    page.get_by_role("button", name="Dismiss").click()  # Playwright clicks only what nothing covers.
