"""A PostgreSQL server of the test run's own, on loopback."""

import contextlib
import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.browser.driver import free_port


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._data, self._port = programs, folder / "data", free_port()
        self._names = (f"test{number}" for number in itertools.count())
        self._as_user = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            accounts = {account.pw_name: account for account in pwd.getpwall()}
            account = accounts.get("postgres") or accounts["nobody"]
            os.chown(folder, account.pw_uid, account.pw_gid)
            self._as_user = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        self._run("initdb", "--auth=trust", "--username=fxlens", "--encoding=UTF8", "--locale=C", "--no-sync")

    def start(self):
        # The tests kill processes and not the machine, so flushing to disk would only cost time.
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log", str(self._data / "log"), "-o", options)

    def stop(self):
        """As in a crash: with no checkpoint."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self):
        name = next(self._names)
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://fxlens:hunter2@127.0.0.1:{self._port}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "--pgdata", self._data]
        subprocess.run(command, check=True, cwd=self._data.parent, stdout=subprocess.DEVNULL, **self._as_user)


def missing(program):
    """CI must run these tests, so there a missing program fails them."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


@contextlib.contextmanager
def running_postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        missing("PostgreSQL (initdb, on PATH or under /usr/lib/postgresql)")
    # Not pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="fxlens-postgres-") as folder:
        server = Postgres(Path(initdb).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
