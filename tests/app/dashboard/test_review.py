import pytest
from playwright.sync_api import expect

from helpers import eventually, photo, photos


@pytest.fixture
def queue(project):
    """Two cats and two rockets wait, in a project that knows cats. Gives the names of their files."""
    project.enrol("cat", photos("cat", 3), wait=False)
    project.change(review=True, review_all=True)
    waiting = {"cat1": photo("cat", 0) + b"1", "rocket1": photo("rocket", 1)}
    waiting |= {"cat2": photo("cat", 1) + b"2", "rocket2": photo("rocket", 2)}
    project.post("/predict", files=[("files", pair) for pair in waiting.items()]).raise_for_status()
    eventually(lambda: len(project.items("/review")) == len(waiting))
    return lambda: sorted(item["filename"] for item in project.items("/review"))


def tile(dashboard, filename):
    return dashboard.page.get_by_role("article").filter(has=dashboard.page.get_by_label(f"Select {filename}"))


def test_review_is_turned_on_and_shows_a_photo_as_it_arrives(dashboard, project):
    dashboard.open("review")
    dashboard.press("Turn review on")
    dashboard.sees("Nothing to review")
    project.predict([photo("rocket")])
    dashboard.press("None of these")
    dashboard.sees("Nothing to review")
    assert len(project.items("/negatives")) == 1


def test_a_double_click_or_a_held_enter_key_labels_one_photo(dashboard, project, queue):
    page = dashboard.page
    dashboard.open("review")
    box = dashboard.place_of(dashboard.button("cat").first)
    page.mouse.dblclick(box["x"] + 5, box["y"] + 5)
    expect(page.locator(".done")).to_have_count(1)
    page.mouse.click(box["x"] + 5, box["y"] + 5)  # The second half of a very slow double click.

    dashboard.button("cat").first.focus()
    for _ in range(3):
        page.keyboard.down("Enter")
        expect(page.locator(".done")).to_have_count(2)
    page.keyboard.up("Enter")
    dashboard.visit("Classes")
    assert len(queue()) == 2
    assert project.shot_counts() == {"cat": 5}


def test_other_photos_are_offered_a_new_class_and_undo_brings_the_photo_back(enroller, project, queue):
    enroller.open("review")
    enroller.press("Another class…", tile(enroller, "rocket1"))
    enroller.fill("Class name", "rocket")
    enroller.finish("Use this class")
    expect(enroller.button("rocket", tile(enroller, "rocket2"))).to_be_visible()
    enroller.undo()
    expect(tile(enroller, "rocket1")).to_be_visible()
    expect(enroller.button("rocket")).to_have_count(0)
    assert project.shot_counts() == {"cat": 3}
    assert queue() == ["cat1", "cat2", "rocket1", "rocket2"]


def test_all_of_one_name_are_accepted_and_alike_photos_become_test_photos_by_keyboard(dashboard, project, queue):
    page = dashboard.page
    dashboard.open("review")
    names = [image.get_attribute("alt")[:-1] for image in page.get_by_role("article").locator("img").all()]
    assert names in (["cat", "cat", "rocket", "rocket"], ["rocket", "rocket", "cat", "cat"])
    page.get_by_label("Show").select_option(label="cat (2)")
    dashboard.press("Accept 2 as “cat”")
    dashboard.press("Show 2 more photos")
    assert project.shot_counts() == {"cat": 5}

    page.get_by_label("Test photos").check()
    page.get_by_role("checkbox").first.focus()
    page.keyboard.press("Shift+ArrowRight")
    dashboard.sees("2 selected")
    page.keyboard.press("n")
    dashboard.sees("Added 2 test photos")
    assert [item["label"] for item in project.items("/tests")] == [None, None]
    assert queue() == []


def test_a_photo_that_another_tab_has_labelled_is_not_labelled_again(dashboard, project, queue):
    other = dashboard.second_tab()
    other.open("review")
    dashboard.open("review")
    with dashboard.slow("/review$") as until_sent:
        dashboard.press("None of these", tile(dashboard, "cat1"))
        until_sent()
        other.press("cat", tile(other, "cat1"))
        other.sees("Added 1 shot")
    dashboard.sees("Someone else has just dealt with it")
    assert project.shot_counts() == {"cat": 4}
    assert project.items("/negatives") == []


def test_a_discarded_photo_does_not_come_back_when_it_is_sent_again(dashboard, project, queue):
    dashboard.open("review")
    dashboard.press("Discard rocket1")
    dashboard.finish("Discard")
    for name, data in (("rocket1", photo("rocket", 1)), ("later", photo("coins"))):
        project.post("/predict", files=[("files", (name, data))]).raise_for_status()
    eventually(lambda: "later" in queue())
    assert queue() == ["cat1", "cat2", "later", "rocket2"]
