"""Boxes on the Try it page."""

import re
import shutil

import pytest

from helpers import encode, photos
from scenes import table_with

PLACES = {"cat": (100, 80, 550, 380), "coffee": (650, 450, 1100, 750)}


def on_screen(dashboard, x, y):
    """Where this point of the scene is shown."""
    place = dashboard.place_of(dashboard.page.get_by_role("group", name="Boxes"))
    return {"x": place["x"] + place["width"] * x / 1200, "y": place["y"] + place["height"] * y / 800}


def teach(dashboard, name):
    dashboard.sees("Teach it this box")
    dashboard.press("Another class…")
    dashboard.fill("Class name", name)
    dashboard.finish("Use this class")
    dashboard.sees(f"Added 1 shot to “{name}”.")


def test_a_box_that_is_drawn_by_touch_or_by_mouse_becomes_a_shot(open_browser, site, project):
    dashboard = open_browser(site.url, has_touch=True).log_in(site.key, project.name)
    page = dashboard.page
    dashboard.be_a_phone()
    dashboard.open("try")
    dashboard.paste("table.jpg", encode(table_with(PLACES)))
    dashboard.press("Draw a box")
    devtools = page.context.new_cdp_session(page)
    start = on_screen(dashboard, *PLACES["cat"][:2])
    end = on_screen(dashboard, *PLACES["cat"][2:])
    for kind, points in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
        devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    teach(dashboard, "cat")

    page.mouse.move(**on_screen(dashboard, *PLACES["coffee"][2:]))  # From the other corner.
    page.mouse.down()
    page.mouse.move(**on_screen(dashboard, *PLACES["coffee"][:2]))
    page.mouse.up()
    teach(dashboard, "coffee")
    assert {shot["class"]: shot["box"] for shot in project.items("/shots")} == {
        name: pytest.approx(list(box), abs=8) for name, box in PLACES.items()
    }

    page.get_by_role("group", name="Boxes").get_by_role("button", name="cat").tap()
    dashboard.press("Undo this correction")
    dashboard.sees("Undone.")
    assert project.shot_counts() == {"coffee": 1}


def test_objects_are_shown_and_one_with_no_name_is_taught_by_a_click(dashboard, site, project, proposer_cache):
    shutil.copytree(proposer_cache, site.data_dir / "cache", dirs_exist_ok=True)
    project.enrol("cat", photos("cat", 3), wait=False)
    dashboard.open("try")
    dashboard.paste("table.jpg", encode(table_with(PLACES)))
    dashboard.press("Find objects")
    dashboard.sees("Found cat.")
    dashboard.button("Object with no name").first.click()  # The largest.
    teach(dashboard, "coffee")
    dashboard.sees(re.compile(r"Found (coffee, cat|cat, coffee)\."))
    assert project.items("/classes/coffee/shots")[0]["box"] == pytest.approx(list(PLACES["coffee"]), abs=120)
