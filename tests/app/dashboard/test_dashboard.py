"""The dashboard in a real Chromium, against a real server."""

import base64
import re
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from helpers import as_files, encode, photo, photos, picture, program, write_classes

PATIENCE = 120_000
FLAGS = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--disable-background-networking"]
REFUSED = re.compile(r"Failed to load resource: the server responded with a status of 4")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)


@pytest.fixture
def page(browser, server, project):
    """Fails its test on a console error or a request to another host. It closes before the project is deleted."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE)
        page, urls = context.new_page(), []
        page.errors, page.expects_refusals = [], False
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert [error for error in page.errors if not (page.expects_refusals and REFUSED.match(error))] == []
    assert [url for url in urls if not url.startswith((f"{server.url}/", "blob:", "data:"))] == []


@pytest.fixture
def dashboard(page, server, project):
    """Logged in, on the first page of the test's project."""
    page.goto(f"{server.url}/admin/#key={server.key}")
    page.get_by_label("Project", exact=True).select_option(project.name)
    expect(page.get_by_text("This project starts with none.")).to_be_visible()
    return page


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def title(page):
    return page.get_by_role("heading", level=1)


def visit(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(title(page)).to_have_text(name)


def open_class(page, name):
    visit(page, "Classes")
    page.get_by_title(name, exact=True).click()
    expect(title(page)).to_have_text(name)


def finish(page, action):
    """Press the open dialog's main button, and see that dialog close."""
    dialog = page.get_by_role("dialog", name=page.get_by_role("dialog").last.get_attribute("aria-label"), exact=True)
    button(dialog, action).click()
    expect(dialog).to_have_count(0)


def choose(page, name, files):
    with page.expect_file_chooser() as chooser:
        button(page, name).click()
    chooser.value.set_files(files)


def payloads(images):
    return [{"name": f"{at}.jpg", "mimeType": "image/jpeg", "buffer": data} for at, data in enumerate(images)]


def transfer(page, kind, data, name="photo.jpg"):
    script = """([kind, data, name]) => {
        const files = new DataTransfer();
        files.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
        dispatchEvent(kind === "drop"
            ? new DragEvent(kind, {dataTransfer: files}) : new ClipboardEvent(kind, {clipboardData: files}));
    }"""
    page.evaluate(script, [kind, base64.b64encode(data).decode(), name])


def shot_counts(project):
    return {item["name"]: item["shots"] for item in project.items("/classes", kind="novel")}


def trained(project):
    return project.finished(project.items("/jobs")[0])


def test_a_user_enrols_watches_predicts_corrects_renames_rolls_back_and_deletes(dashboard, project):
    page = dashboard
    button(page, "Add classes").click()
    choose(page, "Choose photos", payloads(photos("coffee", 3)))
    page.get_by_label("Class name").fill("cup")
    finish(page, "Enrol")

    visit(page, "Training")
    job = page.get_by_role("region", name="Latest job")
    expect(job).to_contain_text("succeeded")
    expect(job.get_by_role("img", name="Cross-entropy loss")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="serving")).to_contain_text("+1 class, +3 shots")

    visit(page, "Try it")
    choose(page, "Choose a photo", payloads([photo("coffee", 9)]))
    expect(page.locator(".verdict h2")).to_have_text("cup")
    expect(page.locator(".nearest a")).to_have_count(3)
    expect(page.get_by_role("img", name="Heat map")).to_be_visible()
    page.get_by_label("Show heat map").uncheck()
    expect(page.get_by_role("img", name="Heat map")).to_be_hidden()

    transfer(page, "paste", photo("cat"))
    expect(page.locator(".verdict h2")).to_have_text("Unknown")
    button(page, "Another class…").click()
    page.get_by_label("Class name").fill("cat")
    finish(page, "Add photo")
    expect(page.locator(".verdict h2")).to_have_text("cat")
    assert trained(project)["version"] == 2

    open_class(page, "cup")
    button(page, "Rename").click()
    page.get_by_label("New name").fill("mug")
    finish(page, "Rename")
    expect(title(page)).to_have_text("mug")
    assert project.labels([photo("coffee", 9)]) == ["mug"]

    visit(page, "Map")
    expect(page.locator(".dot.shot")).to_have_count(4)
    page.get_by_label("Before fine-tuning").check()

    visit(page, "Training")
    button(page, "Roll back to version 1").click()
    finish(page, "Roll back")
    expect(page.get_by_role("row").filter(has_text="serving")).to_contain_text("v1")
    page.route("**/versions/1/model.onnx", lambda route: route.fulfill(body="model"))  # A real export is slow.
    with page.expect_download() as download:
        button(page, "Download version 1 as ONNX").click()
    assert download.value.path().read_text() == "model"

    open_class(page, "mug")
    button(page, "Delete").click()
    finish(page, "Cancel")
    assert shot_counts(project) == {"cat": 1, "mug": 3}
    button(page, "Delete").click()
    finish(page, "Delete class")
    expect(page.locator(".tile .name")).to_have_text(["cat"])
    assert shot_counts(project) == {"cat": 1}


