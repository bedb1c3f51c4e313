"""The analysis as one HTML file that needs no server and no network."""

import base64
import gzip
import hashlib
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from planners.analysis import all_rules
from viewer import version
from viewer.canvas import assets
from viewer.charts import run
from viewer.report.exhibits import LONGEST_TEXT, exhibits_of
from viewer.report.outcome import Outcome
from viewer.service.document import Document
from viewer.text import printable
from viewer.text.graph_titles import SIGNS
from viewer.text.phrases import source_notice

_STATIC = Path(__file__).with_name("static")
_MOST_LINES = 50


def as_html(document: Document, budget: int | None = None) -> str:
    outcome = Outcome.of(document, budget=budget)
    exhibits = exhibits_of(outcome)
    # Packed, the data takes a sixth of the room, and holds no character that could end its element.
    data = base64.b64encode(gzip.compress(msgspec.json.encode(exhibits.data), mtime=0)).decode()
    scripts = [assets.script(), run.script(), _static("plot.js"), _static("report.js")]
    script = "\n".join(scripts).replace("</script", r"<\/script")
    templates = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_shortened_and_printable
    )
    return templates.from_string(_static("report.html.jinja")).render(
        outcome=outcome,
        exhibits=exhibits,
        source_notice=source_notice(document.original.without_source),
        rules=all_rules(),
        signs=SIGNS,
        most_lines=_MOST_LINES,
        version=version(),
        data=Markup(data),
        style=Markup(assets.style() + run.style() + _static("report.css")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )


def _static(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _shortened_and_printable(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value[:LONGEST_TEXT]) + "…" * (len(value) > LONGEST_TEXT)
    return value
