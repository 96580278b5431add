"""The console with slow and failing requests, double clicks, and a colleague who changes things meanwhile."""

import re

from playwright.sync_api import expect

from tests.browsers import answer, click, counts, failing, files, give, held, sign_in, until
from tests.checks import QUICK, label_path, summary, wait_until_training
from tests.pictures import shapes, tinted

NEW = shapes(7, start=50, labels=["triangle"])


def label_of(classifier, sample):
    [stored] = classifier.server.call("POST", f"{classifier.path}/samples", content=sample.image)["samples"]
    return stored["label"]


def test_a_correction_goes_to_the_photo_on_screen(page, server, taught):
    sign_in(page, server, f"/#/c/{taught.name}/try")
    give(page, "drop", NEW[0])
    with held(page, "POST", "/samples"):
        click(page, "Teach as box")
        with held(page, "POST", "/predict"):
            give(page, "drop", NEW[1])
            expect(page.get_by_role("button", name="Teach as box")).to_have_count(0)
        expect(page.get_by_role("button", name="Teach as cross")).to_be_visible()
    expect(page.get_by_text("Taught as “box”.")).to_be_visible()
    click(page, "Teach as cross")
    expect(page.get_by_text("Taught as “cross”.")).to_be_visible()
    assert [label_of(taught, sample) for sample in NEW[:2]] == ["box", "cross"]
    page.get_by_role("button", name="Undo").last.click()
    until(page, lambda: counts(taught) == {"box": 13, "cross": 12, "ring": 12})


def test_a_label_that_is_renamed_during_its_upload_stays_one(page, server, taught):
    sign_in(page, server, f"/#/c/{taught.name}/teach/new")
    with held(page, "POST", "/samples") as waiting:
        page.get_by_label("Choose images").set_input_files(files(NEW[:4]))
        until(page, lambda: waiting)
        click(page, "Rename or merge")
        answer(page, "Rename", "mine")
    expect(page.get_by_role("heading", name="mine 4 samples")).to_be_visible()
    with held(page, "POST", "/samples") as waiting:
        page.get_by_label("Choose images").set_input_files(files(NEW[4:]))
        until(page, lambda: waiting)
        server.call("PATCH", label_path(taught, "mine"), json={"name": "theirs"})
    expect(page.get_by_role("heading", name="theirs 7 samples")).to_be_visible()
    assert counts(taught).keys() == {"box", "cross", "ring", "theirs"}


def test_stale_tiles_and_counts_delete_nothing_that_was_not_shown(page, server, taught):
    sign_in(page, server, f"/#/c/{taught.name}/teach/box")
    expect(page.locator(".tile")).to_have_count(12)
    with held(page, "GET", "/v1/"):
        moved = next(sample for sample in server.items(f"{taught.path}/samples") if sample["label"] == "box")
        assert server.call("PATCH", f"{taught.path}/samples/{moved['id']}", json={"label": "ring"}) != moved
        click(page, "Select all shown")
        click(page, "Delete")
        answer(page, "Delete")
        expect(page.get_by_role("alert")).to_contain_text("concerns 11, not 12")
        click(page, "Delete label")
        answer(page, "Delete")
        expect(page.get_by_role("alert")).to_have_count(2)

        taught.teach([NEW[0]._replace(label="theirs")])
        click(page, "Rename or merge")
        answer(page, "Rename", "theirs")
        expect(page.get_by_role("dialog", name="Merge the labels?")).to_be_visible()
        answer(page, "Cancel")
    expect(page.locator(".tile")).to_have_count(11)
    assert counts(taught) == {"box": 11, "cross": 12, "ring": 13, "theirs": 1}


def test_an_emptied_label_stays_on_screen_and_back_closes_a_question(page, server, taught):
    sign_in(page, server, f"/#/c/{taught.name}/try")
    page.get_by_role("link", name="Teach", exact=True).click()
    page.get_by_role("button", name="ring 12").click()
    click(page, "Select all shown")
    click(page, "Move")
    answer(page, "Move", "box")
    expect(page.get_by_role("heading", name="ring 0 samples")).to_be_visible()
    page.get_by_role("link", name="Settings").click()
    click(page, "Delete classifier")
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert summary(taught)["sample_count"] == 36


