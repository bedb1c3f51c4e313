import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from fxlens import fxl
from fxlens.model import Bundle
from fxlens.settings import Settings
from tests.viewer.service.store.examples import ADA, NODE, snapshot
from tests.viewer.sharing.graphs import chain
from viewer.service.sharing import library
from viewer.service.sharing.links import reach
from viewer.service.store.records import Comment, Place, Thread
from viewer.ui.review.targets import comments_csv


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
    [revision] = library.store().review(token).revisions
    with ThreadPoolExecutor(8) as pool:
        documents = list(pool.map(lambda _: library.document(token, revision), range(8)))
    assert len(set(map(id, documents))) == 1

    resized = library.document(token, replace(revision, settings=Settings(dims={"s0": 2})))
    assert resized is not documents[0] and resized.original is documents[0].original
    assert library.document(other, revision).original is not resized.original


def test_the_csv_names_the_place_and_a_formula_stays_text():
    thread = Thread(1, NODE, [Comment(1, 1, "@ada", "=1+1", 0)], place=Place("backward", ("add",), (3,)))
    assert comments_csv([thread]).splitlines()[1] == "1,add,1,'@ada,1970-01-01 00:00 UTC,'=1+1,,add,backward,3,"
