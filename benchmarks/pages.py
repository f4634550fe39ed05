"""How long each page takes to open in Chromium, on a given data folder.

    python benchmarks/pages.py FOLDER [--project NAME] [--period all] [--long 10000] [--rounds 3]

It serves the folder itself. The long intent is recorded there, in a project of its own.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

from playwright.sync_api import Page, sync_playwright

import brainloop
from brainloop import ActionRequest, StepDecision
from brainloop.domain.requests import PolicyText

PAGES = ("", "intents", "incident", "inbox", "actions", "policy", "sla")
LONG_PROJECT, KEY_NAME = "pages-benchmark", "pages-benchmark"
POLICY = """
name: long
budget: {steps: 100000}
actions: {count: {effect: read, fallback_plan: {retry_times: 0}}}
"""
FOLLOW = "link => { history.pushState({}, '', link); dispatchEvent(new Event('popstate')) }"
DRAWN = "selector => document.querySelector(`[data-test-script-state=notRunning] ${selector}`)"
ZONES = cycle(("UTC", "GMT"))  # the sidebar's links carry it, which tells one run from the last


def record_long_intent(client: brainloop.Client, events: int) -> str:
    id = f"long-{events}"
    client.apply_policy(PolicyText(text=POLICY))
    client.open_intent("Count for a long time", id=id, agent="counter")
    for n in range(client.intent(id).steps, events // 4):
        request = ActionRequest(action_type="count", params={"n": n})
        step = StepDecision(kind="act", reason="One more.", actions=(request,))
        [contract] = client.propose(id, step).contracts
        client.report(id, contract.action_id, "SUCCESS", output={"n": n + 1})
    return id


@contextmanager
def served(folder: str) -> Iterator[str]:
    command = [Path(sys.executable).with_name("brainloop"), "--data", folder, "up", "--port", "0"]
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, text=True) as server:
        try:
            links = json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")
            yield links["dashboard"].partition("/?")[0]
        finally:
            server.terminate()


def click(page: Page, link: str) -> float:
    zone, began = next(ZONES), time.perf_counter()
    page.evaluate(FOLLOW, f"{link}&tz={zone}")
    page.wait_for_function(DRAWN, arg=f"nav a[href*='tz={zone}']")
    return time.perf_counter() - began


def load(page: Page, link: str) -> float:
    began = time.perf_counter()
    page.goto(link)
    page.wait_for_function(DRAWN, arg="[class*=st-key-page-]")
    return time.perf_counter() - began


def row(page: Page, url: str, name: str, link: str, rounds: int) -> None:
    clicks = [click(page, link) for _ in range(rounds + 1)]
    loads = [load(page, url + link) for _ in range(rounds)]
    faults = page.locator(".stException, .fault")
    assert not faults.count(), faults.first.inner_text()
    cells = (f"{it:.2f} s" for it in (clicks[0], median(clicks[1:]), median(loads)))
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--project", default="default")
    parser.add_argument("--period", default="all")
    parser.add_argument("--long", type=int, default=10_000, help="events in the long intent")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with (
        brainloop.open(given.folder, project=given.project) as ours,
        brainloop.open(given.folder, project=LONG_PROJECT) as apart,
        served(given.folder) as url,
        sync_playwright() as playwright,
    ):
        long_id = record_long_intent(apart, given.long)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 1000})
        page.set_default_timeout(120_000)
        print(f"{ours.count_intents():,} intents\n")
        shared = {"project": given.project, "period": given.period}
        shared["intent"] = next((it.id for it in ours.intents(limit=1)), "")
        try:
            for client in (apart, ours):
                load(
                    page, f"{url}/policy?view=stop&key={client.create_key(KEY_NAME, 'viewer').key}"
                )
            print("| Page | First click | Later clicks | Pasted link |\n|---|---|---|---|")
            for path in PAGES:
                row(page, url, path or "overview", f"/{path}?{urlencode(shared)}", given.rounds)
            link = f"/incident?project={LONG_PROJECT}&intent={long_id}"
            row(page, url, f"an intent of {given.long:,} events", link, given.rounds)
        finally:
            for client in (apart, ours):
                client.revoke_keys(KEY_NAME)


if __name__ == "__main__":
    main()
