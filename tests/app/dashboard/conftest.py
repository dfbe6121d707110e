"""The dashboard in a real Chromium, against a real server. Requests may be delayed, but no answer is made up."""

import base64
import re
import shutil
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers import Server, program

PATIENCE_MS = 60_000
FLAGS = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--disable-background-networking"]
# Chromium logs each refused request as an error. The tests look at what the user is told instead.
REFUSED = re.compile(r"Failed to load resource: the server responded with a status of 4")


class Dashboard:
    """One tab, and what a user does in it."""

    def __init__(self, page, url):
        self.page = page
        self.url = url

    def log_in(self, key, project):
        answer = self.page.request.post(f"{self.url}/login", data={"key": key}, headers={"X-Geoshot-Dashboard": "1"})
        assert answer.ok
        self.project = project
        return self

    def open(self, place):
        """By its address, such as "classes" or "class/cat"."""
        self.page.goto("about:blank")
        self.page.goto(f"{self.url}/admin/#/{self.project}/{place}")
        expect(self.title).to_be_visible()

    def second_tab(self):
        tab = Dashboard(self.page.context.new_page(), self.url)
        tab.project = self.project
        return tab

    def visit(self, name):
        self.page.get_by_role("navigation").get_by_role("link", name=name).click()
        expect(self.title).to_have_text(name)

    @property
    def title(self):
        return self.page.get_by_role("heading", level=1)

    @property
    def dialog(self):
        return self.page.get_by_role("dialog").last

    @property
    def switcher(self):
        return self.page.get_by_label("Project", exact=True)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def press(self, name, within=None):
        self.button(name, within).click()

    def fill(self, label, text):
        self.page.get_by_label(label, exact=True).last.fill(text)

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def place_of(self, locator):
        """Scrolls to it, and gives its x, y, width and height on the screen."""
        # Playwright's `bounding_box` gives up on an element that the page has drawn anew since it was found.
        script = """(element) => {
            if (!element.isConnected) return null;
            element.scrollIntoViewIfNeeded();
            const { x, y, width, height } = element.getBoundingClientRect();
            return { x, y, width, height };
        }"""
        while (place := locator.evaluate(script)) is None:
            pass
        return place

    def finish(self, action):
        """Press a button of the open dialog, and see that dialog close."""
        dialog = self.page.get_by_role("dialog", name=self.dialog.get_attribute("aria-label"), exact=True)
        self.press(action, dialog)
        expect(dialog).to_have_count(0)

    def undo(self):
        self.press("Undo", self.page.locator("#toasts"))
        self.sees("Undone.")

    def choose(self, button, files):
        """`files` is a path, or the contents of files by their names."""
        if isinstance(files, dict):
            files = [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
        with self.page.expect_file_chooser() as chooser:
            self.button(button).last.click()
        chooser.value.set_files(files)

    def paste(self, name, data):
        script = """([name, data]) => {
            const clipboardData = new DataTransfer();
            clipboardData.items.add(new File([Uint8Array.fromBase64(data)], name));
            dispatchEvent(new ClipboardEvent("paste", {clipboardData}));
        }"""
        self.page.evaluate(script, [name, base64.b64encode(data).decode()])

    def drop(self, *paths):
        """A real drag from the desktop, as the browser gets it from the system."""
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        devtools = self.page.context.new_cdp_session(self.page)
        for kind in ("dragEnter", "dragOver", "drop"):
            devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 300, "data": data})

    @contextmanager
    def slow(self, pattern):
        """Requests that match wait until the block ends, and then reach the server. Gives a way to wait for one."""
        waiting = []
        is_slow = True

        def delay(route):
            if is_slow:
                waiting.append(route)
            else:
                route.continue_()

        def until_sent():
            for _ in range(PATIENCE_MS // 50):
                if waiting:
                    return
                self.page.wait_for_timeout(50)
            pytest.fail(f"No request matched {pattern}")

        self.page.route(re.compile(pattern), delay)
        yield until_sent
        is_slow = False
        for route in waiting:
            with suppress(Exception):  # The page may have given it up.
                route.continue_()

    def be_a_phone(self):
        self.page.set_viewport_size({"width": 360, "height": 640})

    def is_too_wide(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")


@pytest.fixture(scope="module")  # No wider, as Playwright keeps an event loop running that other tests would trip over.
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    # The headless shell is the same engine without the window's own pages, which cost more than a test does.
    executable = shutil.which("chromium-headless-shell") or program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


@pytest.fixture(scope="session")
def idle_server(started_folder, tmp_path_factory):
    """It has no worker, so jobs stay queued and cost nothing. Classes are predicted from their shots all the same."""
    with Server(shutil.copytree(started_folder, tmp_path_factory.mktemp("idle") / "data"), worker=False) as running:
        yield running


@pytest.fixture
def site(request, started_folder):
    """The server under test. A test whose jobs must run asks for the `server` fixture, which has a worker."""
    return request.getfixturevalue("server" if "server" in request.fixturenames else "idle_server")


@pytest.fixture
def project(site):
    with site.new_project() as api:
        api.shot_counts = lambda: {item["name"]: item["shots"] for item in api.items("/classes", kind="novel")}
        api.settings = lambda: site.api.get(f"/projects/{api.name}").json()
        api.change = lambda **fields: site.api.patch(f"/projects/{api.name}", json=fields).raise_for_status()
        yield api
    site.api.delete(f"/projects/{api.name}")


@pytest.fixture
def open_browser(browser):
    """Gives a tab of a new browser for a URL. The test fails on a console error, or a request to another host."""
    contexts = []
    faults = []

    def watch(page, url):
        def on_console(message):
            if message.type == "error" and not REFUSED.match(message.text):
                faults.append(message.text)

        def on_request(request):
            if not request.url.startswith((f"{url}/", "blob:", "data:")):
                faults.append(request.url)

        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", lambda error: faults.append(str(error)))

    def open_tab(url, **options):
        context = browser.new_context(**options)
        context.set_default_timeout(PATIENCE_MS)
        contexts.append(context)
        page = context.new_page()
        watch(page, url)
        return Dashboard(page, url)

    yield open_tab
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def visitor(site, project, open_browser):
    """Not logged in."""
    return open_browser(site.url, reduced_motion="reduce")


@pytest.fixture
def dashboard(visitor, site, project):
    """Logged in as the server's admin."""
    return visitor.log_in(site.key, project.name)


@pytest.fixture
def enroller(visitor, site, project):
    """Logged in with an enrol key."""
    key = site.api.post("/keys", json={"scope": "enrol", "project": project.name}).json()["key"]
    return visitor.log_in(key, project.name)
