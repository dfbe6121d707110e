from playwright.sync_api import expect

from helpers import photo, photos


def figure(dashboard, name):
    return dashboard.page.locator(".figure").filter(has=dashboard.page.get_by_text(name, exact=True))


def test_test_photos_give_figures_a_confusion_is_fixed_and_a_cap_is_set(dashboard, project, tmp_path):
    project.enrol("cat", photos("cat", 2), wait=False)
    project.enrol("cup", photos("coffee", 2), wait=False)
    dashboard.open("quality")
    dashboard.sees("No test photos yet, so accuracy is unknown")
    expect(dashboard.page.locator(".figure")).to_have_count(0)

    # Other bytes than the shots', and one of the cups is filed as a cat.
    for path, subject, number in (("cat/a.jpg", "cat", 0), ("cat/b.jpg", "coffee", 0), ("cup/c.jpg", "coffee", 1)):
        file = tmp_path / "tests" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(photo(subject, number) + b"test")
    dashboard.drop(tmp_path / "tests")
    dashboard.finish("Import")
    expect(figure(dashboard, "Right")).to_contain_text("2 of 3 test photos")
    expect(figure(dashboard, "Error rate")).to_contain_text("33.3%")
    dashboard.sees("“cat” taken for “cup”")

    dashboard.press("View this test photo")
    dashboard.fill("Label", "cup")
    dashboard.finish("Save")
    dashboard.sees("Every test photo gets the right answer.")

    dashboard.fill("Highest error rate, in %", "5")
    dashboard.press("Set the cap")
    dashboard.sees("too few test photos")
    assert project.settings()["max_error"] == 0.05
    assert project.shot_counts() == {"cat": 2, "cup": 2}


def test_a_version_that_waits_for_approval_says_why_and_is_activated_from_its_report(dashboard, server, project):
    project.change(publish="manual")
    project.enrol("cat", photos("cat", 2))
    dashboard.open("quality")
    dashboard.sees("2 shots held.")
    dashboard.press("Add the first test photos")
    dashboard.choose("Choose photos", {"a.jpg": photo("cat") + b"test"})
    dashboard.fill("Label", "cat")
    dashboard.finish("Add")
    dashboard.sees("Version 1 was not activated.")
    dashboard.page.get_by_role("link", name="v1").click()
    dashboard.sees("This is the report of version 1, which is not serving.")
    dashboard.press("Activate version 1")
    dashboard.finish("Activate")
    expect(dashboard.page.get_by_text("2 shots held.")).to_have_count(0)
    assert project.labels([photo("cat")]) == ["cat"]
