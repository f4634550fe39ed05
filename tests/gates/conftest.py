import os
import socket

import pytest

import brainloop
from tests.gates.shop import POLICY, Shop

os.environ |= {"LANGSMITH_TRACING": "false", "PYDANTIC_AI_NO_BANNER": "1"}


@pytest.fixture
def policy(tmp_path):
    file = tmp_path / "shop.policy.yaml"
    file.write_text(POLICY)
    return file


@pytest.fixture
def client(folder, policy):
    with brainloop.open(folder, actor="ana") as client:
        client.apply_policy(policy)
        yield client
        assert client.replay().diverged == 0


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "ledger")


@pytest.fixture
def nowhere(monkeypatch):
    """The URL of a port of ours on which nothing listens."""
    monkeypatch.setattr("brainloop.sdk.transport._RETRY_AFTER_S", ())
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"
