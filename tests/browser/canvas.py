"""Does to the canvas, the tabs and the plot what a user's mouse would."""

from playwright.sync_api import expect

from tests.browser.driver import DRAWN

PLOT = ".st-key-panel_memory .js-plotly-plot"
BOXES = """(root) => {
  const { scene, network, stage } = root.canvas;
  const origin = stage.getBoundingClientRect();
  const place = (item) => {
    const { x, y } = network.canvasToDOM({ x: item.x + item.width / 2, y: item.y + 10 });
    const onScreen = x > 50 && x < origin.width - 85 && y > 0 && y < origin.height;
    return { id: item.id, node: item.node, title: item.title, x: origin.x + x, y: origin.y + y, onScreen };
  };
  return [...scene.boxes, ...scene.frames].map(place);
}"""


def items(page):
    """The boxes and frames, each with the page coordinates of the middle of its title."""
    return page.locator(DRAWN).evaluate(BOXES)


def item_of(page, node):
    return next(item for item in items(page) if item["node"] == node)


def scale_of(canvas):
    return canvas.evaluate("(root) => root.canvas.network.getScale()")


def expect_readable(page, node):
    """Waits until the node's box is on the canvas, and large enough to read."""
    page.wait_for_function(
        f"""([drawn, node]) => {{
          const root = document.querySelector(drawn);
          return root?.canvas.network.getScale() > 0.6 && ({BOXES})(root).some((b) => b.node === node && b.onScreen);
        }}""",
        arg=[DRAWN, node],
    )


def click(page, item):
    page.mouse.click(item["x"], item["y"])


def upload(page, *paths):
    page.locator('.st-key-upload_files input[type="file"]').set_input_files(paths)


def open_tab(page, title):
    """Returns the tab's panel."""
    page.locator(".st-key-panel_tabs").get_by_text(title, exact=True).click()
    return page.locator(f".st-key-panel_{title.lower().replace(' ', '_')}")


def open_panel(page, url, title):
    page.goto(url)
    page.wait_for_selector(DRAWN)
    return open_tab(page, title)


def open_files(page, url, *paths):
    page.goto(url)
    upload(page, *paths)
    page.wait_for_selector(DRAWN)


def expect_selected(page, name):
    expect(page.locator(DRAWN)).to_have_attribute("data-selected", name)
    expect(page.get_by_test_id("node-details").locator("h4")).to_contain_text(name)


def click_plot(page, share):
    """Clicks the memory plot at `share` of its width."""
    area = page.locator(f"{PLOT} .nsewdrag").first
    expect(page.locator(f"{PLOT} .scatterlayer .trace").first).to_be_attached()
    area.scroll_into_view_if_needed()
    bounds = area.bounding_box()
    x, y = bounds["x"] + bounds["width"] * share, bounds["y"] + bounds["height"] * 0.6
    page.mouse.move(x - 4, y)
    page.mouse.move(x, y)
    expect(page.locator(f"{PLOT} .hoverlayer > *").first).to_be_attached()
    page.mouse.click(x, y)
