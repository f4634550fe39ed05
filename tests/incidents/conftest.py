import pytest

import brainloop
from tests.incidents.support import draft


@pytest.fixture
def client(folder, clock):
    """Under a policy that allows all. Each command comes a millisecond after the last."""

    def ticking():
        clock.ns += 10**6
        return clock.ns

    with brainloop.open(folder, actor="ana", clock=ticking) as client:
        client.apply_policy(draft())
        yield client
