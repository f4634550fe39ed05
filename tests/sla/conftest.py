import pytest

from tests.sla.seeded import Seeded


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    with Seeded(tmp_path_factory.mktemp("sla")) as seeded:
        yield seeded
