import pytest

from tests.viewer.service.store.postgres import running_postgres
from viewer.service.store.store import Store


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """An empty database."""
    if request.param == "sqlite":
        return str(tmp_path / "folder" / "shares.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(location):
    opened = Store(location)
    yield opened
    opened.close()
