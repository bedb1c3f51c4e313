"""What the first release stored must open whole in every later one. Never change the files to make these pass."""

import gzip
import json
import shutil
from pathlib import Path

import msgspec

import fxlens
from fxlens import fxl
from tests.viewer.service.store.examples import ADA
from viewer.service.document import Document, finding_key, position_of
from viewer.service.store.store import Store

FOLDER = Path(__file__).with_name("data") / "version_1"


def assert_holds(loaded, stored, path="$"):
    """A later version may add fields, but every stored one must still have its value."""
    if isinstance(stored, dict):
        for key, part in stored.items():
            assert_holds(
                getattr(loaded, key) if isinstance(loaded, msgspec.Struct) else _by_text(loaded)[key],
                part,
                f"{path}.{key}",
            )
    elif isinstance(stored, list) and isinstance(loaded, list | tuple):
        for at, (item, part) in enumerate(zip(loaded, stored, strict=True)):
            assert_holds(item, part, f"{path}[{at}]")
    else:
        assert msgspec.json.decode(msgspec.json.encode(loaded, enc_hook=str)) == stored, path


def _by_text(mapping):
    return {str(key): value for key, value in mapping.items()}


def test_the_fxl_file_opens_whole():
    stored = json.loads(gzip.decompress((FOLDER / "graphs.fxl").read_bytes()))
    assert stored["version"] == 1
    assert_holds(fxl.loads((FOLDER / "graphs.fxl").read_bytes()), stored["bundle"])
    assert len(fxlens.load(FOLDER / "graphs.fxl").graphs) == len(stored["bundle"]["graphs"])


def test_the_database_opens_whole_and_takes_new_comments(tmp_path):
    held = json.loads((FOLDER / "share.json").read_text())
    token, store = held["token"], Store(shutil.copy(FOLDER / "shares.db", str(tmp_path)))
    assert [(share.title, share.token, share.revoked, share.expires_at) for share in store.owned_by(ADA)] == [
        ("Revoked", None, True, None),
        ("Self-loop", token, False, 2.0**35),
    ]
    review = store.review(token)
    first, second = review.revisions
    assert_holds(first.view, held["view"])
    assert_holds(second.settings, held["settings"])
    assert (second.author, second.note, second.without_source) == ("Ada", "Every field", True)
    assert fxl.loads(store.data(token, 2)) == fxl.loads((FOLDER / "graphs.fxl").read_bytes())

    on_finding, on_node = review.threads
    assert [(comment.revision, comment.author, comment.text) for comment in on_finding.comments] == [
        (1, "Bob", "Is this the weak edge? ✓"),
        (2, "Ada", "Yes.\nFixed."),
    ]
    assert (on_finding.resolved_by, on_node.resolved_by) == ("Bob", None)
    assert (on_node.target.subgraph, on_node.target.node) == (("body",), held["view"]["node"])

    # The stored keys must still name their graph and their finding.
    document, target = Document.analysed(fxl.loads(store.data(token, 1))), on_finding.target
    assert target.finding in map(finding_key, document.analysis.graphs[position_of(document, target.graph)].findings)
    assert review.expected == {(target.graph, target.finding): "Ada"}
    store.reply(token, 2, on_node.id, "Ada", "Years later")
    assert store.review(token).threads[1].comments[1].text == "Years later"
    store.close()
