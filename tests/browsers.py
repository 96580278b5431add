"""Chromium on the console. A policy violation, a script error or a request elsewhere fails the test."""

import base64
import os
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)>'\"&"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FAKE_WEBCAM = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
GIVE = """([type, data]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], "given.png"));
    const Event = type === "paste" ? ClipboardEvent : DragEvent;
    dispatchEvent(new Event(type, {clipboardData: transfer, dataTransfer: transfer}));
}"""

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and "CI" not in os.environ:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FAKE_WEBCAM)


@pytest.fixture
def page(browser, server):
    origin, faults = str(server.http.base_url), []
    with browser.new_context(base_url=origin, permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda m: m.type == "error" and "Failed to load resource" not in m.text and faults.append(m))
        page.on("request", lambda r: r.url.removeprefix("blob:").startswith(origin) or faults.append(r))
        yield page
        assert not page.locator("img[src=x]").count()
        assert not context.cookies()
    assert not faults


def sign_in(page, server, address="/", key=None):
    page.goto(address)
    page.get_by_label("Key").fill(key or server.environment["NIGHTSCHOOL_ADMIN_KEY"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("Stay signed in")


def click(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def files(samples):
    return [{"name": f"{n}.png", "mimeType": "image/png", "buffer": sample.image} for n, sample in enumerate(samples)]


def give(page, how, sample):
    page.evaluate(GIVE, [how, base64.b64encode(sample.image).decode()])


def counts(classifier):
    return {
        own["name"]: own["sample_count"] for own in classifier.server.call("GET", f"{classifier.path}/labels")["items"]
    }


def until(page, condition):
    """The page's requests are only handled while Playwright is called."""
    for _ in range(400):
        if condition():
            return
        page.wait_for_timeout(50)
    raise TimeoutError


@contextmanager
def held(page, method, pattern):
    """Such requests do not reach the server before the block ends, as on a slow network."""
    waiting, is_over = [], []

    def hold(route):
        waiting.append(route) if route.request.method == method and not is_over else route.fallback()

    page.route(re.compile(pattern), hold)
    yield waiting
    is_over.append(True)
    for route in waiting:
        route.fallback()


@contextmanager
def failing(page, pattern):
    page.route(compiled := re.compile(pattern), lambda route: route.abort())
    yield
    page.unroute(compiled)


def answer(page, action, label=None):
    dialog = page.get_by_role("dialog")
    if label is not None:
        dialog.get_by_label("Label").fill(label)
    click(dialog, action)
