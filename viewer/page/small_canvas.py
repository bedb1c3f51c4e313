"""Puts a scene in a panel."""

from collections.abc import Callable

from viewer.canvas.scene import Scene
from viewer.components import Event, mount
from viewer.page.context import Context


def draw_canvas(
    context: Context,
    scene: Scene,
    key: str,
    selected: str | None,
    on_select: Callable[[str], None],
    height: int,
    scale: float | None = None,
) -> None:
    """A canvas that pans, zooms and selects. The page's main canvas, with its toolbar, is in `page.graph_pane`."""

    def on_event(event: Event) -> None:
        match event:
            case {"type": "node", "name": str(name)}:
                on_select(name)

    data = {"scene": scene, "selected": selected, "reveals": context.view.reveals, "fixedScale": scale}
    mount("fxlensCanvas", data | {"height": height, "dark": context.dark}, key, on_event)
