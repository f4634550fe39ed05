import socket
import uuid

import pytest

from brainloop.harness.executor import Harness
from brainloop.harness.host import offers
from tests.harness.bench import marked


@pytest.fixture
def harness():
    with Harness(disk_limit=1) as harness:
        yield harness


@pytest.fixture(scope="session")
def needs():
    found = {offer.name: offer for offer in offers()}

    def need(name):
        if not found[name].available:
            pytest.skip(f"{name}: {found[name].detail}")

    return need


@pytest.fixture
def mark():
    """An environment for plugins, by which their processes are found."""
    env = {"MARK": uuid.uuid4().hex}
    return env, lambda: marked(env["MARK"])


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener
