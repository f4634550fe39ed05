import csv
import io
import json
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from brainloop import StepDecision
from brainloop.domain.requests import PolicyText
from tests.support import SUPPORT_POLICY, act, looked_up, refund

SLA = """
name: Refund desk
agent: support
timezone: UTC
objectives: [{kpi: false_success_rate, at_most: 1%}]
"""


def refunded(client, order, verdict=None, **fields):
    looked_up(client, order, order, **fields)
    [contract] = client.propose(order, refund(80.0, order)).contracts
    client.report(order, contract.action_id, "SUCCESS", output={"refunded": 80.0})
    client.propose(order, StepDecision(kind="finish", reason="Refunded."))
    if verdict:
        client.verdict(order, verdict, reason="The bank's statement says so.")


def held(client, order):
    looked_up(client, order, order)
    client.propose(order, refund(180.0, order))


def tile(visitor, label):
    return visitor.main.locator(".tile", has_text=label)


def test_from_signing_in_to_a_false_success_an_approval_and_the_report(
    visitor, site, project, admin, tmp_path
):
    for order, verdict in {"W1": "right", "W2": "wrong", "W3": "right", "W4": "right"}.items():
        refunded(admin, order, verdict)
    held(admin, "W5")
    (tmp_path / "sla.yaml").write_text(SLA)
    admin.apply_sla(tmp_path / "sla.yaml")

    visitor.load()
    for key in ("nonsense", site.key("support", "agent", project)):
        visitor.sign_in(key)
        visitor.sees("That key is unknown, revoked or an agent's.")
    visitor.sign_in(site.key("ana", "approver", project))
    visitor.reach("Overview")
    expect(tile(visitor, "False-success rate")).to_contain_text("25.0%")

    visitor.follow("False-success rate", "Intents")
    expect(visitor.main.locator("tbody tr")).to_have_count(1)
    visitor.follow("Refund W2", "Incident")
    visitor.sees("The bank's statement says so.")
    expect(visitor.main.locator(".lane")).to_have_count(4)
    visitor.main.locator(".events a", has_text="proposes look_up_order").click()
    visitor.sees("At event 2 of")
    visitor.main.get_by_role("slider").press("ArrowRight")
    visitor.sees("waiting for an action")
    assert json.loads(visitor.download("Download bundle"))

    visitor.open_tab("What if")
    stricter = SUPPORT_POLICY.read_text().replace("params.amount > 100", "params.amount > 50")
    visitor.main.get_by_label("Draft policy").fill(stricter)
    visitor.press("Replay under this policy")
    visitor.sees("held · large-refund · Returns 4.2")

    visitor.turn_to("Inbox")
    visitor.sees("A person approves refunds above $100.")
    visitor.main.get_by_label("Your reason").fill("Photo checked.")
    visitor.press("Approve")
    visitor.sees("Nothing is waiting")
    [approval] = [it for it in admin.events("W5") if it["type"] == "approval.given"]
    assert (approval["actor"], approval["content"]["reason"]) == ("ana", "Photo checked.")

    visitor.turn_to("SLA")
    visitor.sees("Refund desk")
    assert visitor.download("PDF").startswith(b"%PDF")
    visitor.press("Verify now")
    visitor.sees("are as they were recorded")


def test_a_viewer_cannot_decide_until_they_add_a_key_and_a_revoked_key_ends_a_visit(
    visitor, site, project, admin
):
    held(admin, "W1")
    visitor.load(f"inbox?key={site.key('vic', 'viewer', project)}")
    assert "key=" not in visitor.page.url
    visitor.sees("A viewer can only look.")
    for name in ("Approve", "Deny"):
        expect(visitor.button(name)).to_be_disabled()

    visitor.press("Keys")
    visitor.page.get_by_label("Key", exact=True).fill(site.key("ana", "approver", project))
    visitor.press("Add this key")
    expect(visitor.button("Approve")).to_be_enabled()
    visitor.page.keyboard.press("Escape")

    admin.revoke_keys("ana")
    visitor.press("Approve")
    visitor.sees("Make a key with")
    assert admin.intent("W1").state == "waiting_human"


def test_each_answer_in_the_inbox_reaches_its_own_intent(visitor, site, project, admin):
    held(admin, "W1")
    held(admin, "W2")
    refunded(admin, "W3")
    looked_up(admin, "W4", "W4")
    [contract] = admin.propose("W4", refund(80.0, "W4")).contracts
    admin.report("W4", contract.action_id, "TIMEOUT")
    looked_up(admin, "W5", "W5")
    admin.propose("W5", StepDecision(kind="ask_input", reason="Which card?"))
    visitor.load(f"inbox?key={site.key('ana', 'approver', project)}")

    second = visitor.main.locator("[class*=st-key-card-W2]")
    second.get_by_text("Amend the params").click()
    second.get_by_label("Params").fill('{"order": "W2", "amount": 90}')
    second.get_by_role("button", name="Approve").click()
    visitor.sees("You changed the params.")
    second.get_by_role("button", name="Amend", exact=True).click()
    visitor.sees("Amended. W2")
    assert [it.contract.params["amount"] for it in admin.intent("W2").running] == [90]

    visitor.press("Deny")
    visitor.sees("Denied. W1")
    assert admin.intent("W1").rejection.code == "ERR_DENIED"
    visitor.press("It had its effect")
    visitor.sees("Recorded. W4")
    assert "refund" in admin.intent("W4").results
    visitor.main.get_by_label("Your answer").fill("The Visa.")
    visitor.press("Send")
    visitor.sees("Nothing is waiting")
    assert admin.intent("W5").inputs == ("The Visa.",)

    visitor.open_tab("Successes to check (1)")
    visitor.press("It was wrong")
    visitor.sees("Nothing to check")
    assert (
        admin.events("W3")[-1]["facts"].items() >= {"verdict": "wrong", "basis": "sample"}.items()
    )


