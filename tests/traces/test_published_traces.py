"""Real traces against figures from a separate script."""

import gzip
import json
import random

import pytest

from brainloop.ingest.importer import Importer
from brainloop.ingest.transcripts import Options
from tests.support import real_data, run_cli
from tests.traces.otlp import JSON, PROTOBUF

COUNTED = ("intents", "actions", "input_tokens", "output_tokens")
COMPARED = (*COUNTED, "completed", "failed", "cost_usd", "latency_p50_s", "action_failures")
FIGURES = {  # spans, and then what is counted
    "otlp/crewai_openinference.jsonl.gz": (91, 11, 14, None, None),
    "otlp/kagent_adk_genai_tempo.json": (86, 1, 1, 4648, 129),
    "otlp/langchain_rag_openinference.json": (18, 1, 0, 629, 19),
    "otlp/spec_example_trace.json": (1, 1, 0, None, None),
    "derived/adk.otlp.json": (7, 1, 1, 379, 84),
    "derived/openai_agents_genai.otlp.json": (17, 1, 5, 1870, 253),
    "derived/pydantic_ai.otlp.json": (4, 1, 1, 1251, 78),
}
BINARY = [name.replace(".json", ".pb") for name in FIGURES if name.startswith("derived")]


def requests_in(file):
    if file.suffix == ".gz":
        return [
            json.loads(line)["data"] for line in gzip.decompress(file.read_bytes()).splitlines()
        ]
    value = json.loads(file.read_bytes())
    return value if isinstance(value, list) else [value]


def one_batch_a_span(requests):
    return [
        {"resource": batch.get("resource", {}), "scopeSpans": [{"spans": [span]}]}
        for request in requests
        for batch in request.get("resourceSpans") or request["batches"]
        for scope in batch.get("scopeSpans") or batch["instrumentationLibrarySpans"]
        for span in scope["spans"]
    ]


def everything_in(project):
    rows = project.client.intents()
    stories = {row.id: project.story(row.id) for row in rows}
    labels = {row.id: (row.agent, row.goal, row.state, row.conversation) for row in rows}
    told = {key: (it.intent, it.spans, it.repeats) for key, it in stories.items()}
    return [it and round(it, 9) for it in project.figures(*COMPARED)], labels, told


@pytest.mark.parametrize("name", FIGURES)
def test_a_file_gives_its_figures_by_import_and_over_http_in_any_order(new_project, name):
    file, (spans, *counted) = real_data(name), FIGURES[name]
    imported, posted, shuffled = new_project(), new_project(), new_project()
    report = Importer(Options(agent="a"), imported.client.send_all).run([file], id)
    for request in requests_in(file):
        posted.accept(request, key=posted.key("agent", "a"))
    rng = random.Random(name)
    batches = one_batch_a_span(requests_in(file)) * 2
    rng.shuffle(batches)
    step = len(batches) // 12 + 1
    for start in range(0, len(batches), step):
        request, kind = (
            {"resourceSpans": batches[start : start + step]},
            rng.choice([JSON, PROTOBUF]),
        )
        shuffled.accept(request, kind, key=shuffled.key("agent", "a"))

    expected = everything_in(imported)
    assert (report.imported, report.duplicates, report.rejected) == (counted[0], 0, 0)
    assert list(imported.figures(*COUNTED)) == counted
    assert sum(len(spans) for _, spans, _ in expected[2].values()) == spans
    assert everything_in(posted) == expected
    assert everything_in(shuffled) == expected


@pytest.mark.parametrize("name", BINARY)
def test_protobuf_gives_the_same_by_import_and_over_http(new_project, name):
    file, imported, posted = real_data(name), new_project(), new_project()
    Importer(Options(), imported.client.send_all).run([file], id)
    posted.accept(file.read_bytes(), PROTOBUF)

    for it in (imported, posted):
        assert it.figures(*COUNTED) == FIGURES[name.replace(".pb", ".json")][1:]


def test_the_command_imports_a_folder_once_and_finds_labels_and_parameters(project):
    arguments = ("--url", project.server.url, "--key", project.key("admin"), "import", "--json")
    first, again = (run_cli(*arguments, real_data("otlp"), "--tag", "k=v").json for _ in range(2))

    assert [(it["imported"], it["duplicates"]) for it in (first, again)] == [(14, 0), (0, 14)]
    [helm] = project.client.intents(agent="helm-agent", tags={"k": "v"})
    assert (helm.goal, helm.state) == ("list all helm releases", "completed")
    crew = project.client.intents(action="temperature_forecast")[-1]
    call = next(it for it in project.story(crew.id).spans if it.name == "temperature_forecast")
    assert call.params == {"city": "New York City", "days": 3}
