import pytest

from tests.evidence.records import Database


@pytest.fixture
def database(either_store, folder):
    """Name it before `client`. The test runs on SQLite and on PostgreSQL."""
    return Database(folder)
