"""A visitor in Chromium."""

from pathlib import Path

from playwright.sync_api import expect

PAGES = ("Intents", "Incident", "Inbox", "Actions", "Policy", "SLA", "Overview")
TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)


class Visitor:
    def __init__(self, context, url):
        self.url, self.page, self.hosts = url, context.new_page(), set()
        self.page.set_default_timeout(TIMEOUT_MS)
        self.page.on("request", lambda it: self.hosts.add(it.url.split("/")[2].split(":")[0]))
        self.main = self.page.get_by_test_id("stMain")

    def load(self, path=""):
        self.page.goto(f"{self.url}/{path}")
        expect(self.page.locator("h1, .door")).to_be_visible()
        self.settle()

    def settle(self):
        expect(self.page.get_by_test_id("stApp")).to_have_attribute(
            "data-test-script-state", "notRunning"
        )
        expect(self.page.get_by_test_id("stException")).to_have_count(0)

    def turn_to(self, title):
        self.page.locator("nav a", has_text=title).click()
        self.reach(title)

    def reach(self, title):
        expect(self.page.locator("h1")).to_have_text(title)
        self.settle()

    def open_tab(self, title):
        self.page.locator(".tabs a", has_text=title).click()
        expect(self.page.locator(".tabs a.on")).to_contain_text(title)
        self.settle()

    def tabs(self):
        """Opens each tab of the page in turn."""
        yield
        for title in self.page.locator(".tabs a").all_inner_texts()[1:]:
            self.open_tab(title)
            yield

    def follow(self, text, title):
        self.main.get_by_role("link", name=text).first.click()
        self.reach(title)

    def sign_in(self, key):
        self.main.get_by_label("Key", exact=True).fill(key)
        self.press("Sign in")

    def button(self, name):
        return self.page.get_by_role("button", name=name).last

    def press(self, name):
        self.page.get_by_role("button").get_by_text(name, exact=True).first.click()

    def choose(self, label, option):
        self.main.get_by_role("combobox", name=label).click()
        self.page.get_by_role("option", name=option).click()

    def download(self, name):
        with self.page.expect_download() as download:
            self.press(name)
        return Path(download.value.path()).read_bytes()

    def sees(self, text):
        expect(self.main.get_by_text(text).first).to_be_visible()
        self.settle()
