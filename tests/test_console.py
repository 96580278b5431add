"""The console's main flows, in Chromium."""

import os
import subprocess
import sys
import zipfile

from playwright.sync_api import expect

from benchmarks.server import Classifier
from tests.browsers import MARKUP, answer, click, counts, files, give, sign_in, until
from tests.checks import QUICK, SMALL, summary
from tests.pictures import SHAPES, drawing, saved, shapes, tinted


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
    expect(page.get_by_role("heading", name="ring 18 samples")).to_be_visible()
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
    until(page, lambda: counts(taught)[second_choice] == before[second_choice] + 1)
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


def test_review_waits_for_an_insight_that_has_found_nothing_yet(page, server):
    classifier = server.create()
    classifier.teach([*tinted(8), tinted(1, start=50)[0]._replace(label="box")])
    unfinished = server.call("GET", f"{classifier.path}/insight") | {"up_to_date": False, "suspects": []}
    answered = []

    def answer_as_a_large_classifier_would(route):
        answered.append(route.request.url)
        route.fulfill(json=unfinished)

    page.route(lambda url: "/insight?" in url and "wait=true" not in url, answer_as_a_large_classifier_would)
    sign_in(page, server, f"/#/c/{classifier.name}/review")
    expect(page.get_by_role("listbox", name="Suspected wrong labels").get_by_role("option")).to_have_count(1)
    assert answered


def test_a_night_its_report_approval_rollback_and_schedule(page, server):
    taught = server.create()
    taught.teach(tinted(12, labels=[*SHAPES, MARKUP]))  # so that the rebuild passes the gate after a few steps
    server.call("PATCH", taught.path, json={"promote": "manual"})
    sign_in(page, server, f"/#/c/{taught.name}/nights")
    click(page, "Sleep now")
    click(page, "Stop the night")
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
    expect(page.get_by_role("dialog").or_(page.get_by_text("Version 0 answers now."))).to_be_visible()
    if page.get_by_role("dialog").count():  # if version 1 got more right
        answer(page, "Go on")
    expect(page.get_by_text("Version 0 answers now.")).to_be_visible()
    assert [v["activated_at"] is not None for v in server.call("GET", f"/admin{taught.path}/versions")["items"]] == [
        True
    ] * 2
    expect(report.get_by_role("button", name="Use version 1")).to_be_visible()

    page.get_by_text("No schedule").click()
    page.get_by_label("Time", exact=True).fill("22:30")
    page.get_by_label("Time zone").fill("new york")
    for day in ("Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"):
        page.get_by_label(day).uncheck()
    click(page, "Save")
    expect(page.locator("summary")).to_contain_text("Every Monday and Sunday at 22:30, America/New_York. Next night")
    assert server.call("GET", f"/admin{taught.path}/schedule")["cron"] == "30 22 * * 0,1"
    click(page, "Write cron")
    page.get_by_label("Cron line").fill("15 1 1 * *")
    click(page, "Save")
    expect(page.locator("summary")).to_contain_text("By the cron line 15 1 1 * *")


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
    for tab in ("Try", "Review", "Nights", "Test", "Activity", "Teach", "Settings"):
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page).to_have_title(f"{tab} · {taught.name} · Nightschool")
        expect(page.get_by_label("Loading")).to_have_count(0)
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


def test_nested_folders_ask_and_an_export_keeps_its_splits(page, server, tmp_path):
    classifier = server.create(**SMALL)
    for label, sample in zip(("Plum", "Peach"), shapes(1), strict=False):
        (folder := tmp_path / "photos" / label / "day1").mkdir(parents=True)
        (folder / "1.png").write_bytes(sample.image)
    sign_in(page, server, f"/#/c/{classifier.name}")
    page.get_by_label("Choose a folder").set_input_files(tmp_path / "photos")
    expect(page.get_by_role("dialog")).to_contain_text("could be 'Peach' or 'day1'")
    expect(page.get_by_role("dialog")).not_to_contain_text("--")
    answer(page, "Go on")
    answer(page, "Teach")
    until(page, lambda: counts(classifier) == {"Plum": 1, "Peach": 1})

    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for split, sample in zip(("train", "test"), shapes(1, start=5), strict=False):
            archive.writestr(f"{split}/a.png", sample.image)
            archive.writestr(f"{split}/_classes.csv", "filename,Plum,Sloé\na.png,0,1\n")
    page.get_by_label("Choose images").set_input_files(tmp_path / "export.zip")
    answer(page, "Teach")
    until(page, lambda: counts(classifier).get("Sloé") == 2)
    assert summary(classifier)["test_count"] == 1


