"""The canvas's script and style. They ship with fxlens and pyvis, so nothing comes from a CDN."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

STATIC = Path(__file__).with_name("static")
_SCRIPTS = ("dom", "shapes", "far_edges", "legend", "painters", "camera", "minimap", "toolbar", "grips", "canvas")


@cache
def script() -> str:
    """Returns the script that defines `fxlensCanvas.mount(element, data, onEvent)`."""
    ours = "\n".join((STATIC / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
    return f"{_vis_network()}\n;(() => {{\n{ours}\n}})();\n"


@cache
def style() -> str:
    return (STATIC / "canvas.css").read_text(encoding="utf-8")


def _vis_network() -> str:
    # Importing pyvis would bring in IPython, which takes a second.
    spec = find_spec("pyvis")
    assert spec and spec.origin
    library = max(Path(spec.origin).parent.glob("lib/vis-*/vis-network.min.js"))
    return library.read_text(encoding="utf-8").partition("//# sourceMappingURL")[0]
