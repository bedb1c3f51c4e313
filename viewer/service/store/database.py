"""Connections, transactions and migrations. Every failure leaves here as `StoreUnavailable`."""

import errno
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from fxlens.errors import Unavailable, Unreadable
from viewer.service.store.records import StoreUnavailable
from viewer.service.store.tables import SCHEMA_VERSION

SUBJECT = "The share store"
_MIGRATION_LOCK_ID = 0x66786C656E73
_SQLITE_PRAGMAS = (
    "foreign_keys = ON",
    # With the default rollback journal. A write-ahead log is unsafe on NFS, where cluster homes live.
    "synchronous = EXTRA",
    "secure_delete = ON",
)

_Result = TypeVar("_Result")
_log = logging.getLogger(__name__)
_migrating = threading.Lock()  # Alembic keeps its context in a global.


class Database:
    def __init__(self, location: str) -> None:
        """`location` is a URL or the path of an SQLite file. Nothing is opened before the first transaction."""
        self.engine = _engine(_url(location))
        self._sqlite = self.engine.dialect.name == "sqlite"
        self._migrated = False
        # SQLite makes a second writer sleep and try again, which is far slower than waiting in line here.
        self._writing = threading.Lock()
        self._committing = threading.Lock()
        self._waiting: deque[tuple[Callable[[Connection], Any], Future[Any]]] = deque()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        """Opens a transaction. Once the block is left, what it wrote is on disk."""
        try:
            if not self._migrated:
                self._migrate()
            with self._begin(write) as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            cause = getattr(error, "orig", None) or error
            _log.warning("%s failed: %s", SUBJECT, " ".join(str(cause).split()))
            raise StoreUnavailable(SUBJECT, _explanation(cause)) from error

    def write_together(self, write: Callable[[Connection], _Result]) -> _Result:
        """Runs a small write, and returns once it is on disk. If `write` refuses, it must not have changed anything.

        SQLite flushes its file several times for each commit and takes one writer at a time, so the writes that wait
        meanwhile share the next commit. PostgreSQL does that by itself.
        """
        if not self._sqlite:
            with self.transaction(write=True) as connection:
                return write(connection)
        outcome: Future[_Result] = Future()
        self._waiting.append((write, outcome))
        with self._committing:
            if not outcome.done():
                self._commit_waiting()
        return outcome.result()

    def _commit_waiting(self) -> None:
        batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
        written = []
        try:
            with self.transaction(write=True) as connection:
                for write, outcome in batch:
                    try:
                        written.append((outcome, write(connection)))
                    except Unreadable as refusal:
                        outcome.set_exception(refusal)
            for outcome, result in written:
                outcome.set_result(result)
        except BaseException as error:  # Nothing was stored, and each writer must hear of it.
            for _, outcome in batch:
                if not outcome.done():
                    outcome.set_exception(error)

    @contextmanager
    def _begin(self, write: bool) -> Iterator[Connection]:
        with self._writing if write and self._sqlite else nullcontext(), self.engine.begin() as connection:
            if self._sqlite:
                # A reader that turns into a writer fails at once if another writes; an immediate one waits.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def _migrate(self) -> None:
        with _migrating:
            if self._sqlite:
                self._create_file()
            with self._begin(write=False) as connection:
                current = _schema_version(connection) == SCHEMA_VERSION
            if not current:
                with self._begin(write=True) as connection:
                    if not self._sqlite:  # Replicas may start together.
                        connection.execute(text("SELECT pg_advisory_xact_lock(:id)"), {"id": _MIGRATION_LOCK_ID})
                    _upgrade(connection)
            self._migrated = True

    def _create_file(self) -> None:
        path = Path(self.engine.url.database or "")
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)


def _url(location: str) -> URL:
    if "://" not in location:
        return URL.create("sqlite", database=str(Path(location).expanduser().absolute()))
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        url = None
    if url and url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    # The URL may hold a password, so it is not quoted.
    raise Unreadable("The database URL", "it must be postgresql://USER@HOST/NAME, sqlite:///FILE or a file's path.")


def _engine(url: URL) -> Engine:
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": 5, "max_overflow": 25}
    if url.drivername == "sqlite":
        engine = create_engine(url, connect_args={"timeout": 30, "isolation_level": None}, **options)
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    timeouts = {"connect_timeout": 5, "tcp_user_timeout": 20_000}
    defaults = {name: value for name, value in timeouts.items() if name not in url.query}
    try:
        return create_engine(url, connect_args=defaults, pool_pre_ping=True, **options)
    except ImportError as error:
        raise Unavailable("PostgreSQL", "its driver is missing. Install fxlens[server].") from error


def _configure_sqlite(connection: Any, _record: object) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
    if connection.execute("PRAGMA page_count").fetchone() == (0,):
        connection.execute("PRAGMA auto_vacuum = FULL")  # Deleting a share then gives its space back.


def _schema_version(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if _schema_version(connection) not in {None, *known}:
        raise StoreUnavailable(SUBJECT, "a newer fxlens, or another program, wrote this database. Upgrade fxlens.")
    command.upgrade(config, "head")


def _explanation(cause: BaseException) -> str:
    """Explains a database error to visitors, naming no host or path. The log has the driver's own words."""
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""
    if code in ("SQLITE_FULL", "53100") or getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return "its disk is full, so nothing was saved. Free some space and try again."
    if code.startswith("SQLITE_IOERR"):
        return "its disk is full, over quota or failing, so nothing was saved."
    if code.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")) or isinstance(cause, OSError):
        return "its folder cannot be written. Set FXLENS_DATA_DIR to one that can."
    if code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
        return "its file is damaged, or is not a database. Restore a backup."
    if code.startswith("SQLITE_BUSY"):
        return "another program keeps the database locked. Try again in a moment."
    return "the database is down or refused the request. Try again in a moment."
