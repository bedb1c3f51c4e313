"""What the first release stored must open whole in every later one. Never change the files to make these pass."""

import gzip
import json
import shutil
from pathlib import Path

import msgspec
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, insert, select, text

import fxlens
from fxlens import fxl
from tests.viewer.service.store.examples import ADA
from viewer.service.document import Document, finding_key, position_of
from viewer.service.store import database, tables
from viewer.service.store.records import NoAccess
from viewer.service.store.store import Store

FOLDER = Path(__file__).with_name("data") / "version_1"
TEAM = Path(__file__).parents[3] / "released/data/team.db"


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


def rows_of(connection, schema):
    return {
        table.name: connection.execute(select(table).order_by(*table.primary_key)).mappings().all()
        for table in schema.sorted_tables
        if table.name != "alembic_version"
    }


def first_release_store(file, location):
    """Puts the rows of an SQLite file of the first release at `location`, in that release's schema."""
    schema, source = MetaData(), create_engine(f"sqlite:///file:{file}?mode=ro&uri=true")
    with source.connect() as connection:
        assert connection.scalar(text("SELECT version_num FROM alembic_version")) == "1"
        schema.reflect(connection)
        rows = rows_of(connection, schema)
    source.dispose()
    store = Store(location)
    if "://" not in location:
        Path(location).parent.mkdir()
        shutil.copy(file, location)
        return store, schema, rows
    with store.database.engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(database.__file__).with_name("migrations")))
        command.upgrade(config, "1")
        for name in filter(rows.get, rows):
            connection.execute(insert(schema.tables[name]), list(map(dict, rows[name])))
        connection.execute(text("SELECT setval('comments_id_seq', (SELECT max(id) FROM comments))"))
    return store, schema, rows


@pytest.mark.parametrize("file", [TEAM, FOLDER / "shares.db"], ids=["team", "comments"])
def test_the_migration_keeps_every_value(file, location):
    store, schema, rows = first_release_store(file, location)
    with store.database.transaction() as connection:
        assert connection.scalar(text("SELECT version_num FROM alembic_version")) == tables.SCHEMA_VERSION
        assert rows_of(connection, schema) == rows and rows["revisions"]
    store.close()


def test_the_fxl_file_opens_whole():
    stored = json.loads(gzip.decompress((FOLDER / "graphs.fxl").read_bytes()))
    assert stored["version"] == 1
    assert_holds(fxl.loads((FOLDER / "graphs.fxl").read_bytes()), stored["bundle"])
    assert len(fxlens.load(FOLDER / "graphs.fxl").graphs) == len(stored["bundle"]["graphs"])


def test_the_database_opens_whole_and_takes_new_comments(location):
    held = json.loads((FOLDER / "share.json").read_text())
    token, store = held["token"], first_release_store(FOLDER / "shares.db", location)[0]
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

    # Nobody is known to have written an old comment, so nobody can edit it. The owner can delete it.
    with pytest.raises(NoAccess):
        store.edit_comment(token, on_finding.id, ADA, "Mine")
    store.delete_comment(token, on_finding.id, ADA)
    assert store.review(token).threads[0].comments[0].text == "" and not review.share.copies_forbidden
    store.close()
