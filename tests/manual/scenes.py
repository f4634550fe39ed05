"""What a page assumes of its reader. A scene sets that up, yields, and checks the outcome."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import brainloop
from brainloop.demo import backups
from brainloop.domain.alerts import AlertView
from brainloop.domain.policy_file import parse_policy
from tests.gates import scripted, shop
from tests.manual.reader import assert_shown
from tests.support import BRAINLOOP, SUPPORT_POLICY, eventually, real_data
from tests.traces import otlp


class Scene(NamedTuple):
    project: str
    set: Callable


SCENES = {}


def scene(page, project=None):
    """Pages that name no project each have one of their own."""

    def register(function):
        SCENES[page] = Scene(project or function.__name__, contextmanager(function))

    return register


@contextmanager
def _demo(reader, server):
    if not reader.client.slas():
        reader.command(["demo", "--no-serve"])
    yield


def on_the_demo():
    return Scene("demo", _demo)


def sign_in(reader, server, name, role):
    key = reader.client.create_key(name, role).key
    reader.setenv("BRAINLOOP_URL", server.url)
    reader.setenv("BRAINLOOP_KEY", key)
    return key


@scene("README.md")
def readme(reader, server):
    def agent(code):
        printed = subprocess.check_output([sys.executable, "-c", code], text=True)
        assert printed.splitlines() == re.findall(r"print\(.*# (.*)", code)

    shutil.copy(real_data("tau-bench/gpt-4o-airline.json.gz"), ".")
    reader.stand_ins["ID"] = lambda: reader.client.intents(false_success=True)[0].id
    reader.blocks["brainloop.open()"] = agent
    reader.may_exit_1 = ("brainloop backtest",)
    yield


@scene("docs/tutorial.md")
def tutorial(reader, server):
    agents = []

    def start():
        agents.append(subprocess.Popen([sys.executable, "agent.py"]))
        eventually(lambda: reader.client.intents(waiting=True), seconds=120)

    def wait():
        assert agents[0].wait(120) == 0

    reader.lines |= {"python agent.py &": start, "wait": wait}
    try:
        yield
    finally:
        for agent in agents:
            agent.kill()
    assert Path("report.pdf").read_bytes().startswith(b"%PDF")


@scene("docs/import.md")
def importing(reader, server):
    turns = [{"role": "user", "content": "Refund W1"}, {"role": "assistant", "content": "Done."}]
    run = {"ticket": "T-1", "review": {"passed": False}, "messages": turns}
    Path("logs").mkdir()
    Path("logs/runs.jsonl").write_text(json.dumps(run))
    yield
    assert [it.id for it in reader.client.intents(agent="support", false_success=True)] == ["T-1"]


@scene("docs/verdicts.md")
def verdicts(reader, server):
    from openpyxl import Workbook

    for number in "123":
        reader.client.open_intent("Refund", id=number, agent="a", tags={"ticket": f"T-{number}"})
    Path("review.csv").write_text("intent_id,verdict,Case,Grade\n1,right,3,fail\n")
    book = Workbook()
    for row in (("ticket", "verdict"), ("T-2", "wrong")):
        book.active.append(row)
    book.save("review.xlsx")
    yield
    assert [reader.client.intent(it).verdict for it in "123"] == ["right", "wrong", "wrong"]


@scene("docs/traces.md")
def traces(reader, server):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    def key():
        [printed] = (it for line, it in reader.printed.items() if "keys create" in line)
        return printed.strip()

    spans = [otlp.span(1, None, {"user.id": "ana", "app.ticket": "T-1"}), otlp.tool(2)]
    service = {"attributes": otlp.pairs({"service.name": "support"})}
    request = {"resourceSpans": [{"resource": service, "scopeSpans": [{"spans": spans}]}]}
    Path("traces").mkdir()
    Path("traces/1.json").write_text(json.dumps(request))
    reader.lines["brainloop up"] = lambda: None  # it is up
    reader.stand_ins |= {"http://127.0.0.1:8470": server.url, "KEY": key}
    yield
    assert os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] == server.url
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    provider.get_tracer("agent").start_span("run", attributes={"app.ticket": "T-2"}).end()
    assert {it.tags["ticket"] for it in reader.client.intents(agent="support")} == {"T-1", "T-2"}


@scene("docs/policies.md")
def policies(reader, server):
    names = ("look_up_order", "refund", "notify", "check_recipient")
    actions = json.dumps({name: {"effect": "write"} for name in names})

    def part_of_a_policy(code):
        parse_policy(f"name: support\nactions: {actions}\n{code}")

    reader.stand_ins["FILE"] = str(SUPPORT_POLICY)
    reader.blocks |= {"rules:\n": part_of_a_policy, "quotas:\n": part_of_a_policy}
    yield


@scene("docs/running.md")
def running(reader, server):
    harness = brainloop.Harness()

    @harness.action
    def inspect(context: brainloop.ActionContext):
        return context.ask("Too large", ["crop", "reject"], default="reject")

    def plan(briefing):
        if briefing.results["inspect"]:
            return briefing.finish(reason="It is inspected.")
        return briefing.act("inspect", {}, reason="It is next.")

    def with_the_page_s_brain(code):
        reader.python(code)

        def brain(briefing):
            return reader.scope["brain"](briefing) or plan(briefing)

        intent = reader.client.run("Inspect", agent="support", brain=brain, harness=harness)
        assert intent.results["inspect"] == ["crop"]

    Path("p.yaml").write_text(
        "name: p\nactions: {inspect: {effect: read, fallback_plan: {retry_times: 0}}}"
    )
    reader.client.apply_policy("p.yaml")
    reader.blocks["def brain("] = with_the_page_s_brain
    with server.client("support", "agent", "running") as client:
        reader.scope |= {"client": client, "harness": harness, "brain": plan}
        yield
    assert reader.scope["intent"].state == "completed"


@scene("docs/api.md")
def api(reader, server):
    key, answers = reader.client.create_key("support", "agent").key, []

    def requests(code):
        for path, text in re.findall(r"^POST (\S+) +(.*?)(?=^POST|\Z)", code, re.S | re.M):
            body, _, shown = reader.as_ours(text).partition("->")
            answer = server.request("POST", path, key, json=json.loads(body))
            assert answer.status == 200, answer.data
            assert_shown(re.findall(r'"(\w+)"', shown), answer.data.decode())
            answers.append(answer.json())

    def contract():
        return f'"r1", "action_id": "{answers[-1]["contracts"][0]["action_id"]}"'

    reader.client.apply_policy(SUPPORT_POLICY)
    reader.stand_ins['"r1", "action_id": "…"'] = contract
    reader.blocks["POST /v1/"] = requests
    yield
    assert reader.client.intent("i1").results["look_up_order"]


@contextmanager
def _someone_approves(client):
    def approve_all():
        while not done.wait(0.1):
            for row in client.intents(waiting=True):
                for wait in client.intent(row.id).waiting:
                    client.approve(row.id, wait.step)

    done, thread = threading.Event(), threading.Thread(target=approve_all)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@scene("docs/gates.md")
def gates(reader, server):
    """Each framework's agent makes a refund that is held."""
    till = shop.Shop("ledger")

    def agent(framework, order):
        return framework(None, till.tools, [scripted.LOOK, [scripted.refund(200, order)]])

    def langchain(code):
        from langchain.agents import create_agent
        from langgraph.checkpoint.memory import InMemorySaver

        model, config = agent(scripted.LangChain, "W1").model(), {"thread_id": "t1"}
        given = {"model": model, "saver": InMemorySaver(), "config": {"configurable": config}}
        reader.python(code, create_agent=create_agent, **given)

    def openai_agents(code):
        from agents import RunConfig, Runner

        runner = SimpleNamespace(
            run=partial(Runner.run, run_config=RunConfig(tracing_disabled=True))
        )
        reader.python(code, Runner=runner, agent=agent(scripted.OpenAIAgents, "W2").agent())

    def pydantic_ai(code):
        from pydantic_ai import Agent, DeferredToolRequests

        model = agent(scripted.PydanticAI, "W3").build().model
        reader.python(code, Agent=Agent, DeferredToolRequests=DeferredToolRequests, model=model)

    async def mcp(code):
        from mcp import Client, StdioServerParameters

        async with Client(StdioServerParameters(**json.loads(reader.as_ours(code)))) as session:
            for name, params in (*scripted.LOOK, scripted.refund(200, "W4")):
                await session.call_tool(name, params)

    Path("shop.yaml").write_text(shop.POLICY)
    reader.client.apply_policy("shop.yaml")
    key = sign_in(reader, server, "shop", "agent")
    reader.setenv("PATH", f"{BRAINLOOP.parent}:{os.environ['PATH']}")
    reader.setenv("LANGSMITH_TRACING", "false")
    program = f'"{shop.__file__}", "ledger"'
    reader.stand_ins |= {"http://127.0.0.1:8470": server.url, '"…"': f'"{key}"'}
    reader.stand_ins['"shop_server.py"'] = program
    reader.scope |= {"tools": till.tools, "question": scripted.GOAL}
    for name, follow in (
        ("LangChainGate", langchain),
        ("OpenAIAgentsGate", openai_agents),
        ("PydanticAIGate", pydantic_ai),
    ):
        reader.scope[name], reader.blocks[name] = getattr(brainloop, name), follow
    reader.blocks["mcp-proxy"] = lambda code: asyncio.run(mcp(code))
    with _someone_approves(reader.client):
        yield
    assert till.paid == [(order, 200) for order in ("W1", "W2", "W3", "W4")]
    assert reader.client.kpis()["holds"] == 4


