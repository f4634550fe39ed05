"""Live runs, delivered by the stock OpenTelemetry exporter."""

from contextlib import contextmanager

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.gates.scripted import LOOK, LangChain, OpenAIAgents, PydanticAI, refund
from tests.support import Server


@contextmanager
def instrumented(framework, provider, monkeypatch):
    if framework is PydanticAI:
        from pydantic_ai import Agent, InstrumentationSettings

        Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
        undo = lambda: Agent.instrument_all(False)  # noqa: E731
    else:
        from openinference.instrumentation.langchain import LangChainInstrumentor
        from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

        instrumentor = (
            LangChainInstrumentor() if framework is LangChain else OpenAIAgentsInstrumentor()
        )
        instrumentor.instrument(tracer_provider=provider)  # in place of the export to OpenAI
        monkeypatch.setattr(OpenAIAgents, "traced", True)
        undo = instrumentor.uninstrument
    try:
        yield
    finally:
        undo()
        provider.shutdown()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.mark.parametrize("gated", [False, True], ids=["traced", "gated and traced"])
@pytest.mark.parametrize("framework", [LangChain, OpenAIAgents, PydanticAI])
def test_a_live_run_is_counted_once(server, shop, policy, monkeypatch, framework, gated):
    project = f"{framework.__name__}-{gated}".lower()
    key = server.key("shop", "agent", project)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer%20{key}")
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))

    with (
        server.client("ana", "admin", project) as ana,
        server.client("shop", "agent", project) as client,
    ):
        ana.apply_policy(policy)
        with instrumented(framework, provider, monkeypatch):
            agent = framework(client if gated else None, shop.tools, [LOOK, [refund(200)]])
            if agent.start():  # the rest of the run is a second trace
                ana.approve("i1", ana.intent("i1").waiting[0].step)
                agent.resume()
        kpis = ana.kpis()
        assert ana.replay().diverged == 0

    expected = {"intents": 1, "completed": 1, "actions": 2, "input_tokens": 30}
    assert {name: kpis[name] for name in expected} == expected
