"""Folders, zips and tables, which the server reads."""

import io
import zipfile

from playwright.sync_api import expect

from helpers import photo, write_classes


def previewed(dashboard):
    return dashboard.page.get_by_role("table", name="What is in it").locator("td:first-child")


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def test_a_dropped_folder_is_previewed_and_imported_and_export_gives_its_photos_back(dashboard, project, tmp_path):
    root = write_classes(tmp_path / "shop", ["brick", "grass"], 2)
    (root / "grass").rename(root / "grüne Wiese")
    for clutter in (".DS_Store", "brick/._0.jpg", "brick/Thumbs.db", "brick/broken.jpg"):
        (root / clutter).write_text("not a photo")
    dashboard.open("classes")
    dashboard.drop(root)
    expect(previewed(dashboard)).to_have_text(["brick", "grüne Wiese"])
    expect(dashboard.dialog).to_contain_text("broken.jpg")
    assert project.shot_counts() == {}
    dashboard.finish("Import")
    dashboard.sees("Imported 4 shots in 2 classes.")
    with dashboard.page.expect_download() as download:
        dashboard.page.get_by_role("link", name="Export").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.read("brick/1.jpg") == photo("brick", 1)


def test_folders_within_folders_ask_which_are_the_classes(dashboard, project, tmp_path):
    write_classes(tmp_path / "shop/Ground", ["brick", "grass"], 1)
    write_classes(tmp_path / "shop/Animals", ["cat"], 1)
    dashboard.open("classes")
    dashboard.press("Add classes")
    dashboard.choose("Choose a folder", tmp_path / "shop")
    dashboard.sees("Choose below where the class names come from.")
    expect(dashboard.button("Import", dashboard.dialog)).to_be_disabled()
    dashboard.page.get_by_label("Class names come from").select_option("parent")
    dashboard.finish("Import")
    assert project.shot_counts() == {"brick": 1, "cat": 1, "grass": 1}


def test_a_table_in_an_old_encoding_gives_classes_and_metadata(dashboard, project, tmp_path):
    (tmp_path / "1.jpg").write_bytes(photo("coffee"))
    (tmp_path / "labels.csv").write_bytes("file;label;price\n1.jpg;Café;2,50\n".encode("cp1252"))
    dashboard.open("classes")
    dashboard.drop(tmp_path / "1.jpg", tmp_path / "labels.csv")
    dashboard.page.get_by_label("Encoding of names and tables").select_option("cp1252")
    expect(previewed(dashboard)).to_have_text(["Café"])
    dashboard.finish("Import")
    assert project.get("/classes/Café").json()["metadata"] == {"price": "2,50"}


def test_a_mirror_names_what_it_will_remove_and_cancel_stops_it(dashboard, project):
    project.post("/import", content=zip_of({"cat/a.jpg": photo("cat")})).raise_for_status()
    dashboard.open("classes")
    dashboard.choose("Import", {"new.zip": zip_of({"cup/b.jpg": photo("coffee")})})
    dashboard.page.get_by_label("Also remove").check()
    dashboard.sees("It will remove 1 photo and 1 class for good.")
    dashboard.sees("more than half of the catalogue")
    with dashboard.slow(r"/import\?") as until_sent, dashboard.page.expect_event("requestfailed"):
        dashboard.press("Import", dashboard.dialog)
        until_sent()
        dashboard.finish("Cancel")
    dashboard.sees("Cancelled. Nothing was imported.")
    assert project.shot_counts() == {"cat": 1}
