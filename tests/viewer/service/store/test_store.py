import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from fxlens.errors import Unreadable
from fxlens.settings import Settings
from tests.viewer.service.store.examples import ADA, BOB, NODE, snapshot
from viewer.service.store import tables
from viewer.service.store.keys import Identity, share_id_of
from viewer.service.store.records import NoAccess, Snapshot, StoreUnavailable
from viewer.service.store.store import Store
from viewer.service.view_state import ViewState


def every_row(store):
    with store.database.transaction() as connection:
        return [row for table in tables.metadata.sorted_tables for row in connection.execute(select(table))]


def test_a_share_keeps_its_view_and_settings_for_the_next_process(store, location):
    view = ViewState(graph=2, node="n", open_groups=("a", "b"), plot_range=(3, 9), options={"budget": "1GiB"})
    settings = Settings(inputs="f32[8]", dims={"s0": 4}, mesh="tp=2", placements={"x": "R"}, declare="rank = 1")
    token = store.create("Llama", Snapshot(bytes(range(256)), settings, view), [ADA])
    store.close()

    later = Store(location)
    [revision] = later.review(token).revisions
    assert (revision.view, revision.settings, later.data(token, 1)) == (view, settings, bytes(range(256)))
    later.close()


def test_the_database_holds_no_token_and_no_key(store):
    token = store.create("Llama", snapshot(), [ADA])
    stored = repr(every_row(store))
    assert token.removeprefix(share_id_of(token)) not in stored
    assert ADA.secret not in stored
    assert [share.token for share in store.owned_by(ADA)] == [token]


def test_only_the_whole_token_opens_a_share(store):
    token = store.create("Llama", snapshot(), [ADA])
    off_by_one = token[:-1] + ("0" if token[-1] != "0" else "1")
    for wrong in ("", share_id_of(token), token[:-1], off_by_one, f"{token}\n", "' OR 1=1 --", "\0"):
        with pytest.raises(NoAccess):
            store.review(wrong, ADA)


def test_threads_replies_resolution_and_expected_findings(store):
    token = store.create("Llama", snapshot(), [ADA])
    thread = store.comment(token, 1, NODE, "Bob", "Why?")
    known = store.review(token)
    assert store.review(token, known=known) is known

    store.reply(token, 1, thread, "", "'); DROP TABLE comments; -- \0 ünï 🔥")
    store.resolve(token, thread, "Bob")
    for author in ("Bob", "Ada"):
        store.mark_expected(token, NODE.graph, "cycle-1", author)
    review = store.review(token, known=known)
    [found] = review.threads
    assert [(comment.author, comment.text) for comment in found.comments] == [
        ("Bob", "Why?"),
        ("Anonymous", "'); DROP TABLE comments; -- \ufffd ünï 🔥"),
    ]
    assert (found.target, found.resolved_by, review.expected) == (NODE, "Bob", {(NODE.graph, "cycle-1"): "Ada"})

    store.resolve(token, thread, "Ada", resolved=False)
    store.mark_expected(token, NODE.graph, "cycle-1", "Ada", marked=False)
    review = store.review(token, known=review)
    assert (review.threads[0].resolved_by, review.expected) == (None, {})


def test_a_draft_is_stored_once_and_only_its_writer_or_an_owner_can_change_it(store):
    token, eve = store.create("Llama", snapshot(), [ADA]), Identity.of_key("e" * 40)
    with ThreadPoolExecutor(4) as pool:
        [thread] = set(pool.map(lambda _: store.comment(token, 1, NODE, "Bob", "Why?", BOB, "draft"), range(4)))
    reply = store.reply(token, 1, thread, "Eve", "private", eve, "draft")
    for attempt in (
        lambda: store.edit_comment(token, thread, ADA, "Mine"),
        lambda: store.delete_comment(token, thread, eve),
        lambda: store.delete_comment(store.create("Own", snapshot(), [eve]), thread, eve),
    ):
        with pytest.raises(NoAccess):
            attempt()
    store.edit_comment(token, thread, BOB, "How?")
    first = store.review(token).threads[0].comments[0]
    assert first.text == "How?" and first.edited_at

    store.delete_comment(token, thread, BOB)
    assert [comment.text for comment in store.review(token).threads[0].comments] == ["", "private"]
    store.delete_comment(token, reply, ADA)
    assert store.review(token).threads == [] and "private" not in repr(every_row(store))


def test_a_refused_comment_costs_those_written_with_it_nothing(store):
    token = store.create("Llama", snapshot(), [ADA])
    with ThreadPoolExecutor(12) as pool:
        sent = [pool.submit(store.comment, token, 1, NODE, "Bob", "x" * (number % 3)) for number in range(24)]
    assert all(isinstance(refused.exception(), Unreadable) for refused in sent[::3])
    stored = {one.result(): "x" * (number % 3) for number, one in enumerate(sent) if number % 3}
    review = store.review(token)
    assert {thread.id: thread.comments[0].text for thread in review.threads} == stored and review.share.changes == 16


def test_a_sign_out_reaches_other_replicas(store, location):
    store.sign_out("one")
    store.sign_out("one")
    other = Store(location)
    assert other.is_signed_out("one") and not other.is_signed_out("two")
    other.close()


