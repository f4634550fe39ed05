"""The official client, against a local HTTP server whose answers are scripted."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import jsonschema_rs
import openai
import pytest

import brainloop
from brainloop import ActionContext, BrainLoopError, Harness, ModelBrain
from tests.support import SUPPORT_POLICY


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.asked.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        said = self.server.script.pop(0)
        content = json.dumps(said) if isinstance(said, dict) else said
        choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": content}}
        body = {"model": "tiny-2026", "choices": [choice], "usage": self.server.usage}
        self.send_response(said if isinstance(said, int) else 200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def model():
    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.asked, server.usage = [], {"prompt_tokens": 1000, "completion_tokens": 50}

        def brain(*script, client=openai.OpenAI, **options):
            server.script, url = list(script), f"http://127.0.0.1:{server.server_port}/v1"
            return ModelBrain("tiny", client(base_url=url, api_key="k", max_retries=0), **options)

        server.brain = brain
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


harness = Harness()


@harness.action
def look_up_order(context: ActionContext, order: str):
    if order == "W2":
        order = context.ask("Which of the two?", ["W21", "W22"], default="W21")
    notes = {"password": "hunter2-hunter2", "log": "x" * 50_000} if order == "W3" else {}
    return {"order": order, "total": 40, **notes}


@harness.action
def refund(order: str, amount: float):
    return {"refunded": amount}


def step(kind, **fields):
    return {"reason": "It is next.", "step": {"kind": kind, **fields}, "risk": "low"}


def look(order="W1"):
    return step("act", action="look_up_order", next_stage="triage", params={"order": order})


def pay(amount=40):
    return step(
        "act", action="refund", next_stage="refund", params={"order": "W1", "amount": amount}
    )


def run(client, brain, agent="support"):
    return client.run("Refund W1", id="i1", agent=agent, brain=brain, harness=harness)


def facts(client, kind="step.proposed"):
    return [it["facts"] for it in client.events("i1") if it["type"] == kind]


def shown(request):
    return json.loads(request["messages"][1]["content"])


def schema(request):
    return jsonschema_rs.validator_for(request["response_format"]["json_schema"]["schema"])


def test_a_run_records_model_tokens_and_cost(client, model):
    options = {"instructions": "Be brief.", "usd_per_million": (2, 10), "temperature": 0}
    intent = run(client, model.brain(look(), pay(), step("finish"), **options))
    assert (intent.state, intent.cost_usd) == ("completed", pytest.approx(3 * 0.0025))
    spend = {(it["model"], it["input_tokens"], it["output_tokens"]) for it in facts(client)}
    assert spend == {("tiny-2026", 1000, 50)}
    request = model.asked[1]
    assert (request["model"], request["temperature"]) == ("tiny", 0)
    assert request["messages"][0]["content"].endswith("Be brief.")
    assert shown(request)["done"][0]["output"] == {"order": "W1", "total": 40}


def test_the_async_client(folder, model):
    async def main():
        async with brainloop.open_async(folder) as client:
            await client.apply_policy(SUPPORT_POLICY)
            brain = model.brain(look(), pay(), step("finish"), client=openai.AsyncOpenAI)
            return await run(client, brain)

    assert asyncio.run(main()).state == "completed"


@pytest.mark.parametrize(("usage", "prices"), [(True, None), (False, (2, 10))])
def test_what_is_not_priced_or_counted_is_not_free(client, model, usage, prices):
    model.usage = model.usage if usage else None
    run(client, model.brain(step("hand_off"), usd_per_million=prices))
    [recorded] = facts(client)
    assert ("cost_usd" in recorded, "input_tokens" in recorded) == (False, usage)


STAGED = """
name: staged
agents: [staged]
stages:
  a: {next: [b], actions: [first]}
  b: {next: [c], actions: [second]}
  c: {actions: [third]}
actions:
  first:
    effect: read
    fallback_plan: {retry_times: 0}
    params: {properties: {n: {$ref: "#/$defs/small"}}, $defs: {small: {maximum: 3}}}
  second:
    effect: read
    constraints: {required: [max_rows]}
  third: {effect: read}