def test_typing_finds_a_label_and_points_out_a_near_duplicate(page, server, taught):
    sign_in(page, server, f"/#/c/{taught.name}")
    search = page.get_by_label("Find or add a label")
    search.fill("CRO")
    search.press("Enter")
    expect(page.get_by_role("heading", name="cross 12 samples")).to_be_visible()
    search.fill("crsos")
    search.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("There is already “cross”")
    answer(page, "Cancel")
    page.locator(".tile").first.press("M")
    page.keyboard.type("ri")
    page.keyboard.press("Enter")
    until(page, lambda: counts(taught) == {"box": 12, "cross": 11, "ring": 13})
    click(page, "Undo")
    until(page, lambda: counts(taught)["cross"] == 12)

    click(page, "Rename or merge")
    page.keyboard.type("plus\n")
    expect(page.get_by_role("heading", name="plus 12 samples")).to_be_visible()
    expect(page.get_by_role("button", name="Rename or merge")).to_be_focused()
    page.get_by_role("link", name="Try", exact=True).click()
    page.get_by_role("link", name="Teach", exact=True).click()
    click(page, "Archive")
    expect(page.get_by_role("heading", name="plus 12 samples Archived")).to_be_visible()


def test_a_tiff_shows_with_its_heat_map_and_a_neighbour_opens_with_its_metadata(page, server, taught):
    taught.teach(shapes(1, start=50)[:1], metadata='{"camera": "north"}')
    sign_in(page, server, f"/#/c/{taught.name}/try")
    tiff = {"name": "a.tiff", "mimeType": "image/tiff", "buffer": saved(drawing("ring", 50), "TIFF")}
    page.get_by_label("Choose an image").set_input_files(tiff)
    expect(page.locator(".stage img")).to_have_js_property("naturalWidth", 1024)
    page.get_by_label("Show what it looked at").check()
    expect(page.get_by_role("img", name="Heat map")).to_be_visible()
    page.get_by_role("button", name="Open at full size").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("north")
    expect(page.get_by_role("dialog").locator("img")).to_have_js_property("naturalWidth", 2048)


def test_a_key_that_may_only_teach_has_a_teach_page(page, server, taught):
    key = server.call("POST", "/admin/keys", json={"scope": "teach"})["key"]
    sign_in(page, server, f"/#/c/{taught.name}", key=key)
    page.get_by_label("Find or add a label").fill("ring")
    click(page, "Add")
    page.get_by_label("Choose images").set_input_files(files(shapes(1, start=50)[:1]))
    expect(page.locator(".upload")).to_contain_text("Taught 1 image")
    assert counts(taught)["ring"] == 13


def test_it_says_what_to_add_before_it_can_sleep(page, server, shallow_dino):
    classifier = server.create(**shallow_dino)
    classifier.teach(tinted(15, labels=["ring"]) + tinted(1, labels=["box"]))
    sign_in(page, server, f"/#/c/{classifier.name}/nights")
    expect(page.get_by_role("button", name="Sleep now")).to_be_disabled()
    said = classifier.night()["reason"]
    assert "more of box" in said
    expect(page.locator("main")).to_contain_text("more of box")


def test_versions_side_by_side_a_goal_activity_and_a_crop(page, server):
    classifier = server.create(**SMALL)
    classifier.teach(tinted(12))
    classifier.teach(tinted(8, start=50), split="test")
    classifier.night(**QUICK)
    [asked] = classifier.predict(tinted(1, start=90)[:1])
    server.call("POST", f"{classifier.path}/predictions/{asked['id']}/feedback", json={"label": "ring"})
    sign_in(page, server, f"/#/c/{classifier.name}/test")
    expect(page.get_by_role("heading", name="Version 0 is")).to_be_visible()
    expect(page.get_by_text("of 24")).to_have_count(2)
    page.get_by_label("At most this per cent wrong").fill("1")
    click(page, "Find it")
    expect(page.get_by_role("status")).to_contain_text("too few")

    page.get_by_role("link", name="Activity").click()
    expect(page.get_by_role("img", name="Right answers by day")).to_be_visible()

    page.get_by_role("link", name="Settings").click()
    expect(page.locator(".crop img")).to_have_js_property("naturalWidth", 800)
    box = page.locator(".crop").bounding_box()
    for share, press in ((0.25, page.mouse.down), (0.75, page.mouse.up)):
        page.mouse.move(box["x"] + share * box["width"], box["y"] + share * box["height"])
        press()
    with page.expect_request(lambda request: request.method == "PATCH") as sent:
        click(page, "Use this box")
        answer(page, "Start the night")
    assert sent.value.post_data_json == {"crop": [0.25, 0.25, 0.75, 0.75]}
    expect(page.get_by_text("The night has started")).to_be_visible()
    server.call("DELETE", classifier.path)


def test_a_webhook_is_made_tried_and_deleted(page, server, taught):
    sign_in(page, server, "/#/webhooks")
    page.get_by_label("Address").fill(url := f"{server.http.base_url}/nowhere")
    page.get_by_label("Classifier").select_option(taught.name)
    click(page, "Create webhook")
    expect(page.locator("pre")).to_contain_text("whsec_")
    made = page.locator("section").filter(has_text=url)
    click(made, "Send a trial")
    expect(made).to_contain_text("401")
    click(made, "Delete")
    answer(page, "Delete")
    expect(made).to_have_count(0)
