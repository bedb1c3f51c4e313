import io

import pytest

from fxlens import fxl
from fxlens.model import Bundle, Graph, Node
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