def test_a_wrong_key_is_refused_in_words_and_the_right_one_logs_in_and_out(page, server):
    page.expects_refusals = True
    page.goto(server.url)
    for key in ("wrong", server.key):
        page.get_by_label("Key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_text("The key is wrong" if key == "wrong" else "Drop or paste a photo")).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    button(page, "Log out").click()
    expect(title(page)).to_have_text("Log in to geoshot")
    assert page.context.cookies() == []


def test_the_login_link_leaves_the_key_in_neither_the_address_nor_the_history(page, server):
    page.goto(f"{server.url}/admin/")
    expect(title(page)).to_have_text("Log in to geoshot")
    page.goto(f"{server.url}/admin/#key={server.key}")
    expect(title(page)).to_have_text("Try it")
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    assert [entry["url"] for entry in history if server.key in entry["url"]] == []


def test_a_folder_of_folders_enrols_classes_whose_shots_can_be_moved_deleted_and_merged(dashboard, project, tmp_path):
    page, root = dashboard, write_classes(tmp_path / "shop", ["brick", "grass"], 2)
    for clutter in (".DS_Store", "brick/._0.jpg", "grass/Thumbs.db"):
        (root / clutter).write_text("not a photo")
    button(page, "Add classes").click()
    choose(page, "Choose a folder", root)
    expect(page.get_by_label("Class name")).to_have_count(2)
    finish(page, "Enrol")
    assert shot_counts(project) == {"brick": 2, "grass": 2}

    open_class(page, "brick")
    button(page, "Move 0.jpg").click()
    finish(page, "None of these")
    button(page, "Delete 1.jpg").click()
    finish(page, "Delete shot")
    expect(page.get_by_text("No photos yet")).to_be_visible()
    button(page, "Merge").click()
    page.get_by_label("Into class").fill("grass")
    finish(page, "Merge")
    expect(title(page)).to_have_text("grass")
    visit(page, "Classes")
    page.get_by_role("link", name="Negatives").click()
    expect(button(page, "View 0.jpg")).to_be_visible()
    assert shot_counts(project) == {"grass": 2}


def test_a_dropped_folder_is_offered_as_classes(dashboard, tmp_path):
    visit(dashboard, "Classes")
    data = {"items": [], "files": [str(write_classes(tmp_path / "shop", ["brick"], 2))], "dragOperationsMask": 1}
    devtools = dashboard.context.new_cdp_session(dashboard)
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 400, "data": data})
    expect(dashboard.get_by_label("Class name")).to_have_value("brick")
    expect(dashboard.get_by_text("2 photos")).to_be_visible()


def test_a_dropped_zip_is_imported_and_export_gives_its_photos_back(dashboard, tmp_path):
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("rocket/a.jpg", photo("rocket"))
    visit(dashboard, "Classes")
    transfer(dashboard, "drop", (tmp_path / "in.zip").read_bytes(), "in.zip")
    finish(dashboard, "Import")
    expect(dashboard.get_by_text("Imported 1 shot in 1 class.")).to_be_visible()
    with dashboard.expect_download() as download:
        dashboard.get_by_role("link", name="Export").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.read("rocket/a.jpg") == photo("rocket")


def test_a_file_that_is_no_photo_is_named_in_the_error(dashboard, project):
    dashboard.expects_refusals = True
    transfer(dashboard, "drop", b"words", "notes.txt")
    expect(dashboard.locator(".problem")).to_contain_text("notes.txt")
    visit(dashboard, "Classes")
    transfer(dashboard, "drop", b"words", "notes.txt")
    dashboard.get_by_label("Class name").fill("notes")
    button(dashboard, "Enrol").click()
    expect(dashboard.locator(".group .problem")).to_contain_text("notes.txt")
    assert shot_counts(project) == {}


def test_a_format_that_the_browser_cannot_show_gets_the_servers_picture(dashboard, project):
    transfer(dashboard, "drop", encode(picture("cat"), "TIFF"), "cat.tiff")
    expect(dashboard.locator(".photo img")).to_have_attribute("src", re.compile("^data:image/jpeg"))
    button(dashboard, "None of these").click()
    expect(dashboard.get_by_text("Added 1 shot to the negatives.")).to_be_visible()
    assert len(project.items("/negatives")) == 1


