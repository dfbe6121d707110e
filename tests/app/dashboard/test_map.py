import io
import zipfile

from playwright.sync_api import expect

from stack import swatch


def test_a_map_of_over_400_shots_has_every_class_and_a_point_opens_its_shot(dashboard, server, project, tiny_base):
    project.put("/base", params={"wait": True}, content=tiny_base.read_bytes()).raise_for_status()
    catalogue = io.BytesIO()
    with zipfile.ZipFile(catalogue, "w") as archive:
        for name, colour, count in (("blue", "blue", 210), ("red", "red", 210), ("crème", "white", 1)):
            for seed in range(count):
                archive.writestr(f"{name}/{colour}{seed}.png", swatch(colour, seed))
    project.finished(project.post("/import", content=catalogue.getvalue()).json()["job"])

    dashboard.open("map")
    dashboard.sees("This shows 400 of 421 shots, from every class.")
    expect(dashboard.page.locator(".map-key a")).to_have_text(["blue", "crème", "red"])
    dashboard.page.get_by_label("Before fine-tuning").check()
    dashboard.fill("Search the map", "creme")
    dashboard.page.locator(".dot:not(.faded)").click()
    expect(dashboard.dialog.get_by_role("heading")).to_have_text("white0.png")