@scene("docs/deployment.md")
def deployment(reader, server):
    def on_the_services(code):
        reader.setenv("BRAINLOOP_DATA", "node")
        reader.fixture("postgres")
        reader.fixture("kafka")
        reader.shell(code)
        assert "no divergence" in reader.command(["replay", "demo-backups-2", "--from", "kafka"])

    def on_one_machine(code):
        for name in ("DATA", "STORE", "KAFKA"):
            reader.setenv(f"BRAINLOOP_{name}", "")
        with brainloop.open() as client:
            client.open_intent("Refund W1", id="i1", agent="support", subject="ana")
        reader.shell(code)
        assert "Refund W1" in reader.command(["show", "i1", "--data", "restored"])

    reader.lines["export $(cat .services/env)"] = lambda: None  # the fixtures do that
    reader.stand_ins[".venv/bin/brainloop demo"] = "brainloop demo --no-serve"
    reader.blocks |= {".services/env": on_the_services, "brainloop backup": on_one_machine}
    yield


@scene("docs/kpis.md", "demo")
def kpis(reader, server):
    reader.stand_ins |= {"support": "inspection", "refund": "measure"}
    with _demo(reader, server):
        yield


@scene("docs/incidents.md", "demo")
def incidents(reader, server):
    def explanation(code):
        assert_shown(code.splitlines(), reader.command(["explain", "demo-backups-2"]))

    shutil.copy("examples/demo/backups.fixed.yaml", "policy.yaml")
    reader.stand_ins["ticket-7731"] = "demo-backups-1"
    reader.scope["new_brain"] = partial(backups.brain, "db-1")
    reader.blocks["To prevent it"] = explanation
    yield  # the page runs the demo


