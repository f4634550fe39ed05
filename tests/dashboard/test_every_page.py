import csv
import io
import json
import socket
import subprocess
import sys
from urllib.parse import quote

from playwright.sync_api import expect

from brainloop import StepDecision
from tests.dashboard.browsing import PAGES, Visitor
from tests.support import act, eventually, real_data, run_cli

MARKUP = """=1+1 <b id="x">b<img src=x> **stars** $x$ :red[y] [l](x) "' &lt;"""
WITHOUT_RETRIES = """
import sys
from brainloop.dashboards.__main__ import main
from brainloop.sdk import transport
transport._RETRY_AFTER_S = ()
main(*sys.argv[1:])
"""


def every_view(visitor):
    for title in PAGES:
        visitor.turn_to(title)
        for _ in visitor.tabs():
            expect(visitor.main.locator(".fault")).to_have_count(0)
            yield title


def test_with_no_data_each_page_says_so(visitor, site, project):
    visitor.load(f"?key={site.key('vic', 'viewer', project)}")
    said = {title for title in every_view(visitor) if visitor.main.locator(".empty").count()}
    assert said == set(PAGES)


def test_with_the_api_down_each_page_says_so(context):
    with socket.socket() as api:  # bound, so that it is ours, and not listening
        api.bind(("127.0.0.1", 0))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        arguments = ["127.0.0.1", str(port), f"http://127.0.0.1:{api.getsockname()[1]}"]
        command = [sys.executable, "-c", WITHOUT_RETRIES, *arguments]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL):
            eventually(lambda: listening(port))
            visitor = Visitor(context, f"http://127.0.0.1:{port}")
            visitor.load("?key=some-key")
            for title in PAGES:
                visitor.turn_to(title)
                visitor.sees("BrainLoop's API is not answering")
            visitor.page.close()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_users_text_stays_text_on_every_page_and_in_the_export(visitor, site, project, tmp_path):
    rule = {"id": "r", "clause": MARKUP, "action": "pay", "ask": "true", "message": MARKUP}
    actions = {it: {"effect": "read", "fallback_plan": {"retry_times": 0}} for it in ("get", "pay")}
    sla = {"name": MARKUP, "customer": MARKUP, "agent": MARKUP, "timezone": "UTC"}
    files = {
        "policy": {"name": "p", "agents": [MARKUP], "actions": actions, "rules": [rule]},
        "sla": sla | {"objectives": [{"kpi": "false_success_rate", "at_most": "1%"}]},
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    key, tags = site.key(MARKUP, "admin", project), {"note": MARKUP}
    with site.client(MARKUP, "admin", project) as client:
        client.apply_policy(tmp_path / "policy")
        client.apply_sla(tmp_path / "sla")
        for id in (MARKUP, "done", "held", "failed"):
            client.open_intent(MARKUP, id=id, agent=MARKUP, tags=tags, conversation="c")
            [contract] = client.propose(id, act("get", {MARKUP: MARKUP}, model=MARKUP)).contracts
            if id == "failed":
                client.report(id, contract.action_id, "FAILED", error_code=MARKUP, message=MARKUP)
                continue
            client.report(id, contract.action_id, "SUCCESS", output={MARKUP: MARKUP})
            finish = StepDecision(kind="finish", reason=MARKUP)
            client.propose(id, act("pay", {"to": MARKUP}) if id == "held" else finish)
        client.verdict(MARKUP, "wrong", reason=MARKUP)
        client.halt(MARKUP, action="pay", reason=MARKUP)

    def check():
        text = visitor.page.locator("body").inner_text()
        assert text.count("**stars** $x$ :red[y] [l](x)") == text.count("stars") > 1
        expect(visitor.page.locator("#x, img[src=x], a[href=x], .katex")).to_have_count(0)

    visitor.load(f"incident?intent={quote(MARKUP)}&key={key}")
    expect(visitor.main.locator(".lead")).to_have_text(MARKUP)
    expect(visitor.main.locator(".turn")).to_have_count(4)
    for _ in visitor.tabs():
        check()
    for _ in every_view(visitor):
        check()
    visitor.turn_to("Intents")
    rows = list(csv.reader(io.StringIO(visitor.download("Export CSV").decode("utf-8-sig"))))
    assert [row[1] for row in rows[1:]] == [f"'{MARKUP}"] * 4
    assert not [cell for row in rows for cell in row if cell.startswith("=")]


def test_a_mangled_link_names_its_fault(visitor, site, project, admin):
    admin.open_intent("A goal", id="i1", agent="support")
    visitor.load(f"incident?intent=i1&at=-3&view=no&key={site.key('vic', 'viewer', project)}")
    visitor.sees("At event 1 of 1")
    for link, cause in {
        "incident?intent=gone": "'gone'",
        "intents?since=soon": "'soon'",
        "intents?state=happy&page=x": "happy",
        "intents?having=luck": "luck",
        "actions?tz=Mars": "'Mars' is not a time zone",
        "inbox?period=ever": "'ever'",
    }.items():
        follow = "it => { history.pushState({}, '', it); dispatchEvent(new Event('popstate')) }"
        visitor.page.evaluate(follow, link)
        expect(visitor.main.locator(".fault")).to_contain_text(cause)
        visitor.settle()
        expect(visitor.page.locator("nav a")).to_have_count(len(PAGES))


def test_published_runs_show_on_every_page(visitor, site, project):
    runs = real_data("tau-bench/gpt-4o-airline.json.gz")
    run_cli("--data", site.folder, "--project", project, "import", runs)
    visitor.load(f"?key={site.key('vic', 'viewer', project)}")
    expect(visitor.main.locator(".tile", has_text="False-success rate")).to_contain_text("66.7%")
    assert set(every_view(visitor)) == set(PAGES)

    visitor.main.locator(".tabs a").first.click()
    visitor.follow("See all 98", "Intents")
    visitor.main.locator("tbody a").first.click()
    visitor.sees("At event")
    visitor.open_tab("What if")
    visitor.press("Replay under this policy")
    visitor.sees("Under the draft")
