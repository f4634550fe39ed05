import pytest

import brainloop
from brainloop.ingest.fields import Fields
from brainloop.ingest.importer import Importer
from brainloop.ingest.transcripts import Options
from tests.importing.logs import Receiver, write


@pytest.fixture
def read(tmp_path):
    """Imports lines with no store behind, and gives the runs that were sent."""

    def read(*lines, name="log.jsonl", mapped=None, **options):
        file = write(tmp_path / name, *lines) if lines else tmp_path / name
        receiver = Receiver()
        importer = Importer(Options(fields=Fields(mapped or {}), **options), receiver.send)
        report = importer.run([file], id)
        receiver.problems = [(it.position, it.problem) for it in report.problems]
        return receiver

    return read


@pytest.fixture
def store(folder):
    with brainloop.open(folder) as client:
        yield client


@pytest.fixture
def load(store, tmp_path):
    """Imports lines into the store, and gives the report."""

    def load(*lines, **options):
        file = write(tmp_path / "log.jsonl", *lines)
        return Importer(Options(**options), store.send_all).run([file], id)

    return load