@scene("docs/audit.md", "demo")
def audit(reader, server):
    shutil.copy("examples/demo/shipping.fixed.yaml", "fixed.policy.yaml")
    shutil.copy("examples/demo/shipping.policy.yaml", "support.policy.yaml")
    [*_, fix] = parse_policy(Path("fixed.policy.yaml").read_text()).rules
    reader.stand_ins |= {"refund-1042": "demo-shipping-2", "large-refund": fix.id}
    with _demo(reader, server):
        yield


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(204)
        self.end_headers()


@scene("docs/sla.md", "demo")
def sla(reader, server):
    def alert(code):
        assert set(json.loads(code)["data"]) == {"project", *AlertView.__struct_fields__}

    shutil.copy("examples/inspection.sla.yaml", ".")
    reader.may_exit_1 = ("brainloop report",)
    reader.blocks['"alert.raised"'] = alert
    with _demo(reader, server), HTTPServer(("127.0.0.1", 0), _Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{receiver.server_port}"
        reader.stand_ins["https://ops.example.com"] = url
        Path("slack-url.txt").write_text(url)
        reader.command(["report", "inspection.sla.yaml", "-o", "report.html"], (0, 1))
        try:
            yield
        finally:
            for webhook in reader.client.webhooks():
                reader.client.remove_webhook(webhook.name)
            receiver.shutdown()
    assert Path("again.html").read_bytes() == Path("report.html").read_bytes()
