"""A trace about a subject, span by span."""

from pathlib import Path
from tempfile import TemporaryDirectory

from brainloop.ingest.importer import Importer
from brainloop.ingest.transcripts import Options
from tests.importing.logs import write

SUBJECT, TEXT = "customer-4711", "Quillfeather"
NEEDLES = (SUBJECT.encode(), TEXT.encode())
TRACE = "ab" * 16


def span(number, name, parent=None, **attributes):
    return {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(1_700_000_000 * 10**9 + number),
        "endTimeUnixNano": str(1_700_000_009 * 10**9 - number),
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
    }


def tool(number):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "look_up",
        "gen_ai.tool.call.result": TEXT,
    }
    return span(number, "execute_tool look_up", 1, **attributes)


ROOT = span(1, "invoke_agent support", **{"brainloop.subject": SUBJECT, "input.value": TEXT})


def send(client, *spans):
    request = {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
    importer = Importer(Options(agent="support"), client.send_all)
    with TemporaryDirectory() as folder:
        assert not importer.run([write(Path(folder, "trace.json"), request)], id).rejected
