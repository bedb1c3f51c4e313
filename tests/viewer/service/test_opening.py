import io

import pytest

import fxlens
from fxlens import fxl
from fxlens.model import Bundle, Graph, Node
from fxlens.settings import Settings
from tests.viewer.service.texts import chain
from viewer.service import opening_jobs
from viewer.service.opening import Opening


@pytest.mark.parametrize(
    ("names", "title"),
    [
        (["a.fxl"], "a.fxl"),
        (["a.fxl", "b.fxl", "c.fxl"], "a.fxl and 2 more"),
        (["run/a.fxl", "run/b.fxl"], "run"),
        (["run/a.fxl", "run/b.fxl", "c.fxl"], "run and 1 more"),
    ],
)
def test_the_title_counts_all_that_was_dropped(names, title):
    data = fxl.dumps(Bundle([Graph("graph", "fx", [Node("x", "placeholder")])]))
    assert Opening.of_streams([(name, io.BytesIO(data)) for name in names]).result().bundle.name == title


def test_a_large_upload_arrives_in_batches_and_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(opening_jobs, "_LARGE", 10)
    paths = [tmp_path / "long.txt", tmp_path / "short.txt"]
    for path, nodes in zip(paths, (5000, 3), strict=True):
        path.write_text(chain(nodes))
    document = Opening("two", lambda: opening_jobs.read_and_analyse(paths, Settings()), Settings()).result()
    assert document.bundle == fxlens.load(*paths) and not document.analysis.unfinished
