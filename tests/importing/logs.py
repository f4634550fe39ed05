"""Pieces of made-up logs."""

import gzip
import json
from contextlib import closing
from types import SimpleNamespace

from brainloop.domain.commands import Run
from brainloop.ingest.admit import admit
from brainloop.store.opening import open_recorder
from brainloop.store.settings import Settings

NOON = "2026-03-14T12:00:00Z"
NOON_NS = 1_773_489_600 * 10**9


def user(content="Refund order 7", **fields):
    return {"role": "user", "content": content, **fields}


def agent(content="Done.", **fields):
    return {"role": "assistant", "content": content, **fields}


def calls(name="refund", id="c1", **params):
    function = {"name": name, "arguments": json.dumps(params)}
    return agent(None, tool_calls=[{"id": id, "type": "function", "function": function}])


def result(content="ok", id="c1"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def chat(*messages, **fields):
    return {"messages": list(messages or (user(), agent())), **fields}


def write(path, *lines):
    data = "".join(f"{it if isinstance(it, str) else json.dumps(it)}\n" for it in lines).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def stored_bytes(folder):
    """Every event. The file itself has large ones compressed."""
    with closing(open_recorder(Settings(folder))) as recorder:
        return b"".join(recorder.log(0, 10**6, 10**9)[1])


def actions(run):
    return [(it.name, it.params, it.output, it.failed) for it in run.spans if it.kind == "tool"]


def texts(run):
    return [span.text for span in run.spans if span.text]


def tokens(run):
    counts = [(span.input_tokens or 0, span.output_tokens or 0) for span in run.spans]
    return tuple(map(sum, zip(*counts, strict=True)))


def cut_off(run):
    return run.spans[-1].failed


def seconds(run):
    return (run.spans[-1].end_ns - run.spans[-1].start_ns) / 1e9


class Receiver:
    def __init__(self):
        self.runs, self.problems = [], []

    def send(self, items):
        self.runs += [admit(bytes(item.body), Run) for item in items]
        return [SimpleNamespace(problem=None, duplicate=False) for _ in items]

    @property
    def run(self):
        assert (len(self.runs), self.problems) == (1, [])
        return self.runs[0]

    @property
    def ids(self):
        return [run.intent.id for run in self.runs]