def test_awkward_names_stay_text(dashboard, project):
    project.enrol("first", photos("coins", 1))
    dashboard.expects_refusals = True  # The redraw that follows one rename can cross the next.
    open_class(dashboard, "first")
    for name in ("AC/DC", "50% off", "C#", "null", "%2F", "👩‍🔬", "what?", "<b>x</b>"):
        button(dashboard, "Rename").click()
        dashboard.get_by_label("New name").fill(name)
        dashboard.keyboard.press("Enter")
        expect(title(dashboard)).to_have_text(name)
        expect(button(dashboard, "View 0.jpg")).to_be_visible()
        assert shot_counts(project) == {name: 1}
    for place in ("Classes", "Map", "Training"):
        visit(dashboard, place)
        expect(dashboard.get_by_role("link", name=name)).to_be_visible()
        expect(dashboard.locator("b")).to_have_count(0)


def test_the_camera_enrols_and_predicts_and_is_then_turned_off(dashboard, project):
    button(dashboard, "Add classes").click()
    button(dashboard.get_by_role("dialog"), "Use the camera").click()
    track = dashboard.locator("video").evaluate_handle("(video) => video.srcObject.getTracks()[0]")
    button(dashboard, "Take photo").click()
    expect(dashboard.get_by_text("1 photo taken")).to_be_visible()
    finish(dashboard, "Close")
    dashboard.get_by_label("Class name").fill("test card")
    finish(dashboard, "Enrol")
    assert track.evaluate("(track) => track.readyState") == "ended"
    button(dashboard, "Use the camera").click()
    button(dashboard, "Take photo").click()
    expect(dashboard.get_by_role("list", name="Top scores")).to_contain_text("test card")


def test_a_key_can_be_made_and_revoked_by_keyboard_alone(dashboard, server, project):
    def press(target):
        target.wait_for()
        for _ in range(60):
            if target.evaluate("(element) => element === document.activeElement"):
                return dashboard.keyboard.press("Enter")
            dashboard.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {target}")

    press(dashboard.get_by_role("link", name="Keys"))
    press(button(dashboard, "New key"))
    dashboard.keyboard.type(f"{project.name}\n")
    key = dashboard.get_by_role("textbox", name="Key").input_value()
    as_key = {"Authorization": f"Bearer {key}"}
    assert server.api.get("/me", headers=as_key).json() == {"scope": "predict", "project": project.name}
    dashboard.keyboard.press("Escape")
    press(button(dashboard, f"Revoke {project.name}"))
    press(button(dashboard, "Revoke key"))
    expect(button(dashboard, f"Revoke {project.name}")).to_have_count(0)
    assert server.api.get("/me", headers=as_key).status_code == 401


