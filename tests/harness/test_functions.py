"""Plain functions, and what the Harness does around every kind of action."""

import asyncio
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest
from msgspec import Meta

from brainloop import ActionContext, ActionFailed, BrainLoopError, Harness
from brainloop.domain.payloads import MASK
from brainloop.domain.policy import validator
from brainloop.harness.pace import CONCURRENT
from brainloop.harness.probes import listening, responds
from tests.harness.bench import Link, contract, run
from tests.support import eventually


@pytest.fixture(params=["blocking", "concurrent"])
def either(request):
    """Runs a contract at either pace."""

    def concurrently(harness, *arguments, link=None, **fields):
        link = link or Link()
        link.pace = CONCURRENT
        return asyncio.run(harness.execute(contract(*arguments, **fields), link))

    return run if request.param == "blocking" else concurrently


@dataclass
class Box:
    width: int


class Part(pydantic.BaseModel):
    serial: str


def ship(
    context: ActionContext,
    box: Box,
    part: Part,
    on: date,
    label: "Path",
    count: Annotated[int, Meta(ge=1)],
    speed: Literal["slow", "fast"] = "slow",
    note: "OnlyForTypeCheckers" = None,  # noqa: F821
):
    return [box.width, part.serial, on.year, label.suffix, count, speed, note]


SHIPMENT = {
    "box": {"width": 3},
    "part": {"serial": "P1"},
    "on": "2026-11-02",
    "label": "a.pdf",
    "count": 2.0,
    "note": [1],
}


def test_params_become_the_types_that_the_function_names(harness):
    harness.action(ship)
    assert run(harness, "ship", SHIPMENT).output == [3, "P1", 2026, ".pdf", 2, "slow", [1]]
    assert validator(harness.schemas()["ship"]).is_valid(SHIPMENT)


@pytest.mark.parametrize(
    "wrong",
    [{"count": 0}, {"count": "2"}, {"speed": "warp"}, {"box": {}}, {"colour": 1}, {"context": 1}],
)
def test_params_that_do_not_fit_are_refused_by_name_as_the_schema_would(harness, wrong):
    harness.action(ship)
    report = run(harness, "ship", SHIPMENT | wrong)
    assert (report.status, report.error_code) == ("FAILED", "ERR_PARAMS_MISMATCH")
    assert repr(*wrong) in report.message
    assert not validator(harness.schemas()["ship"]).is_valid(SHIPMENT | wrong)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"link": Link(approved=False)}, "ERR_NOT_APPROVED"),
        ({"limits": {"max_memory_mb": 999_999_999}}, "ERR_CONSTRAINT_INVALID_max_memory_mb"),
        ({"params": {"note": MASK}}, "ERR_CREDENTIAL_IN_PARAMS"),
        ({"isolation": "jail"}, "ERR_ISOLATION_UNAVAILABLE"),
        ({"limits": {"max_memory_mb": 15}}, "ERR_ISOLATION_UNAVAILABLE"),
        ({"limits": {"max_processes": 2}}, "ERR_ISOLATION_UNAVAILABLE"),
        ({"limits": {"max_disk_mb": 1}}, "ERR_ISOLATION_UNAVAILABLE"),
        ({"action": "other"}, "ERR_ACTION_MISSING"),
    ],
)
def test_what_is_refused_at_the_door_never_runs(harness, fields, code):
    ran = []
    harness.add("act", lambda **params: ran.append(params))
    report = run(harness, **fields)
    assert (report.status, report.error_code, ran) == ("FAILED", code, [])


def test_no_work_may_fill_a_disk_past_85_percent(monkeypatch, tmp_path):
    harness = Harness()
    harness.add("act", lambda: None, writes_to=tmp_path / "not" / "yet")
    for used, code in ((85, None), (86, "ERR_DISK_SPACE_INSUFFICIENT")):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, used=used: (110, used, 100 - used))
        assert run(harness).error_code == code


def test_the_output_is_hashed_as_it_is_stored(harness, either):
    harness.add("act", lambda: {"b": float("nan"), "a": (1, 2), "password": "hunter2"})
    report = either(harness)
    stored = b'{"a":[1,2],"b":null,"password":"%b"}' % MASK.encode()
    assert report.output_hash == sha256(stored).hexdigest()
    assert report.resource_usage.cpu_ms >= 0
    assert report.resource_usage.peak_memory_mb is None


