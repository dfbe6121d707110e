import onnx
from playwright.sync_api import expect

from helpers import photo, photos


def latest_job(dashboard):
    return dashboard.page.get_by_role("region", name="Latest job")


def test_a_rollback_holds_later_shots_which_are_released_or_dropped(dashboard, server, project):
    dashboard.open("training")
    project.enrol("cup", photos("coffee", 3))
    expect(latest_job(dashboard)).to_contain_text("succeeded")
    expect(latest_job(dashboard).get_by_role("img", name="Cross-entropy loss")).to_be_visible()
    expect(dashboard.page.get_by_role("row").filter(has_text="serving")).to_contain_text("+1 class, +3 shots")
    project.enrol("cat", photos("cat", 1))

    dashboard.press("Roll back to version 1")
    dashboard.finish("Roll back")
    dashboard.sees("1 shot held.")
    assert project.labels([photo("cat")]) == [None]
    dashboard.press("Train now")
    expect(dashboard.dialog).to_contain_text("releases 1 held shot")
    dashboard.finish("Cancel")
    dashboard.press("Release the held shots")
    expect(dashboard.page.get_by_role("row").filter(has_text="serving")).to_contain_text("v3")
    assert project.labels([photo("cat")]) == ["cat"]

    project.post("/versions/1/activate").raise_for_status()
    dashboard.open("held")
    expect(dashboard.page.locator(".tile .name")).to_have_text(["cat · 0.jpg"])
    dashboard.press("Drop the held shots")
    dashboard.finish("Drop")
    dashboard.sees("No shot is held")
    assert project.shot_counts() == {"cup": 3}


def test_stopping_training_also_cancels_the_job_that_is_queued_behind(dashboard, server, project):
    dashboard.open("training")
    project.running(project.enrol("cat", photos("cat", 5), wait=False)["job"])
    with server.paused_worker():
        project.enrol("cup", photos("coffee", 1), wait=False)
        assert [job["status"] for job in project.items("/jobs")] == ["queued", "running"]
        expect(latest_job(dashboard).get_by_role("progressbar")).to_be_visible()
        dashboard.press("Cancel job")
        dashboard.finish("Stop training")
    expect(latest_job(dashboard)).to_contain_text("cancelled")
    assert [job["status"] for job in project.items("/jobs")] == ["cancelled", "cancelled"]
    assert project.settings()["version"] == 0


def test_a_version_is_downloaded_as_onnx(dashboard):
    dashboard.project = "default"
    dashboard.open("training")
    with dashboard.page.expect_download(timeout=600_000) as download:
        dashboard.press("Download version 0 as ONNX")
    assert download.value.suggested_filename == "default-0.onnx"
    onnx.checker.check_model(download.value.path().read_bytes())
