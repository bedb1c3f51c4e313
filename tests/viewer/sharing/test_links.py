import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from fxlens import fxl
from fxlens.model import Bundle
from fxlens.settings import Settings
from tests.viewer.service.store.examples import ADA, NODE, snapshot
from tests.viewer.sharing.graphs import chain, node
from viewer.service.document import Document
from viewer.service.sharing import library
from viewer.service.sharing.links import reach
from viewer.service.sharing.progress import progress
from viewer.service.store.records import Comment, Thread
from viewer.ui.review.tab import comments_csv


@pytest.mark.parametrize(
    ("public_url", "browser_url", "host", "base", "local_only", "caveat"),
    [
        (None, "http://localhost:9000/", "127.0.0.1", "http://localhost:9000", True, ""),
        (None, "http://127.0.0.1:80/", "192.0.2.7", "http://192.0.2.7:80", False, "those who can reach"),
        (None, "http://127.0.0.1:80/", "0.0.0.0", "http://node7:80", False, "those who can reach"),
        (None, "https://team.example/fx/", "127.0.0.1", "https://team.example/fx", False, ""),
        ("https://team.example", "https://team.example/", "127.0.0.1", "https://team.example", False, ""),
        ("https://team.example", "http://localhost/", "127.0.0.1", "https://team.example", False, "needs a proxy"),
        ("http://localhost:1", "http://localhost:1/", "0.0.0.0", "http://localhost:1", True, ""),
    ],
)
def test_how_far_a_link_reaches(monkeypatch, public_url, browser_url, host, base, local_only, caveat):
    monkeypatch.setattr(socket, "gethostname", lambda: "node7")
    found = reach(public_url, browser_url, host, 80)
    assert (found.base, found.local_only, bool(found.caveat)) == (base, local_only, bool(caveat))
    assert caveat in found.caveat


def test_visitors_of_one_link_share_one_document_and_two_links_share_none():
    data = fxl.dumps(Bundle([chain()]))
    token, other = (library.store().create("Chain", snapshot(data), [ADA]) for _ in range(2))
    with ThreadPoolExecutor(8) as pool:
        documents = list(pool.map(lambda _: library.document(token, 1, Settings()), range(8)))
    assert len(set(map(id, documents))) == 1

    resized = library.document(token, 1, Settings(dims={"s0": 2}))
    assert resized is not documents[0] and resized.original is documents[0].original
    assert library.document(other, 1, Settings()).original is not resized.original


def test_progress_tells_fixed_from_new_and_from_missing():
    before = Document.analysed(Bundle([chain(4, loops=[0, 1], phase="forward"), chain(loops=[2], phase="backward")]))
    fixed = chain(4, loops=[1], phase="forward")
    fixed.nodes[4] = node("n3", "n2", "ghost")
    found = progress(before, Document.analysed(Bundle([fixed])))
    named = [[(f.rule, f.nodes) for f in group] for group in (found.vanished, found.appeared, found.unchecked)]
    assert named == [[("self-loop", ["n0"])], [("dangling-input", ["n3"])], [("self-loop", ["n2"])]]


def test_one_document_in_two_shares_shows_each_its_own_progress():
    fixed, one, other = (Document.analysed(Bundle([chain(loops=loops)])) for loops in ([], [0], [1]))
    assert [progress(before, fixed).vanished[0].nodes for before in (one, other)] == [["n0"], ["n1"]]


def test_a_formula_stays_text_in_csv():
    row = comments_csv([Thread(1, NODE, [Comment(1, 1, "@ada", "=1+1", 0)])]).splitlines()[1]
    assert row == "1,add,1,'@ada,1970-01-01 00:00 UTC,'=1+1,"