def test_no_output_keeps_a_report_off_the_record(harness):
    def output_of(value):
        harness.add("act", lambda: value)
        return run(harness).output

    loop = []
    loop.append(loop)
    typed = [Part(serial="P1"), Path("a"), Box(1), Decimal("1.5")]
    assert output_of(typed) == [{"serial": "P1"}, "a", {"width": 1}, 1.5]
    assert output_of(loop) == {"not_json": "[[...]]"}
    assert output_of("x" * (5 << 20))["cut"]


def test_an_exception_leaves_the_effect_in_doubt(harness, either):
    @harness.action
    def act(context: ActionContext):
        raise TimeoutError("The bank hung up \ud83d")

    report = either(harness, limits={"timeout_s": 60})
    assert (report.status, report.error_code, report.retryable) == ("UNKNOWN", "TimeoutError", None)
    assert report.message == "TimeoutError: The bank hung up \ufffd"


def test_a_late_function_times_out_and_keeps_its_place_until_it_ends(harness, either):
    go_on = threading.Event()
    harness.add("act", lambda: go_on.wait(60), max_concurrency=1)
    assert either(harness, limits={"timeout_s": 0.05}).status == "TIMEOUT"
    queued = either(harness, intent_id="i2", limits={"timeout_s": 0.05})
    assert (queued.status, queued.error_code) == ("FAILED", "ERR_CONCURRENCY_LIMIT")
    go_on.set()
    assert either(harness, intent_id="i2").status == "SUCCESS"


def test_a_late_write_is_not_started_again_while_it_runs(harness, either):
    go_on, calls, brief = threading.Event(), [], {"timeout_s": 0.05}
    harness.add("act", lambda to: calls.append(to) or go_on.wait(60))
    codes = [either(harness, params={"to": to}, limits=brief).error_code for to in "aab"]
    codes += [either(harness, params={"to": "c"}, limits=brief, effect="read").status for _ in "12"]
    go_on.set()
    assert codes == ["TIMEOUT", "ERR_EARLIER_CALL", "TIMEOUT", "TIMEOUT", "TIMEOUT"]
    eventually(lambda: sorted(calls) == list("abcc"))


@pytest.mark.parametrize(
    ("error", "options", "reported", "retry"),
    [
        (None, {}, ["SUCCESS"], "ERR_EARLIER_CALL"),
        (None, {"verify": lambda *_: True}, [], "ERR_EARLIER_CALL"),
        (ActionFailed("No.", code="ERR_NO"), {}, ["FAILED"], "ERR_NO"),
        (OSError(), {}, [], "OSError"),
    ],
)
def test_the_end_of_a_cancelled_write_decides_on_its_retry(
    harness, error, options, reported, retry
):
    begun, go_on, link = threading.Event(), threading.Event(), Link(CONCURRENT)

    @harness.action(**options)
    def act():
        begun.set()
        go_on.wait(60)
        if error:
            raise error

    async def cancel_and_retry():
        first = asyncio.create_task(harness.execute(contract(), link))
        await asyncio.to_thread(begun.wait)
        first.cancel()
        await asyncio.wait([first])
        asyncio.get_running_loop().call_soon(go_on.set)  # once the retry waits
        return await harness.execute(contract(attempt=2), link)

    assert asyncio.run(cancel_and_retry()).error_code == retry
    assert link.sent == reported


def test_a_late_async_function_is_cancelled(harness, either):
    ended = []

    @harness.action
    async def act():
        try:
            await asyncio.sleep(60)
        finally:
            ended.append(True)

    assert either(harness, limits={"timeout_s": 0.05}).status == "TIMEOUT"
    eventually(lambda: ended)


