import os
import shutil

import pytest

from tests.support.isolation import scratch_environment
from tests.support.project import Project
from tests.web.manager import Manager

# WEFT_TEST_BROWSER=firefox drives a stock Firefox, through WebDriver BiDi.
FIREFOX = os.environ.get("WEFT_TEST_BROWSER") == "firefox"
BROWSERS = ("firefox", "firefox-esr") if FIREFOX else ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="package")
def shared_manager(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("web") / "project") as project:
        project.init()
        with Manager(project, env=scratch_environment(tmp_path_factory.mktemp("home"))) as manager:
            yield manager, project.git("rev-parse", "HEAD")


@pytest.fixture
def ui(shared_manager):
    """A manager whose repository has no runs."""
    manager, commit = shared_manager
    yield manager
    manager.reset(commit)


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip(f"There is no browser on PATH: install one of {', '.join(BROWSERS)}.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        environment = scratch_environment(tmp_path_factory.mktemp("home"))
        if FIREFOX:
            yield playwright.firefox.launch(executable_path=program, channel="moz-firefox", env=environment)
        else:
            yield playwright.chromium.launch(
                executable_path=program, args=["--disable-gpu", "--disable-quic"], env=environment
            )


@pytest.fixture(scope="package")
def shared_context(browser, shared_manager):
    manager, _ = shared_manager
    context = browser.new_context(base_url=manager.origin, viewport={"width": 1400, "height": 900})
    tab = context.new_page()  # it stays, since a new tab costs half as much as a new window
    tab.goto(manager.address)
    tab.goto("about:blank")
    return context


@pytest.fixture
def page(ui, shared_context):
    """A tab that is let in. An error in one of the manager's scripts fails the test."""
    tab, errors = shared_context.new_page(), []
    # Firefox also reports here what it has blocked or could not reach.
    tab.on("pageerror", lambda error: (error.name.endswith("Error") or not FIREFOX) and errors.append(error))
    yield tab
    tab.close()
    assert errors == []
