"""Runs a scripted agent under the stock exporter: first bare, then behind a gate."""

import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import brainloop
from tests.gates import scripted
from tests.gates.shop import Shop


def instrument(framework):
    if framework == "LangChain":
        from openinference.instrumentation.langchain import LangChainInstrumentor

        LangChainInstrumentor().instrument()
    elif framework == "OpenAIAgents":
        from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

        # In place of the framework's own exporter, which would send to OpenAI.
        OpenAIAgentsInstrumentor().instrument(exclusive_processor=True)
        scripted.OpenAIAgents.traced = True
    else:
        from pydantic_ai import Agent

        Agent.instrument_all()


def main(framework, ledger):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    instrument(framework)
    script, tools = [scripted.LOOK, [scripted.refund(50)]], Shop(ledger).tools
    with brainloop.Client() as client:
        for through in (None, client):
            getattr(scripted, framework)(through, tools, script).start()
    provider.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
