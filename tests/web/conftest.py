import re
import shutil
import subprocess

import pytest

from tests.support.commands import COMMAND
from tests.support.models.trained_runs import train_minimal_run

# Without these flags, Debian's Chromium makes network requests (such as update checks) at startup.
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if executable is None:
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)


@pytest.fixture
def open_page(browser):
    """Open each page in a separate browser context. A script error, dialog or CSP violation fails the test."""
    errors, pages = [], []

    def create_page(url, **options):
        page = browser.new_page(**options)
        page.set_default_timeout(30_000)
        page.requests = []
        page.on("request", lambda request: page.requests.append(request.url))
        page.on("pageerror", errors.append)
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.goto(url)
        pages.append(page)
        return page

    yield create_page
    for page in pages:
        page.close()
    assert not errors


@pytest.fixture
def trained_run(tmp_path_factory):
    return train_minimal_run(tmp_path_factory.getbasetemp())


@pytest.fixture
def start_server():
    """Start `rensou serve` and return its process, with added `url`, `port` and `first_printed_url` attributes."""
    servers = []

    def start_process(*arguments, port=0):
        command = [*COMMAND, "serve", *map(str, arguments), "--port", str(port), "--device", "cpu"]
        servers.append(server := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        match = re.search(r"(http://127\.0\.0\.1:(\d+))\S*", server.stdout.readline())
        server.first_printed_url, server.url, server.port = match.group(0, 1, 2)
        return server

    yield start_process
    for server in servers:
        server.kill()
        server.communicate()
