"""The short path for plain calls must read what the full parser reads, also in damaged text."""

import random

from fxlens.readers.fx.text.code import Function
from fxlens.readers.fx.text.scanning import Scan
from tests.fxlens.readers import dumps

_DAMAGE = ["", ";", ");  ", " = ", ", ", "(", ")", '"', "'", "#", " ", "\n", "None", "inf", "x, ", "..."]


def test_both_paths_give_the_same_graphs(monkeypatch):
    whole = [content.decode() for name, content in dumps.files().items() if "fx_graph_" in name]
    chance = random.Random(0)
    texts = list(whole)
    for text in chance.choices(whole, k=150):
        at = chance.randrange(len(text))
        texts.append(text[:at] + chance.choice(_DAMAGE) + text[at + chance.randrange(3) :])
    texts.append(whole[0].replace(".default(", ".default"))
    quick = [Scan(text, "graph.py").graphs for text in texts]
    assert sum(len(graph.nodes) for graphs in quick for graph in graphs) > 1000
    monkeypatch.setattr(Function, "_plain_calls", lambda *_: None)
    assert quick == [Scan(text, "graph.py").graphs for text in texts]