def test_quick_keys_label_one_image_each_and_spare_a_colleagues_work(page, server, taught):
    taught.predict(shapes(2, start=50), capture=True)
    ids = [item["sample_id"] for item in server.call("GET", f"{taught.path}/review")["items"]]
    sign_in(page, server, f"/#/c/{taught.name}/review")
    queue = page.get_by_role("listbox", name="Queue").get_by_role("option")
    expect(page.get_by_text("6 waiting")).to_be_visible()
    with held(page, "POST", "/review"):
        page.keyboard.type("12")
        queue.first.locator(".choice").first.dblclick()
        expect(page.get_by_text("3 waiting")).to_be_visible()
    until(page, lambda: sum(counts(taught).values()) == 39)

    left = [id for id in ids if server.call("GET", f"{taught.path}/samples/{id}")["label"] is None]
    server.call("PATCH", f"{taught.path}/samples/{left[0]}", json={"label": "theirs"})
    server.call("DELETE", f"{taught.path}/samples/{left[1]}")
    page.get_by_role("button", name="Select all shown").first.click()
    page.keyboard.press("Tab")
    click(page, "Label as")
    answer(page, "Label", "mine")
    expect(page.get_by_role("alert")).to_contain_text("Passed over 2 samples")
    assert (counts(taught)["theirs"], counts(taught)["mine"]) == (1, 1)


def test_a_double_click_makes_one_key_and_saving_sends_only_what_was_touched(page, server, taught):
    sign_in(page, server, "/#/keys")
    page.get_by_label("Name").fill(taught.name[::-1])
    page.get_by_role("button", name="Create key").dblclick(delay=150)
    expect(page.get_by_role("row").filter(has_text=taught.name[::-1])).to_have_count(1)
    assert [key["name"] for key in server.items("/admin/keys")].count(taught.name[::-1]) == 1

    page.goto(f"/#/c/{taught.name}/settings")
    page.get_by_label("Strictness").fill("0.7")
    server.call("PATCH", taught.path, json={"promote": "manual"})
    click(page, "Save")
    expect(page.get_by_text("The settings are saved.")).to_be_visible()
    assert (summary(taught)["strictness"], summary(taught)["promote"]) == (0.7, "manual")


def test_a_stopped_upload_goes_on_and_never_brings_back_a_deleted_classifier(page, server, taught):
    sign_in(page, server, f"/#/c/{taught.name}/teach/ring")
    with failing(page, "/samples.*create"):
        page.get_by_label("Choose images").set_input_files(files(NEW[:5]))
        expect(page.locator(".upload")).to_contain_text("Left out: 5 images of ring")
    click(page, "Go on")
    expect(page.get_by_role("heading", name="ring 17 samples")).to_be_visible()
    page.goto(f"/#/c/{taught.name}/teach/draft")
    with held(page, "POST", "/samples") as waiting:
        page.get_by_label("Choose images").set_input_files(files(NEW[5:]))
        until(page, lambda: waiting)
        server.call("DELETE", taught.path)
    expect(page.locator(".upload").last).to_contain_text("There is no classifier")
    expect(page.locator("body")).not_to_contain_text("POST")
    assert server.http.get(f"/v1{taught.path}").status_code == 404


def test_progress_outlasts_a_failure_and_a_rollback_asks_about_a_night_that_it_did_not_see(page, server, taught):
    taught.night(**QUICK)
    sign_in(page, server, f"/#/c/{taught.name}/nights")
    expect(page.get_by_role("heading", name="It made a new version")).to_be_visible()
    with failing(page, "/nights"):
        night_id = taught.start_night(gate=False, options={"steps": 100_000})
        wait_until_training(taught, night_id)
        expect(page.get_by_role("button", name="Try again").first).to_be_visible()
        page.get_by_role("button", name="Roll back to version 0").first.click()
        answer(page, "Go on")
        expect(page.get_by_role("dialog")).to_contain_text("The running night will be cancelled.")
        answer(page, "Cancel")
    expect(page.get_by_role("status")).to_contain_text(re.compile(r"Sleeping: \d+%"))
    click(page, "Stop the night")
    answer(page, "Stop it")
    expect(page.get_by_role("heading", name="The night was cancelled")).to_be_visible()


def test_reports_follow_what_became_of_their_versions(page, server):
    classifier = server.create(promote="manual")
    classifier.teach(tinted(12))
    for _ in range(2):
        classifier.night(from_scratch=True, options=QUICK["options"])
    sign_in(page, server)
    tile = page.get_by_role("link", name=classifier.name)
    expect(tile).to_contain_text("A version awaits approval")
    page.goto(f"/#/c/{classifier.name}/nights")
    report = page.get_by_role("region", name="Report")
    page.get_by_role("button", name="Out of date").click()
    expect(report).to_contain_text("This version is out of date")
    expect(report).to_be_focused()
    click(report, "Decline")
    answer(page, "Decline")
    expect(report).to_contain_text("Deleted")
    classifier.activate(2)
    classifier.activate(0)
    page.goto("/#/")
    expect(tile).to_contain_text("It has slept, and the first version is in use")