"""


def test_the_schema_admits_only_what_is_allowed_now(client, model, tmp_path):
    (tmp_path / "p.yaml").write_text(STAGED)
    client.apply_policy(tmp_path / "p.yaml")
    run(client, model.brain(step("hand_off")), "staged")
    admits = schema(model.asked[0]).is_valid

    def act(action, stage, params=None, **fields):
        return admits(step("act", action=action, next_stage=stage, params=params or {}, **fields))

    terms = {"constraints": {"max_rows": 1}, "fallback_plan": {"retry_times": 1}}
    assert act("first", "a", {"n": 3})
    assert not act("first", "a", {"n": 4})
    assert not act("first", "b")
    assert act("second", "b", **terms)
    assert not any(act("second", "b", **{name: value}) for name, value in terms.items())
    assert not act("third", "c", fallback_plan={"retry_times": 1})
    assert [admits(step("reason", next_stage=it)) for it in "bc"] == [True, False]
    assert list(shown(model.asked[0])["actions"]) == ["first", "second"]


def test_a_rejection_returns_to_the_model_with_its_code(client, model):
    assert run(client, model.brain(look(), pay(90), pay(), step("finish"))).state == "completed"
    rejection = shown(model.asked[2])["rejection"]
    assert (rejection["code"], rejection["rule"]) == ("ERR_RULE_DENIED", "no-more-than-paid")


def test_a_model_that_is_always_rejected_is_stopped(client, model):
    assert run(client, model.brain(*[step("act", action="wire_money")] * 20)).state == "failed"
    assert len(model.asked) == 5
    assert facts(client, "step.ruled")[0]["code"] == "ERR_ACTION_UNKNOWN"


@pytest.mark.parametrize("said", ["Sure!", None, "[]", step("dance"), step("act"), "[" * 5000])
def test_a_malformed_answer_returns_with_its_code_and_is_paid_for(client, model, said):
    run(client, model.brain(said, step("hand_off")))
    assert model.asked[1]["messages"][-1]["content"].startswith("ERR_STEP_MALFORMED: ")
    assert [it["input_tokens"] for it in facts(client)] == [2000]


def test_a_model_that_never_makes_sense_hands_off(client, model):
    assert run(client, model.brain(*["Sure!"] * 9, attempts=2)).state == "handed_off"
    assert len(model.asked) == 2


def test_an_outage_of_the_model_leaves_the_intent_to_be_resumed(client, model):
    with pytest.raises(BrainLoopError, match="ERR_MODEL_UNAVAILABLE"):
        run(client, model.brain(look(), 503))
    intent = run(client, model.brain(pay(), step("finish")))
    assert (intent.state, len(intent.results["look_up_order"])) == ("completed", 1)


@pytest.mark.parametrize("before", [[], [look("W2")]], ids=["step", "choice"])
def test_an_unreadable_answer_is_paid_for_though_an_outage_follows(client, model, before):
    with pytest.raises(BrainLoopError, match="ERR_MODEL_UNAVAILABLE"):
        run(client, model.brain(*before, "Hm.", 503, 503, usd_per_million=(2, 10)))
    assert client.intent("i1").cost_usd == pytest.approx((len(before) + 1) * 0.0025)


def test_it_answers_a_tactical_request(client, model):
    choice = {"reason": "The newer one.", "choice": "W22"}
    intent = run(client, model.brain(look("W2"), choice, step("hand_off")))
    assert intent.results["look_up_order"][0]["order"] == "W22"
    assert not schema(model.asked[1]).is_valid(choice | {"choice": "W23"})
    assert facts(client, "tactic.answered")[0]["input_tokens"] == 1000


def test_the_prompt_holds_no_credential_and_no_flood(client, model):
    brain, environment = model.brain(look("W3"), step("hand_off")), {"api_key": "hunter2-hunter2"}
    client.run("Refund", agent="support", brain=brain, harness=harness, environment=environment)
    prompt = model.asked[1]["messages"][1]["content"]
    assert "hunter2" not in prompt
    assert shown(model.asked[1])["done"][0]["output"]["cut"]
    assert len(prompt) < 25_000


def test_json_in_a_markdown_fence_is_read(client, model):
    fenced = [f"```json\n{json.dumps(it)}\n```\n" for it in (look(), pay(), step("finish"))]
    assert run(client, model.brain(*fenced)).state == "completed"


def test_at_openai_a_model_has_its_list_price(client):
    counts = {"prompt_tokens": 1000, "completion_tokens": 100}
    usage = counts | {"prompt_tokens_details": {"cached_tokens": 400}}
    choice = {"message": {"content": json.dumps(step("hand_off"))}}
    body = {"model": "gpt-4o", "choices": [choice], "usage": usage}
    stand_in = httpx2.Client(
        transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=body))
    )
    endpoint = openai.OpenAI(
        api_key="k", base_url="https://api.openai.com/v1", http_client=stand_in
    )
    cost_usd = (600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6
    assert run(client, ModelBrain("gpt-4o", endpoint)).cost_usd == pytest.approx(cost_usd)
