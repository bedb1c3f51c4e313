"""Puts a scene on the Streamlit page."""

from collections.abc import Callable
from typing import Any

import msgspec

from viewer.canvas.scene import Scene
from viewer.components import mount


def draw_canvas(
    scene: Scene,
    key: str,
    selected: str | None = None,
    on_select: Callable[[str], None] | None = None,
    height: int = 320,
    dark: bool = False,
) -> None:
    """A canvas that pans, zooms and selects. The page's main canvas, with its toolbar, is in `page.graph_pane`."""

    def on_event(event: dict[str, Any]) -> None:
        if on_select and event.get("type") == "node" and isinstance(name := event.get("name"), str):
            on_select(name)

    data = {"scene": msgspec.to_builtins(scene), "selected": selected, "dark": dark, "height": height}
    mount("fxlensCanvas", data, key, on_event)
