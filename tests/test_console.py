"""The console's main flows, in Chromium. A policy violation, a script error or a request elsewhere fails the test."""

import base64
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.server import Classifier
from tests.checks import QUICK, summary
from tests.pictures import SHAPES, shapes, tinted

MARKUP = "<img src=x onerror=alert(1)>'\"&"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FAKE_WEBCAM = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
GIVE = """([type, data]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], "given.png"));
    const Event = type === "paste" ? ClipboardEvent : DragEvent;
    dispatchEvent(new Event(type, {clipboardData: transfer, dataTransfer: transfer}));
}"""

pytestmark = pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="Chromium is not on the PATH")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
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


def test_from_sign_in_to_a_right_answer_and_a_correction(page, server):
    page.goto("/")
    page.get_by_label("Key").fill("wrong")
    click(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("key")
    sign_in(page, server)
    page.get_by_placeholder("fruit").fill("my parts")
    click(page, "Create")
    rings, boxes = shapes(3, labels=["ring"]), shapes(3, labels=["box"])
    for label, samples in ((MARKUP, rings), ("box", boxes)):
        page.get_by_label("Find or add a label").fill(label)
        click(page, "Add")
        expect(page.get_by_role("heading", name=label)).to_be_visible()
        broken = {"name": f"{MARKUP}.png", "mimeType": "image/png", "buffer": b"text"}
        page.get_by_label("Choose images").set_input_files([*files(samples), broken])
        expect(page.locator(".upload")).to_contain_text(f"{MARKUP}.png It is not an image")
        expect(page.locator(".tile img[src]")).to_have_count(3)
        click(page, "Close")

    page.get_by_role("link", name="Try it").click()
    page.get_by_label("Choose an image").set_input_files(files(rings[:1]))
    expect(page.locator(".answer")).to_have_text(MARKUP)
    expect(page.locator(".neighbors img[src]")).to_have_count(5)
    click(page, "Teach as box")
    expect(page.locator(".answer")).to_have_text("box")
    assert counts(Classifier(server, "my-parts")) == {MARKUP: 2, "box": 4}
    give(page, "drop", rings[1])
    expect(page.locator(".answer")).to_have_text(MARKUP)


def test_the_copied_calls_work(page, server, taught, tmp_path):
    sign_in(page, server, f"/#/c/{taught.name}/try")
    page.get_by_text("Call it from your code").click()
    (tmp_path / "photo.jpg").write_bytes(shapes(1)[0].image)
    env = os.environ | {"NIGHTSCHOOL_KEY": server.environment["NIGHTSCHOOL_ADMIN_KEY"], "no_proxy": "*"}
    for name, program in (("curl", "bash"), ("Python", sys.executable)):
        click(page, f"Copy {name}")
        code = page.evaluate("navigator.clipboard.readText()")
        assert b"ring" in subprocess.run([program, "-c", code], cwd=tmp_path, env=env, capture_output=True).stdout


def test_folders_paste_and_the_webcam_teach(page, server, tmp_path):
    classifier = server.create()
    for number, sample in enumerate(shapes(2)):
        (tmp_path / sample.label).mkdir(exist_ok=True)
        (tmp_path / sample.label / f"{number}.png").write_bytes(sample.image)
    (tmp_path / "ring/.DS_Store").write_text("x")
    sign_in(page, server, f"/#/c/{classifier.name}")
    page.get_by_label("Choose a folder").set_input_files(tmp_path)
    click(page.get_by_role("dialog", name="Teach 6 images in 3 labels?"), "Teach")
    expect(page.get_by_role("heading", name="box 2 samples")).to_be_visible()
    give(page, "paste", shapes(1, start=9)[0])
    expect(page.get_by_role("heading", name="box 3 samples")).to_be_visible()
    page.get_by_label("Find or add a label").fill("camera")
    click(page, "Add")
    click(page, "Webcam")
    click(page, "Hold to record")
    expect(page.get_by_role("heading", name="camera 1 sample")).to_be_visible()
    assert counts(classifier) == {"ring": 2, "box": 3, "cross": 2, "camera": 1}

    page.get_by_role("link", name="Try it").click()
    click(page, "Live webcam")
    expect(page.locator(".bars li").first).to_contain_text("camera")
    click(page, "Freeze")
    expect(page.get_by_role("button", name="Teach as camera")).to_be_visible()
    assert summary(classifier)["sample_count"] == 8


def test_moving_deleting_and_merging_ask_before_what_cannot_be_undone(page, server, taught):
    sign_in(page, server, f"/#/c/{taught.name}")
    tiles, dialog = page.locator(".tile"), page.get_by_role("dialog")
    tiles.nth(0).click()
    tiles.nth(3).click(modifiers=["Shift"])
    click(page, "Move")
    dialog.get_by_label("Label").fill(MARKUP)
    click(dialog, "Move")
    expect(tiles).to_have_count(8)
    for key in ("Space", "ArrowRight", "Space", "Delete", "Escape", "Delete"):
        page.keyboard.press(key)
    assert counts(taught)["box"] == 8
    click(dialog, "Delete")
    expect(page.get_by_role("heading", name="box 6 samples")).to_be_visible()
    click(page, "Rename or merge")
    dialog.get_by_label("Label").fill("ring")
    click(dialog, "Rename")
    click(dialog, "Merge")
    expect(tiles).to_have_count(18)
    click(page, "Delete label")
    click(dialog, "Delete")
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    assert counts(taught) == {MARKUP: 4, "cross": 12}


def test_reviewing_by_keyboard_and_in_bulk(page, server, taught):
    taught.teach([sample._replace(label=MARKUP) for sample in shapes(2, labels=["triangle"])])
    taught.predict(shapes(2, start=50), capture=True)
    sign_in(page, server, f"/#/c/{taught.name}/review")
    queue = page.get_by_role("listbox", name="Queue").get_by_role("option")
    second_choice, before = queue.first.locator(".choice span").nth(1).inner_text(), counts(taught)
    queue.first.press("2")
    expect(queue).to_have_count(5)
    assert counts(taught)[second_choice] == before[second_choice] + 1
    page.keyboard.press("l")
    page.get_by_role("dialog").get_by_label("Label").fill("new")
    page.keyboard.press("Enter")
    expect(queue).to_have_count(4)
    page.get_by_role("button", name="Select all shown").first.click()
    click(page, "Accept the suggestions")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert (counts(taught)["new"], sum(counts(taught).values())) == (1, 44)

    suspects = page.get_by_role("listbox", name="Suspected wrong labels").get_by_role("option")
    suggestion, before = suspects.first.locator(".choice span").first.inner_text(), counts(taught)
    with page.expect_response(lambda response: response.request.method == "POST"):
        suspects.first.press("Enter")
    assert counts(taught)[suggestion] == before[suggestion] + 1


def test_a_night_its_report_approval_rollback_and_schedule(page, server):
    taught = server.create()
    taught.teach(tinted(12, labels=[*SHAPES, MARKUP]))  # so that the rebuild passes the gate after a few steps
    server.call("PATCH", taught.path, json={"promote": "manual"})
    sign_in(page, server, f"/#/c/{taught.name}/nights")
    click(page, "Sleep now")
    click(page, "Cancel the night")
    click(page.get_by_role("dialog"), "Stop it")
    report = page.get_by_role("region", name="Report")
    expect(report).to_contain_text("The night was cancelled")
    taught.night(from_scratch=True, options=QUICK["options"])
    page.reload()
    expect(report.locator(".map circle")).to_have_count(96)
    expect(report.locator(".dreams")).to_contain_text(MARKUP)
    expect(page.locator(".plot circle")).to_have_count(2)
    click(report, "Approve version 1")
    click(report, "Roll back to version 0")
    expect(page.get_by_text("Version 0 answers now.")).to_be_visible()
    assert [v["activated_at"] is not None for v in server.call("GET", f"/admin{taught.path}/versions")["items"]] == [
        True
    ] * 2
    expect(report.get_by_role("button", name="Use version 1")).to_be_visible()

    page.get_by_text("No schedule").click()
    page.get_by_label("Cron").fill("15 1 * * *")
    click(page, "Save")
    expect(page.get_by_text("Next night")).to_be_visible()
    assert server.call("GET", f"/admin{taught.path}/schedule")["cron"] == "15 1 * * *"


def test_a_new_key_shows_only_what_it_may_do_until_it_is_revoked(page, server, taught):
    sign_in(page, server, "/#/keys")
    page.get_by_label("Classifier").select_option(taught.name)
    click(page, "Create key")
    other = page.context.new_page()
    sign_in(other, server, key=page.locator("pre").inner_text())
    other.get_by_role("link", name=taught.name).click()
    expect(other.get_by_role("navigation").get_by_role("link")).to_have_text(["Try"])
    click(page.get_by_role("row").filter(has_text=taught.name), "Revoke")
    click(page.get_by_role("dialog"), "Revoke")
    expect(page.get_by_role("row").filter(has_text=taught.name)).to_have_count(0)
    other.get_by_label("Choose an image").set_input_files(files(shapes(1)[:1]))
    expect(other.get_by_label("Key")).to_be_visible()


def test_no_page_is_wider_than_a_phone_and_a_classifier_can_be_deleted(page, server, taught):
    taught.teach([sample._replace(label="long" * 50) for sample in shapes(3, labels=["triangle"])])
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, server, f"/#/c/{taught.name}")
    for tab in ("Try", "Review", "Nights", "Teach", "Settings"):
        page.get_by_role("link", name=tab, exact=True).click()
        page.wait_for_load_state("networkidle")
        expect(page.locator("main")).not_to_have_attribute("inert", "")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, tab
    click(page, "Delete classifier")
    click(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_role("heading", name="New classifier")).to_be_visible()
    assert server.http.get(f"/v1{taught.path}").status_code == 404


