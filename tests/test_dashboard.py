import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import brainloop
from tests.support import Server

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("demo") / "data", command="demo", dashboard=True) as server:
        yield server


def test_the_demo_s_link_leads_to_a_false_success_and_its_timeline(browser, demo):
    page, hosts = browser.new_page(viewport={"width": 1400, "height": 1200}), set()
    page.on("request", lambda request: hosts.add(request.url.split("/")[2].split(":")[0]))
    page.goto(demo.dashboard)
    expect(page.get_by_text("8.3%", exact=True)).to_be_visible()
    assert "key=" not in page.url

    page.get_by_text("False successes", exact=True).click()
    table = page.get_by_test_id("stDataFrame")
    expect(table.locator("tbody tr")).to_have_count(3)
    page.wait_for_timeout(500)  # the table is a canvas, which says nothing of when it is drawn
    box = table.bounding_box()
    page.mouse.click(box["x"] + 200, box["y"] + 50)
    expect(page.get_by_text("The bank refunded W8041, not W9041.")).to_be_visible()

    page.reload()
    expect(page.get_by_text("false success", exact=True)).to_be_visible()
    assert hosts <= {"127.0.0.1", ""}


def test_a_visitor_needs_a_key_and_sees_only_its_project(browser, demo):
    page = browser.new_page()
    page.goto(demo.dashboard.partition("?")[0])
    for key, shown in (
        ("nonsense", "That key is unknown"),
        (demo.key("v", "viewer", "empty"), "No intents here"),
    ):
        page.get_by_label("Key", exact=True).fill(key)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text(shown)).to_be_visible()


def test_markup_stays_text(browser, demo):
    goal = "<b>bold</b> **stars** <img src=x> $x$"
    with brainloop.open(demo.folder, project="markup") as client:
        client.open_intent(goal, id="i1", agent="a")
    page = browser.new_page()
    page.goto(
        f"{demo.dashboard.partition('?')[0]}?intent=i1&key={demo.key('v', 'viewer', 'markup')}"
    )
    expect(page.get_by_text(goal, exact=True)).to_have_count(2)
