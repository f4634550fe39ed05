from contextlib import ExitStack
from itertools import count

import pytest

import brainloop
from tests.support import Server
from tests.traces.otlp import Project

_numbers = count(1)


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("traces")) as server:
        yield server


@pytest.fixture
def new_project(shared_server):
    """Each has a client in this process, and keys to the server. All must replay afterwards."""

    def new_project():
        name = f"p{next(_numbers)}"
        client = stack.enter_context(
            brainloop.open(shared_server.folder, project=name, actor="ana")
        )
        projects.append(Project(shared_server, name, client))
        return projects[-1]

    projects = []
    with ExitStack() as stack:
        yield new_project
        assert [it.client.replay().divergences for it in projects] == [[]] * len(projects)


@pytest.fixture
def project(new_project):
    return new_project()
