import os
import secrets

import pytest

import brainloop
from services.kafka import Kafka
from services.postgres import Postgres
from services.process import Unavailable
from tests.support import SUPPORT_POLICY, Clock, Server, run_cli


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"Nothing may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="session")
def _no_outside_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in [name for name in os.environ if name.startswith("BRAINLOOP_")]:
            if not name.startswith("BRAINLOOP_TEST_"):
                patch.delenv(name)
        yield


def _running(service, *arguments):
    try:
        with service(*arguments) as running:
            yield running
    except Unavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def postgres_server():
    yield from _running(Postgres)


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    yield from _running(Kafka, tmp_path_factory.mktemp("kafka"))


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    """Until the test ends, clients, commands and servers use an empty database, at this URL."""
    monkeypatch.setenv("BRAINLOOP_STORE", postgres_server.database())
    return os.environ["BRAINLOOP_STORE"]


@pytest.fixture
def kafka(kafka_server, monkeypatch):
    """Likewise the broker, and a topic of the test's own: `BRAINLOOP_TOPIC`."""
    monkeypatch.setenv("BRAINLOOP_KAFKA", kafka_server.servers)
    monkeypatch.setenv("BRAINLOOP_TOPIC", f"brainloop.{secrets.token_hex(4)}")
    return kafka_server.servers


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request):
    """Name it before `client`, or use it through `pytest.mark.usefixtures`."""
    if request.param == "postgres":
        request.getfixturevalue("postgres")
    return request.param


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def client(folder):
    """In-process, with the support policy in force."""
    with brainloop.open(folder, actor="ana") as client:
        client.apply_policy(SUPPORT_POLICY)
        yield client


@pytest.fixture
def cli(folder):
    return lambda *arguments, **options: run_cli("--data", folder, *arguments, **options)


@pytest.fixture
def server(folder):
    with Server(folder) as server:
        yield server
