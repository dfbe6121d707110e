"""The main flows in the system's Firefox. Playwright cannot drive its ESR releases, so this speaks WebDriver BiDi."""

import itertools
import json
import subprocess
from contextlib import suppress

import pytest
from websockets.sync.client import connect

from helpers import eventually, photo, program, write_classes
from stack import free_ports

ENTER = "\ue007"
# The first element that matches and can be clicked, scrolled into view.
FIND = """(selector, text) => {
    const root = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document;
    const found = [...root.querySelectorAll(selector)].find(
        (each) => each.textContent === text && each.checkVisibility() && !each.matches(":disabled, .just-moved"));
    found?.scrollIntoView({block: "center"});
    return found;
}"""


class Firefox:
    def __init__(self, socket):
        self.socket = socket
        self.ids = itertools.count()
        self.events = []
        self.send("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": {"file": "dismiss"}}})
        self.send("session.subscribe", events=["input.fileDialogOpened", "log.entryAdded"])
        self.tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.ids), "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(180)))["type"] == "event":
            self.events.append(message)
        assert message["type"] == "success", message
        return message["result"]

    def take_events(self, method):
        found = [event["params"] for event in self.events if event["method"] == method]
        self.events = [event for event in self.events if event["method"] != method]
        return found

    def call(self, function, *texts):
        arguments = [{"type": "string", "value": text} for text in texts]
        options = {"target": {"context": self.tab}, "awaitPromise": True}
        return self.send("script.callFunction", functionDeclaration=function, arguments=arguments, **options)["result"]

    def find(self, selector, text):
        return {"sharedId": eventually(lambda: self.call(FIND, selector, text).get("sharedId"))}

    def act(self, kind, actions):
        self.send("input.performActions", context=self.tab, actions=[{"type": kind, "id": kind, "actions": actions}])

    def press(self, text, clicks=1):
        origin = {"type": "element", "element": self.find("a, button, label", text)}
        click = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self.act("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *click * clicks])

    def fill(self, label, text):
        self.press(label)
        self.act("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def choose(self, button, *paths):
        self.press(button)
        [chooser] = eventually(lambda: self.text() and self.take_events("input.fileDialogOpened"))
        self.send("input.setFiles", context=self.tab, element=chooser["element"], files=list(map(str, paths)))

    def text(self):
        return self.call("() => document.body.innerText")["value"]

    def sees(self, text):
        with suppress(AssertionError):
            eventually(lambda: text in self.text())
        assert text in self.text()


@pytest.fixture
def firefox(tmp_path):
    """The test fails on an error in a page's scripts."""
    [port] = free_ports(1)
    profile = tmp_path / "profile"
    profile.mkdir()
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')  # So that it calls no other host.
    command = [program("firefox-esr"), "--headless", "--profile", profile, "--remote-debugging-port", str(port)]

    def connected():
        with suppress(OSError):
            return connect(f"ws://127.0.0.1:{port}/session", proxy=None, ping_interval=None, open_timeout=180)

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            with eventually(connected) as socket:
                browser = Firefox(socket)
                yield browser
        finally:
            process.terminate()
    assert [entry["text"] for entry in browser.take_events("log.entryAdded") if entry["level"] == "error"] == []


def test_logging_in_enrolling_importing_correcting_reviewing_and_logging_out(firefox, site, project, tmp_path):
    root = write_classes(tmp_path / "photos", ["cat", "coffee"], 2)
    firefox.send(
        "browsingContext.navigate",
        context=firefox.tab,
        url=f"{site.url}/admin/#/{project.name}/classes",
        wait="complete",
    )
    firefox.fill("Key", site.key + ENTER)

    firefox.press("Add classes")
    firefox.choose("Choose photos", *root.glob("cat/*"))
    firefox.fill("Class name", "cat")
    firefox.press("Enrol", clicks=2)
    firefox.sees("Added 2 shots to “cat”.")

    (root / "labels.csv").write_text("file,label\n0.jpg,cup\n")
    firefox.press("Add classes")
    firefox.choose("Choose photos", root / "coffee/0.jpg", root / "labels.csv")
    firefox.sees("This will add 1 class and 1 shot.")
    firefox.press("Import")
    firefox.sees("Imported 1 shot in 1 class.")

    firefox.press("Try it")
    firefox.choose("Choose photos", root / "coffee/0.jpg")
    firefox.find(".verdict h2", "cup")
    firefox.press("cat")
    firefox.sees("Moved the shot from “cup” to “cat”.")
    firefox.press("Undo")
    firefox.sees("Undone.")
    assert project.shot_counts() == {"cat": 2, "cup": 1}

    project.change(review=True, review_all=True)
    project.predict([photo("cat", 3), photo("cat", 4)])
    eventually(lambda: len(project.items("/review")) == 2)
    firefox.press("Review")
    firefox.press("cat", clicks=2)
    firefox.sees("Added 1 shot to “cat”.")
    assert len(project.items("/review")) == 1

    for name in ("Quality", "Training", "Map", "Projects", "Keys", "Status"):
        firefox.press(name)
        firefox.find("h1", name)
    firefox.press("Log out")
    firefox.sees("Log in to geoshot")
