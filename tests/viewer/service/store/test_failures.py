import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import event, text

from fxlens.errors import Unreadable
from tests.viewer.service.store.examples import ADA, NODE, snapshot
from tests.viewer.service.store.writer import content
from viewer.service.store.keys import Identity
from viewer.service.store.records import StoreUnavailable
from viewer.service.store.store import Store
from viewer.service.view_state import ViewState


def test_fifty_kills_lose_nothing_acknowledged_and_leave_nothing_half_written(store, location):
    command = [sys.executable, "-m", "tests.viewer.service.store.writer", location, "50"]
    run = subprocess.run(
        command, cwd=Path(__file__).parents[4], stdout=subprocess.PIPE, text=True, check=True, timeout=600
    )
    said = [(kind, token, int(number)) for kind, token, number in map(str.split, run.stdout.splitlines())]
    in_a_write = [number for kind, _, number in said if kind == "killed"]
    assert len(in_a_write) == 50
    assert "://" in location or sum(in_a_write) >= 5

    # The administrator's list also has a share that lacks its owner's row.
    shares = store.owned_by(Identity(ADA.digest, ADA.secret, administrator=True))
    reviews = {share.token: store.review(share.token) for share in shares}
    for token, review in reviews.items():
        assert [revision.number for revision in review.revisions] == list(range(1, review.share.revisions + 1))
        assert review.share.changes == len(review.threads) + len(review.revisions) - 1
        assert all(thread.comments[0].text == "x" * 9000 for thread in review.threads)
        for revision in review.revisions:
            data = store.data(token, revision.number)
            assert data == content(data[:8])
    for kind, token, number in said:
        if kind == "share":
            assert reviews[token].share.revisions >= number
        elif kind == "comment":
            assert [thread.id for thread in reviews[token].threads] == [number]
    if "://" not in location:
        with store.database.transaction() as connection:
            assert connection.scalar(text("PRAGMA integrity_check")) == "ok"


def test_a_view_that_cannot_be_read_in_full_still_opens(store):
    token = store.create("Llama", snapshot(), [ADA])
    view = '{"node": "add", "plot_range": [0.5, null], "dropped_since": 1, "open_groups": ["a"]}'
    with store.database.transaction(write=True) as connection:
        connection.execute(text("UPDATE revisions SET view = :view"), {"view": view})
    assert store.review(token).revisions[0].view == ViewState(node="add", open_groups=("a",))


def test_a_full_disk_is_named_and_spoils_nothing(tmp_path):
    store = Store(str(tmp_path / "shares.db"))
    token = store.create("Llama", snapshot(), [ADA])

    def fill_disk(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")  # SQLite then fails as it does on a full disk.

    event.listen(store.database.engine, "checkout", fill_disk)
    for write in (
        lambda: store.create("Big", snapshot(bytes(100_000)), [ADA]),
        lambda: store.comment(token, 1, NODE, "Bob", "x" * 9000),
    ):
        with pytest.raises(StoreUnavailable, match="disk is full, so nothing was saved"):
            write()
    assert [share.title for share in store.owned_by(ADA)] == ["Llama"]

    event.remove(store.database.engine, "checkout", fill_disk)
    store.close()
    store.comment(token, 1, NODE, "Bob", "x" * 9000)
    assert len(store.review(token).threads) == 1
    store.close()


def test_a_database_that_crashed_is_named_and_then_used_again(postgres, caplog):
    store = Store(postgres.new_database())
    token = store.create("Llama", snapshot(), [ADA])
    postgres.stop()
    try:
        with pytest.raises(StoreUnavailable, match="database is down") as failure:
            store.comment(token, 1, NODE, "Bob", "Hello")
    finally:
        postgres.start()
    assert "127.0.0.1" not in str(failure.value)
    assert "hunter2" not in caplog.text
    assert store.data(token, 1) == b"graph"
    store.close()


@pytest.mark.parametrize(("name", "cause"), [("notes.txt", "is not a database"), ("notes.txt/db", "cannot be written")])
def test_a_wrong_path_is_named_and_left_alone(tmp_path, name, cause):
    (tmp_path / "notes.txt").write_text("my notes " * 100)
    with pytest.raises(StoreUnavailable, match=cause):
        Store(str(tmp_path / name)).check_health()
    assert (tmp_path / "notes.txt").read_text() == "my notes " * 100


@pytest.mark.parametrize(
    "url", ["mysql://ada:hunter2@127.0.0.1/x", "postgresql://ada:hunter2@127.0.0.1:port/x", "sqlite://"]
)
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(Unreadable, match="must be postgresql://") as failure:
        Store(url)
    assert "hunter2" not in str(failure.value)
