import base64
import gzip
import json
import re
from importlib import metadata

import fxlens
import samples
from fxlens.model import Bundle
from tests.viewer.sharing.graphs import SOURCE, chain, node, saved
from viewer.cli import main
from viewer.report.html import as_html
from viewer.service.document import Document


def embedded(page):
    return gzip.decompress(base64.b64decode(re.search('id="data">([^<]*)<', page)[1])).decode()


def test_ten_thousand_nodes_with_many_findings_stay_under_3_mb():
    graph = chain(10_000, loops=range(0, 10_000, 50))
    graph.nodes[7778] = node("n7777", "n7776", shape=(256_000,))
    page = as_html(Document.analysed(Bundle([graph])))
    assert len(page.encode()) < 3_000_000
    assert "200 errors" in page and "100 more self-loop" in page
    points = json.loads(embedded(page))["plots"]["0"]["points"]
    assert max(size for _, size, _ in points) == 1_024_000 + 1024


def test_source_lines_can_be_left_out(tmp_path):
    path, out = saved(tmp_path, chain(loops=[1])), tmp_path / "out.html"
    assert main(["report", path, "-o", str(out)]) == 0
    assert SOURCE.code in out.read_text() and SOURCE.code in embedded(out.read_text())
    assert main(["report", path, "-o", str(out), "--no-source"]) == 0
    everything = out.read_text() + embedded(out.read_text())
    assert "secret_" not in everything and str(tmp_path) not in everything


def test_the_report_says_what_to_change_and_needs_no_installed_package(monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", missing)
    bundle = fxlens.load(next(sample.path for sample in samples.catalogue() if sample.key == "leak"))
    assert "<h2>What to change</h2>" in as_html(Document.analysed(bundle), budget=1)
