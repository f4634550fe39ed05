import os

import pytest

import brainloop
from tests.support import SUPPORT_POLICY, Clock, Server, run_cli


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"Nothing may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="session")
def _no_outside_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("BRAINLOOP_")]:
            if not name.startswith("BRAINLOOP_TEST_"):
                patch.delenv(name)
        yield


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