def test_a_draft_is_backtested_and_an_agent_is_stopped(visitor, site, project, admin, tmp_path):
    refunded(admin, "W1", "wrong")
    stricter = SUPPORT_POLICY.read_text().replace("params.amount > 100", "params.amount > 50")
    (tmp_path / "policy.yaml").write_text(stricter)
    admin.apply_policy(tmp_path / "policy.yaml")
    visitor.load(f"policy?key={site.key('ana', 'approver', project)}")
    expect(visitor.main.locator(".diff .good")).to_have_text("+    ask: params.amount > 50")

    visitor.open_tab("Try a draft")
    visitor.press("Backtest")
    asked = visitor.main.locator("tr", has_text="A person is asked").locator("td.r")
    expect(asked).to_have_text(["1", "1", "0"])
    visitor.main.get_by_label("Draft policy").fill(stricter.replace("rules:", "rulez:"))
    visitor.press("Backtest")
    expect(visitor.main.locator(".fault")).to_contain_text("rulez")

    visitor.open_tab("Stop button")
    visitor.choose("Agent to halt", "support")
    visitor.press("Halt")
    visitor.sees("Halted: support.")
    admin.open_intent("Refund W2", id="W2", agent="support")
    assert admin.propose("W2", act("look_up_order", {"order": "W2"})).code == "ERR_HALTED"
    visitor.press("Let it go on")
    visitor.sees("Nothing is halted")


def test_a_pasted_link_shows_the_same_list_to_one_who_has_a_key(visitor, site, project, admin):
    for n in range(60):
        admin.open_intent(f"检查车门 {n}" if n % 2 else f"Door {n}", id=f"i{n}", agent="support")
    key, rows = site.key("vic", "viewer", project), visitor.main.locator("tbody tr")
    visitor.load(f"intents?key={key}")
    visitor.main.get_by_label("Search").fill("车门")
    visitor.page.keyboard.press("Enter")
    visitor.sees("30 intents")
    visitor.choose("Order", "Oldest first")
    expect(rows.first).to_contain_text("i1")
    visitor.main.get_by_role("button", name="Next").click()
    expect(rows).to_have_count(5)
    exported = csv.DictReader(io.StringIO(visitor.download("Export CSV").decode("utf-8-sig")))
    assert [it["goal"] for it in exported] == [f"检查车门 {n}" for n in range(1, 60, 2)]

    visitor.follow("检查车门 59", "Incident")
    visitor.page.go_back()
    expect(rows).to_have_count(5)
    link = visitor.page.url.removeprefix(f"{visitor.url}/")
    visitor.press("Keys")
    visitor.press("Sign out")
    visitor.sees("Make a key with")

    visitor.load(f"{link}&key={site.key('other', 'viewer', 'elsewhere')}")
    visitor.sees(f"This link is to the project {project}.")
    visitor.sign_in(key)
    expect(rows).to_have_count(5)
    visitor.load(link)
    expect(rows).to_have_count(5)
    visitor.choose("Project", "elsewhere")
    visitor.sees("No intents yet")


def test_figures_follow_the_period_and_the_time_zone(visitor, site, project, admin):
    noon = datetime.now(UTC).replace(hour=12, minute=0) - timedelta(days=1)
    for n, (days, verdict) in enumerate([(0, "right"), (0, "wrong"), (2, "right"), (9, "wrong")]):
        refunded(admin, f"W{n}", verdict, requested_at=noon - timedelta(days=days))
    visitor.load(f"?period=7d&tz=Pacific/Kiritimati&key={site.key('vic', 'viewer', project)}")
    expect(tile(visitor, "Wrong rate")).to_contain_text("33.3%▼ from 100.0%")

    chart = visitor.main.locator(".stVegaLiteChart").first
    chart.locator(".mark-rect path").last.click()
    visitor.reach("Intents")
    started = visitor.main.locator("tbody tr td:last-child")
    expect(started).to_have_text([f"{noon + timedelta(hours=14):%Y-%m-%d %H:%M}"] * 2)


def test_a_trend_marks_a_rollback_and_no_change_that_never_came(visitor, site, project, admin):
    refunded(admin, "W1", requested_at=datetime.now(UTC) - timedelta(days=9))
    for more in ("# the second", "aliases: {ops: ana}"):  # a new alias waits for a second person
        admin.apply_policy(PolicyText(text=f"{SUPPORT_POLICY.read_text()}\n{more}"))
    admin.roll_back_policy()
    refunded(admin, "W2")
    assert [(it.do, it.version) for it in admin.policy_changes()] == [
        ("apply", "support@1"),
        ("apply", "support@2"),
        ("roll_back", "support@2"),
    ]
    visitor.load(f"?key={site.key('vic', 'viewer', project)}")
    visitor.sees("Policy rolled back")
    chart = visitor.main.locator(".stVegaLiteChart").first
    expect(chart.locator("line[aria-label*='Policy rolled back: support@2']")).to_have_count(1)
    visitor.turn_to("Policy")
    visitor.sees("Rolled back")
