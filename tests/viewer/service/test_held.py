import gc
import io
import weakref
from collections import OrderedDict

import pytest

from fxlens.settings import Settings
from tests.viewer.service.texts import chain
from viewer.service import held, scratch
from viewer.service.opening import Opening


@pytest.fixture
def later(monkeypatch):
    """Lets an hour pass for all that is held, and puts away what is not in `shown`."""
    monkeypatch.setattr(held, "_entries", OrderedDict())
    monkeypatch.setattr(held, "_IDLE_NODES", 20)

    def move_idle_to_disk(*shown):
        for entry in held._entries.values():
            entry.used -= 3600
        held.move_idle_to_disk(shown)
        gc.collect()

    return move_idle_to_disk


def opened(text, **options):
    opening = Opening.of_streams([("graph.txt", io.BytesIO(text.encode()))])
    opening.finished.wait()
    return held.publish(opening, **options)


def files():
    return list(scratch.folder().glob("upload-*"))


def test_what_no_tab_shows_leaves_memory_and_comes_back_the_same(later):
    shown, large, small, refused = (opened(text) for text in (chain(50), chain(50, "s0"), chain(3), "no graph"))
    applied = Opening.of_change(held.published(large).result(), Settings(dims={"s0": 100}))
    analysis, typed = applied.result().analysis, held.publish(applied)
    documents = [weakref.ref(held.published(token).result()) for token in (shown, small, large, typed)]
    del applied
    later(documents[0]())
    assert [document() is not None for document in documents] == [True, True, False, False]
    assert held.published(refused) is None and len(files()) == 1
    back = held.published(typed).result()
    assert back.analysis == analysis and analysis.graphs[0].memory.peak_bytes == 2 * 100 * 4
    assert back.opened_as == "graph.txt" and held.published(large).result().analysis.graphs[0].memory is None


def test_a_full_disk_budget_forgets_the_oldest_but_not_the_commands_own(later, monkeypatch):
    own, oldest, newest = opened(chain(50), forever=True), opened(chain(50)), opened(chain(50))
    later()
    assert held._entries[own].document, "it has had no visitor yet"
    held.published(own)
    held._entries.move_to_end(own, last=False)
    monkeypatch.setattr(held.limits, "HELD", held.limits.HELD._replace(default=files()[0].stat().st_size, scale=1))
    later()
    assert held.published(oldest) is None and len(files()) == 2
    assert all(len(held.published(token).result().bundle.graphs[0].nodes) == 52 for token in (own, newest))
