import pytest

import brainloop
from tests.sla.seeded import Seeded
from tests.support import Clock


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    with Seeded(tmp_path_factory.mktemp("sla")) as seeded:
        yield seeded


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """Keeps one ClickHouse running for the whole file."""
    folder = tmp_path_factory.mktemp("engine") / "data"
    with brainloop.open(folder, clock=Clock(0)) as client:  # so that it fires nobody's timers
        client.kpis(only=["intents"])
        yield folder
