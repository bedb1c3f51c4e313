"""The main job in Firefox: upload a graph, see its fault and its memory, share the link."""

import pytest

from tests.browser.canvas import BOXES, PLOT
from tests.browser.driver import DRAWN, dashboard
from tests.browser.firefox import ENTER, FIREFOX, firefox
from tests.browser.uploads import pickle_with_a_cycle, printed_transformer
from tests.viewer.service.store.postgres import missing

UPLOAD = '.st-key-upload_files input[type="file"]'
CANVAS = f"document.querySelector('{DRAWN}')"


def point_in(tab, selector, across, down):
    bounds = tab.wait_for("document.querySelector(arguments[0])?.getBoundingClientRect().toJSON()", selector)
    return bounds["x"] + bounds["width"] * across, bounds["y"] + bounds["height"] * down


def test_from_upload_to_a_link(tmp_path):
    if not FIREFOX:
        missing("Firefox")
    cycle = pickle_with_a_cycle(tmp_path / "broken.pkl")
    nodes = printed_transformer(tmp_path / "transformer.txt")

    with dashboard(env={"FXLENS_DATA_DIR": str(tmp_path / "data")}) as url, firefox(tmp_path / "profile") as tab:
        tab.send("Navigate", url=url)
        tab.type(UPLOAD, str(tmp_path / "broken.pkl"))
        tab.see('[data-testid="finding-details"]', "cycle")
        assert set(tab.wait_for(f"{CANVAS}?.dataset.highlighted").split()) == cycle

        tab.see(".st-key-panel_tabs")
        box = next(box for box in tab.evaluate(f"({BOXES})({CANVAS})") if box["onScreen"] and box["node"] not in cycle)
        tab.drag((box["x"], box["y"]))
        tab.see('[data-testid="node-details"] h4', f"{box['node']} position")

        x, y = point_in(tab, ".fx-grip-findings", 0.5, 0.2)
        tab.drag((x, y), (x + 80, y))
        assert point_in(tab, ".fx-grip-findings", 0.5, 0.2) == pytest.approx((x + 80, y), abs=2)

        tab.type(UPLOAD, str(tmp_path / "transformer.txt"))
        tab.see(".fx-findings", "No cycles or ordering faults")
        tab.see(f"{PLOT} .annotation", "peak")
        tab.type('[aria-label="Search nodes"]', f"attention op:scaled{ENTER}")
        tab.see('[data-testid="node-details"] h4', "scaled_dot_product_attention")
        tab.see(f"{PLOT} .annotation", "scaled_dot_product_attention")
        tab.drag(point_in(tab, f"{PLOT} .nsewdrag", 0.9, 0.3))
        tab.wait_for(f"!{CANVAS}?.dataset.selected.startsWith('scaled')")
        chosen = tab.wait_for(f"{CANVAS}?.dataset.selected")
        assert chosen in nodes

        tab.wait_for("location.search.includes(`node=${arguments[0]}`)", chosen)
        tab.click('[aria-label="Zoom out"]')
        scale = tab.evaluate(f"{CANVAS}.canvas.network.getScale()")
        tab.send("Refresh")
        tab.see(f"{PLOT} .nsewdrag")
        tab.wait_for(f"{CANVAS}?.canvas.network.getScale() === arguments[0]", scale)

        tab.click(".st-key-header button", "Share")
        tab.click("button", "Create link")
        link = tab.evaluate("arguments[0].textContent.trim()", tab.find(".st-key-share_link code"))
        tab.send("Navigate", url=link)
        tab.see('[data-testid="share-banner"]')
        tab.see('[data-testid="node-details"] h4', f"{chosen} position")
