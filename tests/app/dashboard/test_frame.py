"""What holds on every page: the right project, what a key may do, small screens and accessibility."""

import re

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from helpers import as_files, class_path, eventually, photo, photos

LONG_NAME = "Donaudampfschifffahrt" * 9


def test_the_switcher_names_the_project_that_the_page_acts_on(dashboard, project):
    dashboard.open("classes")
    with dashboard.slow(r"/projects\?") as until_sent:
        dashboard.switcher.select_option("default")
        until_sent()
        expect(dashboard.button("Add classes")).to_have_count(0)
        dashboard.page.go_back()
        expect(dashboard.switcher).to_have_value(project.name)
    dashboard.press("Add classes")
    dashboard.choose("Choose photos", {"0.jpg": photo("cat")})
    dashboard.fill("Class name", "cat")
    dashboard.finish("Enrol")
    expect(dashboard.switcher).to_have_value(project.name)
    assert project.shot_counts() == {"cat": 1}


def test_a_project_that_is_gone_is_named_and_no_other_opens(dashboard, site, project):
    dashboard.open("classes")
    site.api.delete(f"/projects/{project.name}").raise_for_status()
    dashboard.sees(f"There is no project “{project.name}”")
    dashboard.open("classes")
    dashboard.sees(f"There is no project “{project.name}”")
    expect(dashboard.switcher).to_have_value("")


def test_an_enrol_key_is_offered_only_what_it_may_do(enroller, project):
    project.enrol("cat", photos("cat", 1), wait=False)
    enroller.open("class/cat")
    expect(enroller.switcher.get_by_role("option")).to_have_text([project.name])
    expect(enroller.page.get_by_role("main").get_by_role("button")).to_have_count(2)  # Add photos, and View 0.jpg.
    places = ["Try it", "Classes", "Review", "Quality", "Training", "Map"]
    expect(enroller.page.get_by_role("navigation").get_by_role("link")).to_have_text(places)


def test_each_page_fits_a_phone_with_long_names_and_passes_axe_in_light_and_dark(dashboard, server, project):
    project.enrol("cat", photos("cat", 2), wait=False)
    project.enrol(LONG_NAME, photos("coffee", 2))
    project.patch(class_path(LONG_NAME), json={"metadata": {LONG_NAME: LONG_NAME}}).raise_for_status()
    project.post("/classes/cat/tests", files=as_files([photo("coffee", 5), photo("cat", 5)])).raise_for_status()
    server.api.post("/keys", json={"scope": "admin", "project": project.name, "name": LONG_NAME}).raise_for_status()
    project.change(review=True, review_all=True, publish="manual")
    project.predict([photo("coffee", 6)])
    eventually(lambda: project.items("/review"))
    project.enrol("cat", [photo("cat", 7)])
    page = dashboard.page

    def check(place):
        for scheme, width in (("light", 1280), ("dark", 360)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 720})
            assert not dashboard.is_too_wide(), place
            results = Axe().run(page)
            assert results.violations_count == 0, f"{place}, {scheme}: {results.generate_report()}"

    dashboard.open("try")
    dashboard.paste("cup.jpg", photo("coffee", 8))
    dashboard.sees("Nearest shots")
    check("try")
    last_to_appear = {
        "classes": "shot held",
        f"class/{LONG_NAME}": "0.jpg",
        "held": "Release",
        "review": "None of these",
        "quality": "Versions side by side",
        "tests": "2 test photos",
        "training": "What changed",
        "map": "Photos that look alike",
        "projects": "Replace base",
        "keys": "Revoke",
        "status": "Median latency",
    }
    for place, text in last_to_appear.items():
        page.goto(f"{server.url}/admin/#/{project.name}/{place}")
        expect(page.get_by_text(text).first).to_be_attached()
        check(place)
    dashboard.press("Log out")
    dashboard.sees("Log in to geoshot")
    check("login")


def test_the_upload_form_of_the_api_docs_predicts(visitor, site):
    page = visitor.page
    page.goto(f"{site.url}/docs")
    visitor.press("Authorize")
    page.locator(".auth-container input").fill(site.key)
    page.get_by_role("button", name="Apply credentials").click()
    visitor.button("Close").last.click()
    page.locator('[data-path$="/predict"]').first.click()
    visitor.press("Try it out")
    if not page.locator("input[type=file]").count():
        page.get_by_role("button", name=re.compile("Add .*item")).click()
    page.locator("input[type=file]").set_input_files({"name": "0.jpg", "mimeType": "", "buffer": photo("coffee")})
    visitor.press("Execute")
    expect(page.locator(".live-responses-table")).to_contain_text('"filename": "0.jpg"')
    expect(page.locator(".live-responses-table")).to_contain_text("espresso")