def test_the_pages_are_public_and_locked_down_and_other_sites_get_nothing(server):
    for path in ("/", "/console/main.js"):
        response = server.http.get(path, headers={"Authorization": ""})
        assert response.is_success and "frame-ancestors 'none'" in response.headers["content-security-policy"]
    assert server.http.get("/console/%2e%2e/pages.py", headers={"Authorization": ""}).status_code == 404
    asking = {"Origin": "http://other.test", "Access-Control-Request-Method": "POST", "Authorization": ""}
    assert "access-control-allow-origin" not in server.http.options("/v1/classifiers", headers=asking).headers


def test_the_docs_work_under_a_proxys_sub_path(browser, server):
    origin, outside = str(server.http.base_url), []

    def proxy(route):
        if (path := route.request.url.removeprefix(f"{origin}/under")).startswith("/"):
            reply = server.http.get(path)
            route.fulfill(status=reply.status_code, content_type=reply.headers["content-type"], body=reply.content)
        else:
            outside.append(path)
            route.abort()

    with browser.new_context() as context:
        page = context.new_page()
        page.route("**/*", proxy)
        page.goto(f"{origin}/under/docs")
        page.get_by_text("/healthz", exact=True).click()
        click(page, "Try it out")
        click(page, "Execute")
        expect(page.locator(".live-responses-table")).to_contain_text('"ok"')
    assert outside == []
