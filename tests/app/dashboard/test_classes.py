"""The list of classes, and the page of one class."""

from playwright.sync_api import expect

from helpers import photo, photos
from stack import swatch


def test_one_bad_file_does_not_hold_back_the_photos_beside_it(dashboard, project):
    dashboard.open("classes")
    dashboard.press("Add classes")
    dashboard.choose("Choose photos", {"a.jpg": photo("cat", 1), "notes.txt": b"words", "b.jpg": photo("cat", 2)})
    dashboard.fill("Class name", "cat")
    dashboard.button("Enrol").dblclick()
    dashboard.sees("2 photos stored, and 1 not.")
    expect(dashboard.dialog.get_by_role("listitem")).to_contain_text(["notes.txt"])
    assert project.shot_counts() == {"cat": 2}


def test_cancel_takes_back_the_photos_that_were_on_their_way(enroller, project):
    enroller.open("classes")
    enroller.press("Add classes")
    enroller.choose("Choose photos", {"a.jpg": photo("cat")})
    enroller.fill("Class name", "cat")
    with enroller.slow("/shots$") as until_sent:
        enroller.press("Enrol")
        until_sent()
        enroller.finish("Cancel")
    enroller.sees("Cancelled. Those photos were not added.")
    assert project.shot_counts() == {}


def test_a_change_that_cannot_be_cancelled_stops_offering_it(dashboard, project):
    project.enrol("cat", photos("cat", 1), wait=False)
    dashboard.open("class/cat")
    dashboard.press("Rename")
    dashboard.fill("New name", "tiger")
    with dashboard.slow("/classes/cat$"):
        dashboard.press("Rename", dashboard.dialog)
        expect(dashboard.button("Cancel")).to_have_count(0)
        dashboard.finish("Close")
        dashboard.sees("it goes ahead")
    expect(dashboard.title).to_have_text("tiger")


def test_a_move_and_a_merge_are_undone_and_a_shot_is_deleted(dashboard, project):
    project.enrol("cat", photos("cat", 2), wait=False)
    project.enrol("cup", photos("coffee", 1), wait=False)
    dashboard.open("class/cat")
    dashboard.press("Move 0.jpg")
    dashboard.finish("None of these")
    assert project.shot_counts() == {"cat": 1, "cup": 1}
    dashboard.undo()
    assert project.shot_counts() == {"cat": 2, "cup": 1}

    dashboard.press("Merge")
    dashboard.fill("Into class", "cup")
    dashboard.finish("Merge")
    expect(dashboard.title).to_have_text("cup")
    assert project.shot_counts() == {"cup": 3}
    dashboard.undo()
    expect(dashboard.page.locator(".tile")).to_have_count(1)

    dashboard.press("Delete 0.jpg")
    dashboard.finish("Delete shot")
    dashboard.sees("No photos yet")
    assert project.shot_counts() == {"cat": 2, "cup": 0}


def test_deleting_a_class_that_has_grown_asks_again_with_the_new_count(dashboard, project):
    project.enrol("cat", photos("cat", 1), wait=False)
    dashboard.open("class/cat")
    project.enrol("cat", [photo("cat", 1)], wait=False)
    dashboard.press("Delete")
    expect(dashboard.dialog).to_contain_text("Its 2 shots")
    project.enrol("cat", [photo("cat", 2)], wait=False)
    dashboard.press("Delete class")
    expect(dashboard.dialog).to_contain_text("Its 3 shots")
    assert project.shot_counts() == {"cat": 3}
    dashboard.finish("Delete class")
    dashboard.sees("No classes of your own yet")
    dashboard.open("class/cat")
    dashboard.sees("It may have been renamed, merged or deleted.")


def test_editing_metadata_keeps_types_and_what_others_have_changed(dashboard, project):
    project.enrol("milk", photos("coffee", 1), wait=False)
    stored = {"price": 1.5, "code": "007", "serial": 2**63 + 1, "old": "x"}
    project.patch("/classes/milk", json={"metadata": stored}).raise_for_status()
    dashboard.open("class/milk")
    expect(dashboard.page.get_by_role("definition")).to_have_text(["1.5", "007", str(2**63 + 1), "x"])
    dashboard.press("Edit metadata")
    dashboard.page.get_by_label("Value").first.fill("1.75")
    dashboard.press("Remove old")
    dashboard.press("Add a field")
    dashboard.fill("Field", "shelf")
    dashboard.fill("Value", "04")
    project.patch("/classes/milk", json={"metadata": stored | {"code": "008"}}).raise_for_status()
    dashboard.finish("Save")
    expected = {"price": 1.75, "code": "008", "serial": 2**63 + 1, "shelf": "04"}
    assert project.get("/classes/milk").json()["metadata"] == expected


def test_awkward_names_stay_text_and_search_ignores_accents(dashboard, project):
    project.enrol("first", photos("coins", 1), wait=False)
    dashboard.open("class/first")
    for name in ("AC/DC", "50% off", "C#", "null", "%2F", "👩‍🔬", "what?", "<b>crème</b>"):
        dashboard.press("Rename")
        dashboard.fill("New name", name)
        dashboard.page.keyboard.press("Enter")
        expect(dashboard.title).to_have_text(name)
        assert project.shot_counts() == {name: 1}
    dashboard.visit("Classes")
    dashboard.fill("Search classes", "cream")
    dashboard.sees("No match")
    dashboard.fill("Search classes", "CREME")
    expect(dashboard.page.locator(".tile .name")).to_have_text(["<b>crème</b>"])


def test_the_gallery_draws_one_page_of_a_thousand_classes_and_searches_them_all(dashboard, site):
    dashboard.project = "default"
    names = [item["name"] for item in site.api.items("/classes", kind="base", limit=1000)]
    shown = dashboard.page.locator(".tile .name")
    dashboard.open("classes")
    dashboard.page.get_by_label("Base", exact=True).check()
    expect(shown).to_have_text(names[:60])
    dashboard.press("Next")
    expect(shown).to_have_text(names[60:120])
    dashboard.fill("Search classes", "toilet tissue")
    expect(shown).to_have_text(["toilet tissue"])


def test_a_damaged_shot_is_named_by_its_job_and_marked_in_its_class(dashboard, server, project):
    with server.paused_worker():
        posted = project.enrol("red", [swatch("red", seed) for seed in range(10)], wait=False)
        # The last one, which was not needed for the class's first answers and so has not been read yet.
        (server.data_dir / "files" / "shots" / posted["shots"][-1]["id"]).write_bytes(b"lost")
    project.finished(posted["job"])
    dashboard.open("training")
    expect(dashboard.page.get_by_role("region", name="Latest job")).to_contain_text("9.jpg")
    dashboard.visit("Classes")
    dashboard.sees("1 shot damaged: 9.jpg (red).")
    dashboard.page.get_by_role("link", name="See them").click()
    expect(dashboard.page.locator(".tile")).to_contain_text(["Damaged"])
    dashboard.press("Delete 9.jpg")
    dashboard.finish("Delete shot")
    dashboard.sees("No damage is known")
