import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

from helpers import encode, photo, photos, picture


def answer(dashboard):
    return dashboard.page.locator(".verdict h2")


def correct_to(dashboard, name):
    dashboard.press("Another class…")
    dashboard.fill("Class name", name)
    dashboard.press("Use this class")


def test_several_photos_are_tried_and_a_phone_shows_the_answer_without_scrolling(dashboard, project):
    project.enrol("cat", photos("cat", 2), wait=False)
    project.enrol("cup", photos("coffee", 2), wait=False)
    dashboard.be_a_phone()
    dashboard.open("try")
    dashboard.choose("Choose photos", {"a.jpg": photo("cat"), "notes.txt": b"words", "b.jpg": photo("coffee")})
    tried = dashboard.page.get_by_role("group", name="Your photos").get_by_role("button")
    expect(tried).to_have_text(["cat", "No answer", "cup"])
    expect(answer(dashboard)).to_have_text("cat")
    expect(answer(dashboard)).to_be_in_viewport(ratio=1)
    tried.nth(1).click()
    expect(dashboard.page.locator(".answer .problem")).to_contain_text("notes.txt")
    tried.nth(2).click()
    expect(answer(dashboard)).to_have_text("cup")
    dashboard.page.get_by_label("Show heat map").uncheck()
    expect(dashboard.page.get_by_role("img", name="Heat map")).to_be_hidden()


def test_correcting_a_photo_again_moves_its_shot_and_undo_moves_it_back(dashboard, project):
    dashboard.open("try")
    for name in ("cat", "tiger"):
        dashboard.paste("photo.jpg", photo("cat"))
        correct_to(dashboard, name)
        expect(answer(dashboard)).to_have_text(name)
    dashboard.sees("Moved the shot from “cat” to “tiger”.")
    assert project.shot_counts() == {"cat": 0, "tiger": 1}
    dashboard.undo()
    expect(answer(dashboard)).to_have_text("cat")
    assert project.shot_counts() == {"cat": 1}


def test_an_enrol_key_undoes_its_own_negative_but_cannot_move_a_shot(enroller, project):
    project.enrol("cat", photos("cat", 1), wait=False)
    enroller.open("try")
    enroller.paste("rocket.jpg", photo("rocket"))
    enroller.button("None of these").dblclick()
    enroller.sees("Added 1 shot to the negatives.")
    assert len(project.items("/negatives")) == 1
    enroller.press("Undo this correction")
    enroller.sees("Undone.")
    assert project.items("/negatives") == []

    enroller.paste("cat.jpg", photo("cat"))
    expect(answer(enroller)).to_have_text("cat")
    correct_to(enroller, "tiger")
    enroller.sees("Only an admin can move it")
    assert project.shot_counts() == {"cat": 1}


def test_a_negative_that_cannot_silence_a_base_label_says_so(dashboard, site):
    with site.new_project("imagenet") as everyday:
        dashboard.project = everyday.name
        dashboard.open("try")
        dashboard.paste("cup.jpg", photo("coffee"))
        expect(answer(dashboard)).to_have_text("espresso")
        dashboard.press("None of these")
        dashboard.sees("The answer is still “espresso”. That label comes from the base")


def test_the_heat_map_lies_on_the_upright_photo_in_formats_that_a_browser_shows_wrongly(dashboard):
    pillow_heif.register_heif_opener()
    wide = picture("cat").resize((400, 200))
    turned = Image.Exif()
    turned[0x0112] = 6
    dashboard.open("try")
    for name, data, proportion in [
        ("wide.heic", encode(wide, "HEIF"), 2),
        ("turned.webp", encode(wide, "WEBP", exif=turned), 0.5),
    ]:
        dashboard.paste(name, data)
        image = dashboard.page.locator(".photo img")
        expect(image).to_have_js_property("naturalHeight", 200 if proportion > 1 else 400)
        box = dashboard.place_of(image)
        assert box["width"] / box["height"] == pytest.approx(proportion, rel=0.02)
        assert dashboard.place_of(dashboard.page.get_by_role("img", name="Heat map")) == pytest.approx(box, abs=1)


def test_the_camera_enrols_and_predicts_and_is_then_turned_off(dashboard):
    dashboard.open("try")
    dashboard.press("Add classes")
    dashboard.press("Use the camera", dashboard.dialog)
    track = dashboard.page.locator("video").evaluate_handle("(video) => video.srcObject.getTracks()[0]")
    dashboard.press("Take photo")
    dashboard.sees("1 photo taken")
    dashboard.finish("Close")
    dashboard.fill("Class name", "test card")
    dashboard.finish("Enrol")
    assert track.evaluate("(track) => track.readyState") == "ended"
    dashboard.press("Use the camera")
    dashboard.press("Take photo")
    expect(dashboard.page.get_by_role("list", name="Top scores")).to_contain_text("test card")