def test_threads_and_tasks_share_one_concurrency_limit(harness):
    inside, most = [], []

    @harness.action
    def act():
        inside.append(1)
        most.append(len(inside))
        time.sleep(0.01)
        inside.pop()

    async def tasks():
        calls = (contract(limits={"max_concurrency": 2}) for _ in range(10))
        return await asyncio.gather(*(harness.execute(it, Link(CONCURRENT)) for it in calls))

    with ThreadPoolExecutor(10) as pool:
        calls = [pool.submit(run, harness, limits={"max_concurrency": 2}) for _ in range(10)]
        reports = [*asyncio.run(tasks()), *(call.result() for call in calls)]
    assert {report.status for report in reports} == {"SUCCESS"}
    assert max(most) == 2


def test_functions_ask_the_brain(harness, either):
    @harness.action
    def plain(context: ActionContext):
        return context.ask("Too large", ["crop", "reject"])

    @harness.action
    async def awaited(context: ActionContext):
        return await context.ask_async("Too large", ["crop", "reject"])

    for name in ("plain", "awaited"):
        assert either(harness, name, link=Link(choice="crop")).output == "crop"
        assert either(harness, name).error_code == "ERR_TACTIC_TIMEOUT"


def test_a_question_falls_back_when_the_backend_is_down(harness):
    class Down(Link):
        async def ask(self, request):
            raise BrainLoopError("ERR_UNAVAILABLE", "Down.")

    @harness.action
    def act(context: ActionContext):
        return context.ask("Too large", ["crop", "reject"], default="reject")

    assert run(harness, link=Down()).output == "reject"


@pytest.fixture
def service():
    """Answers 503 twice, then 200."""
    answers = [200, 503, 503]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(answers.pop() if len(answers) > 1 else answers[0])
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


def test_probes_raise_the_level(harness, either, service):
    probes = {"healthy": listening(int), "ready": responds(lambda it: f"http://127.0.0.1:{it}")}
    harness.add("act", lambda: service, **probes)
    link = Link()
    report = either(harness, link=link, level="READY_FOR_TRAFFIC")
    assert [*link.sent, report.status] == ["LAUNCHED", "HEALTHY", "READY_FOR_TRAFFIC"]
    assert report.verified


def test_a_probe_outranks_what_the_function_claims(harness, either):
    @harness.action(ready=lambda output: output["workers"] == 4)
    def act(context: ActionContext):
        context.reach("READY_FOR_TRAFFIC")
        return {"workers": 2}

    report = either(harness, level="READY_FOR_TRAFFIC", limits={"timeout_s": 0.3})
    assert (report.verified, report.error_code) == (False, "ERR_LEVEL_NOT_REACHED")


def test_the_real_effect_is_looked_for(harness, tmp_path):
    @harness.action(verify=lambda params, _: (tmp_path / params["name"]).stat().st_size > 0)
    def act(name: str):
        if name == "refused":
            raise ActionFailed("No.")
        (tmp_path / "kept").write_text("x")

    found = [run(harness, params={"name": name}) for name in ("kept", "lost", "refused")]
    assert [it.verified for it in found] == [True, False, None]
    assert found[1].error_code == "ERR_EFFECT_MISSING"
    assert "FileNotFoundError" in found[1].message


@pytest.mark.parametrize("probes", [{}, {"healthy": bool}])
def test_an_action_that_has_returned_is_launched(harness, probes):
    harness.add("act", lambda: None, **probes)
    assert run(harness, level="LAUNCHED").status == "LAUNCHED"


def test_what_could_not_run_as_an_action_is_refused_when_it_is_added(harness):
    def never_runs():
        yield

    for words, action, options in (
        ("generator", never_runs, {}),
        ("by name", lambda order, /: None, {}),
        ("a function, a Jail or a Container", "tools.py:resize", {}),
        ("Limits go in the policy", lambda: None, {"timeout_s": 3}),
    ):
        with pytest.raises(TypeError, match=words):
            harness.add("act", action, **options)
    with pytest.raises(TypeError, match="name='act'"):
        harness.action("act")


def test_a_class_that_raises_leaves_a_report_all_the_same(harness):
    class Sku:
        def __init__(self, code):
            self.number = {"A": 1}[code]

        def __repr__(self):
            raise RuntimeError

        tolist = __repr__

    @harness.action
    def act(sku: Sku):
        return sku

    assert run(harness, params={"sku": "B"}).error_code == "ERR_PARAMS_MISMATCH"
    assert "Sku object" in run(harness, params={"sku": "A"}).output["not_json"]