def test_bad_comments_are_refused(store):
    token, other = (store.create("Llama", snapshot(), [ADA]) for _ in range(2))
    foreign = store.comment(other, 1, NODE, "Bob", "Elsewhere")
    for cause, attempt in {
        "empty": lambda: store.comment(token, 1, NODE, "Bob", " \n"),
        "longer than": lambda: store.comment(token, 1, NODE, "Bob", "x" * 10_001),
        "no revision 2": lambda: store.comment(token, 2, NODE, "Bob", "Hello"),
        "no such thread": lambda: store.reply(token, 1, foreign, "Bob", "Hello"),
        "such thread": lambda: store.resolve(token, foreign, "Bob"),
    }.items():
        with pytest.raises(Unreadable, match=cause):
            attempt()
    assert store.review(token).threads == []


def test_a_reviewer_can_do_nothing_that_an_owner_can(store):
    token = store.create("Llama", snapshot(), [ADA])
    share, before = share_id_of(token), every_row(store)
    for reviewer in (BOB, Identity.of_key(token)):
        assert store.owned_by(reviewer) == []
        assert not store.review(token, reviewer).share.owned
        for action, *arguments in [
            (store.revoke,),
            (store.delete,),
            (store.renew_link,),
            (store.owned,),
            (store.review_as_owner,),
            (store.forbid_copies,),
            (store.set_expiry, 1.0),
            (store.revise, snapshot()),
        ]:
            with pytest.raises(NoAccess):
                action(share, reviewer, *arguments)
        with pytest.raises(NoAccess):
            store.add_owner(token, reviewer, reviewer)
    assert every_row(store) == before


@pytest.mark.parametrize("end", ["revoke", "expire", "delete"])
def test_a_dead_link_can_neither_read_nor_write(store, end):
    token = store.create("Llama", snapshot(), [ADA], expires_at=time.time() + 3600)
    thread, known = store.comment(token, 1, NODE, "Bob", "Why?"), store.review(token)
    if end == "expire":
        store.set_expiry(share_id_of(token), ADA, time.time() - 1)
    else:
        getattr(store, end)(share_id_of(token), ADA)
    for attempt in (
        lambda: store.review(token, known=known),
        lambda: store.data(token, 1),
        lambda: store.comment(token, 1, NODE, "Bob", "Hello"),
        lambda: store.reply(token, 1, thread, "Bob", "Hello"),
        lambda: store.resolve(token, thread, "Bob"),
        lambda: store.mark_expected(token, "g", "f", "Bob"),
    ):
        with pytest.raises(NoAccess, match="expired" if end == "expire" else "revoked or deleted"):
            attempt()
    if end != "delete":
        assert len(store.review_as_owner(share_id_of(token), ADA).threads) == 1
        assert store.data(share_id_of(token), 1, ADA) == b"graph"
    with pytest.raises(NoAccess):
        store.data(share_id_of(token), 1, BOB)


def test_a_new_link_keeps_the_comments_and_ends_the_old_link(store):
    old = store.create("Llama", snapshot(), [ADA])
    store.add_owner(old, ADA, BOB)
    store.comment(old, 1, NODE, "Bob", "Why?")
    new = store.renew_link(share_id_of(old), BOB)
    assert len(store.review(new).threads) == 1
    assert [share.token for owner in (ADA, BOB) for share in store.owned_by(owner)] == [None, new]
    with pytest.raises(NoAccess):
        store.review(old)


def test_deleting_removes_the_data(store, location):
    kept = store.create("Other", snapshot(), [BOB])
    before = every_row(store)
    token = store.create("private-title", snapshot(b"private-graph" * 100_000), [ADA])
    store.revise(share_id_of(token), ADA, snapshot(b"private-revision", baseline=b"private-baseline"))
    store.comment(token, 2, NODE, "Bob", "private-comment")
    store.mark_expected(token, "g", "private-finding", "Bob")
    store.delete(share_id_of(token), ADA)
    assert every_row(store) == before
    assert store.data(kept, 1) == b"graph"
    if "://" not in location:
        [file] = Path(location).parent.iterdir()
        assert b"private" not in file.read_bytes()
        assert file.stat().st_size < 200_000
        assert file.stat().st_mode & 0o077 == 0


def test_writers_on_two_replicas_lose_nothing(store, location):
    token, replicas = store.create("Llama", snapshot(), [ADA]), [store, Store(location)]

    def write(number):
        replica = replicas[number % 2]
        replica.comment(token, 1, NODE, "Bob", str(number))
        return replica.revise(share_id_of(token), ADA, snapshot(str(number).encode()))

    with ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(write, range(24)))
    assert sorted(int(thread.comments[0].text) for thread in store.review(token).threads) == list(range(24))
    assert [int(store.data(token, number)) for number in numbers] == list(range(24))
    replicas[1].close()


def test_the_migrations_build_the_schema_that_the_code_uses(store):
    with store.database.transaction() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == tables.SCHEMA_VERSION
        assert compare_metadata(context, tables.metadata) == []


def test_a_database_from_a_newer_version_is_left_alone(store, location):
    with store.database.transaction(write=True) as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    older = Store(location)
    with pytest.raises(StoreUnavailable, match="newer fxlens"):
        older.create("Llama", snapshot(), [ADA])
    older.close()