@pytest.mark.parametrize("scope", ["enrol", "admin"])
def test_a_projects_key_is_offered_only_what_it_may_do(page, server, project, scope):
    project.enrol("cat", photos("cat", 1), wait=False)
    key = server.api.post("/keys", json={"scope": scope, "project": project.name}).json()["key"]
    page.goto(f"{server.url}/admin/#key={key}")
    expect(page.get_by_role("option")).to_have_text([project.name])
    open_class(page, "cat")
    expect(button(page, "Delete")).to_have_count(int(scope == "admin"))
    places = page.get_by_role("navigation").get_by_role("link").all_inner_texts()
    assert ("Keys" in places) == (scope == "admin")
    page.set_viewport_size({"width": 360, "height": 720})
    for place in places:
        visit(page, place)
        expect(button(page, "New project")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, f"{place} is too wide for a phone"


def test_review_is_turned_on_and_one_click_makes_an_uncertain_photo_a_shot(dashboard, project):
    project.enrol("cat", photos("cat", 2))
    visit(dashboard, "Review")
    button(dashboard, "Turn review on").click()
    expect(dashboard.get_by_text("Nothing to review")).to_be_visible()
    project.post("/predict", files=as_files([encode(Image.new("RGB", (64, 64), "blue"))])).raise_for_status()
    button(dashboard, "cat").click()
    expect(dashboard.get_by_text("Nothing to review")).to_be_visible()
    assert shot_counts(project) == {"cat": 3}


def test_a_project_is_created_changed_given_another_base_and_deleted(dashboard, server, project):
    page, name = dashboard, f"{project.name}-2"
    visit(page, "Projects")
    button(page, "New project").click()
    page.get_by_label("Name", exact=True).fill(name)
    finish(page, "Create")
    expect(page.get_by_text("The base knows 1,000 classes already.")).to_be_visible()
    visit(page, "Projects")
    page.get_by_label("Threshold").fill("0.25")
    button(page, "Save settings").click()
    expect(page.get_by_text("Saved the settings.")).to_be_visible()
    assert server.api.get(f"/projects/{name}").json()["threshold"] == 0.25
    button(page, "Replace base").click()
    page.get_by_label("New base").select_option("none")
    finish(page, "Continue")
    expect(page.get_by_role("dialog").get_by_text("banana", exact=True)).to_be_attached()
    assert server.api.items(f"/projects/{name}/jobs") == []
    finish(page, "Replace")
    assert len(server.api.items(f"/projects/{name}/jobs")) == 1
    button(page, f"Delete {name}").click()
    finish(page, "Delete project")
    expect(page.get_by_label("Project", exact=True)).to_have_value("default")
    assert server.api.get(f"/projects/{name}").status_code == 404


def test_a_running_job_shows_its_progress_and_can_be_cancelled(dashboard, project):
    """The job's answers are staged, as a real one would not hold still."""
    job = project.post("/jobs").json() | {"status": "running", "phase": "Training", "progress": 0.5}

    def cancel(route):
        job.update(status="cancelled")
        route.fulfill(json=job)

    dashboard.route(re.compile(r"/jobs\?"), lambda route: route.fulfill(json={"items": [job], "total": 1}))
    dashboard.route(f"**/jobs/{job['id']}/cancel", cancel)
    visit(dashboard, "Training")
    shown = dashboard.get_by_role("region", name="Latest job")
    expect(shown).to_contain_text("Training · 50%")
    job["progress"] = 0.75
    expect(shown).to_contain_text("Training · 75%")
    button(dashboard, "Cancel job").click()
    finish(dashboard, "Stop training")
    expect(shown).to_contain_text("cancelled")


def test_the_gallery_draws_one_page_of_a_thousand_classes_and_searches_them_all(dashboard, project):
    model = project.enrol("cat", photos("cat", 1), wait=False)["class"]
    classes = [model | {"name": f"item {number:03}"} for number in range(1000)]

    def listing(route):
        query = {name: values[0] for name, values in parse_qs(urlsplit(route.request.url).query).items()}
        found = [item for item in classes if query.get("q", "") in item["name"]]
        route.fulfill(json={"items": found[int(query["offset"]) :][: int(query["limit"])], "total": len(found)})

    dashboard.route(re.compile(r"/classes\?"), listing)
    visit(dashboard, "Classes")
    expect(dashboard.locator(".tile")).to_have_count(60)
    button(dashboard, "Next").click()
    expect(dashboard.locator(".tile .name").first).to_have_text("item 060")
    dashboard.get_by_label("Search classes").fill("987")
    expect(dashboard.locator(".tile .name")).to_have_text(["item 987"])


def test_a_page_on_another_origin_cannot_make_the_logged_in_browser_change_anything(dashboard, project, tmp_path):
    """Another port is the same site, so the cookie is sent and only the header stands in the way."""
    url = f"{project.base_url}jobs"
    (tmp_path / "index.html").write_text(f'<form method="post" action="{url}"><button>Send</button></form>')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        other = dashboard.context.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    post = """([url, options]) =>
        fetch(url, {method: "POST", credentials: "include", ...options}).then(() => "sent", () => "blocked")"""
    assert other.evaluate(post, [url, {"mode": "no-cors"}]) == "sent"
    assert other.evaluate(post, [url, {"headers": {"X-Geoshot-Dashboard": "1"}}]) == "blocked"
    with other.expect_response(url) as answer:
        button(other, "Send").click()
    assert answer.value.status == 403
    assert project.items("/jobs") == []


def test_the_upload_form_of_the_api_docs_predicts(page, server):
    page.goto(f"{server.url}/docs")
    button(page, "Authorize").click()
    page.locator(".auth-container input").fill(server.key)
    page.get_by_role("button", name="Apply credentials").click()
    button(page, "Close").last.click()
    page.locator('[data-path="/predict"]').click()
    button(page, "Try it out").click()
    if not page.locator("input[type=file]").count():
        page.get_by_role("button", name=re.compile("Add .*item")).click()
    page.locator("input[type=file]").set_input_files(payloads([photo("coffee")]))
    button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"filename": "0.jpg"')
    expect(page.locator(".live-responses-table")).to_contain_text("espresso")
