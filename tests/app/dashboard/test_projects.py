import pytest
from playwright.sync_api import expect

from helpers import photos


def test_a_project_is_created_given_another_base_and_deleted(dashboard, site, project):
    name = f"{project.name}-2"
    dashboard.open("projects")
    dashboard.press("New project")
    dashboard.fill("Name", name)
    dashboard.finish("Create")
    dashboard.sees("The base knows 1,000 classes already.")

    dashboard.visit("Projects")
    dashboard.press("Replace base")
    dashboard.page.get_by_label("New base").select_option("none")
    dashboard.finish("Continue")
    expect(dashboard.dialog.get_by_text("banana", exact=True)).to_be_attached()
    assert site.api.items(f"/projects/{name}/jobs") == []
    dashboard.finish("Replace")
    assert len(site.api.items(f"/projects/{name}/jobs")) == 1

    site.api.post(f"/projects/{name}/negatives", content=photos("cat", 1)[0]).raise_for_status()
    dashboard.press(f"Delete {name}")
    expect(dashboard.dialog).to_contain_text("1 shot")
    dashboard.finish("Delete project")
    expect(dashboard.switcher).to_have_value("default")
    assert site.api.get(f"/projects/{name}").status_code == 404


def test_saving_the_settings_sends_only_what_was_changed_and_can_be_seen(dashboard, project):
    dashboard.open("projects")
    dashboard.page.get_by_label("Method").select_option("published")
    dashboard.fill("Novel prior", "0.9")
    dashboard.page.get_by_label("Method").select_option("calibrated")
    dashboard.fill("Threshold", "0.25")
    project.change(review=True, novel_prior=0.3)
    dashboard.press("Save settings")
    dashboard.sees("Saved the settings.")
    expected = {"threshold": 0.25, "review": True, "novel_prior": 0.3}
    assert project.settings().items() >= expected.items()
    expect(dashboard.page.get_by_label("Keep photos for review")).to_be_checked()


def test_a_base_file_that_is_read_late_opens_no_dialog_over_another_project(dashboard, site, tiny_base):
    dashboard.open("projects")
    dashboard.press("Replace base")
    dashboard.page.get_by_label("Base file").set_input_files(tiny_base)
    with dashboard.slow(r"/base\?") as until_sent, dashboard.page.expect_event("requestfailed"):
        dashboard.press("Continue")
        until_sent()
        dashboard.page.goto(f"{site.url}/admin/#/default/projects")
    dashboard.sees("Base of default")
    expect(dashboard.page.get_by_role("dialog")).to_have_count(0)


@pytest.mark.parametrize("has_shots", [False, True])
def test_cancel_stops_a_new_base_that_is_on_its_way(dashboard, project, has_shots):
    """Without shots there is nothing to train, and the server changes the base at once."""
    if has_shots:
        project.enrol("cat", photos("cat", 1), wait=False)
    dashboard.open("projects")
    dashboard.press("Replace base")
    dashboard.page.get_by_label("New base").select_option("imagenet")
    dashboard.finish("Continue")
    with dashboard.slow("dry_run=false") as until_sent:
        dashboard.press("Replace")
        until_sent()
        dashboard.finish("Cancel")
    dashboard.sees("Cancelled. The base stays as it was.")
    assert project.settings()["base"]["classes"] == 0
    assert [job["status"] for job in project.items("/jobs")] == ["cancelled" if has_shots else "succeeded"]
