import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.dashboard.browsing import Visitor
from tests.support import SUPPORT_POLICY, Server

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="package")
def site(browser, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("site") / "data", dashboard=True) as server:
        yield server


@pytest.fixture(scope="package")
def context(browser):
    """Shared, so that Streamlit's scripts are fetched once."""
    return browser.new_context(viewport={"width": 1440, "height": 1000}, timezone_id="UTC")


@pytest.fixture
def visitor(context, site):
    visitor = Visitor(context, site.dashboard.partition("/?")[0])
    yield visitor
    visitor.page.close()
    context.clear_cookies()
    assert visitor.hosts <= {"127.0.0.1", ""}


@pytest.fixture
def project(request):
    return request.node.name[5:60]


@pytest.fixture
def admin(site, project):
    """In a project of the test's own, with the support policy in force."""
    with site.client("root", "admin", project) as client:
        client.apply_policy(SUPPORT_POLICY)
        yield client
