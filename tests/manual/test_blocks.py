"""Every fenced block of every page is run, as a reader would run it, or is listed here."""

import shutil
from contextlib import ExitStack

import pytest

import brainloop
from tests.manual.pages import PAGES, blocks
from tests.manual.reader import Reader
from tests.manual.scenes import SCENES, on_the_demo
from tests.support import ROOT, Server

# A page, text that picks out blocks on it, and why those are not run here.
NOT_RUN = [
    ("README.md", "make demo", "It installs. CI runs `make test`, and test_demo.py the demo."),
    ("CONTRIBUTING.md", "make install", "It runs these tests."),
    ("docs/reliability.md", "pytest", "It runs other tests, at a hundred times their size."),
    ("docs/tutorial.md", "pip install", "It installs. test_packaging.py tries the wheel."),
    ("docs/deployment.md", "docker compose", "There is no Docker engine."),
    ("docs/architecture.md", "─>", "A diagram."),
    ("docs/dashboard.md", "/intents?", "Addresses, which tests/dashboard opens."),
    ("docs/harness.md", "", "tests/harness/test_pages.py runs it."),
    ("docs/plugins.md", "", "tests/harness/test_pages.py runs all but the sample dialogue."),
    ("docs/reflexes.md", "", "tests/harness/test_pages.py runs it."),
    ("docs/brains.md", "", "tests/harness/test_pages.py runs it."),
]


def to_run(page):
    left_out = [text for its_page, text, _ in NOT_RUN if its_page == page]
    return [it for it in blocks(page) if not any(text in it.code for text in left_out)]


def test_each_block_that_is_left_out_exists():
    assert [it for it in NOT_RUN if not any(it[1] in b.code for b in blocks(it[0]))] == []


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One for all pages, so that they share its ClickHouse."""
    with Server(tmp_path_factory.mktemp("manual") / "data") as server:
        yield server


@pytest.mark.parametrize("page", [it for it in PAGES if to_run(it)])
def test_a_page_goes_as_it_says(page, server, tmp_path, monkeypatch, request):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    scene = SCENES.get(page, on_the_demo())
    monkeypatch.setenv("BRAINLOOP_DATA", str(server.folder))
    monkeypatch.setenv("BRAINLOOP_PROJECT", scene.project)
    with ExitStack() as stack:
        reader = Reader(stack.enter_context(brainloop.open()), request)
        stack.enter_context(scene.set(reader, server))
        for block in to_run(page):
            reader.follow(block)
