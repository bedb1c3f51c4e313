"""What one visitor is looking at. It lives in the URL, and a share stores it."""

from msgspec import Struct

MODES = ("overview", "focus", "ancestors", "descendants", "path")
DEEPEST = 8


class ViewState(Struct, omit_defaults=True):
    graph: int = 0
    """The position of the open graph in the bundle."""
    subgraph: tuple[str, ...] = ()
    node: str | None = None
    finding: str | None = None
    """A key from `viewer.service.document`."""
    mode: str = "overview"
    """What the canvas shows: one of `MODES`."""
    anchor: str | None = None
    """The node that the canvas's mode is about, where that is not the finding."""
    path_end: str | None = None
    depth: int = 1
    """How many edges away the focus reaches, up to `DEEPEST`."""
    open_groups: tuple[str, ...] | None = None
    """None leaves the choice to the canvas."""
    revealed: str | None = None
    """The node whose groups were opened last, so that they can be folded again while it stays selected."""
    reveals: int = 0
    """How often the selection was asked for. When it changes, the canvas goes there, even if it is the same node."""
    colour: str = "kind"
    search: str = ""
    panel: str | None = None
    suggested_panel: str | None = None
    """The tab of the last finding. It shows while `panel` is None, also after a click has dropped that finding."""
    plot_range: tuple[int, int] | None = None
    options: dict[str, str] = {}
    """The panels' own choices, such as a budget or the graph to compare with."""
    overview: bool | None = None
    """Whether the overview of the whole upload is shown. None leaves that, and the graph, to the page."""
