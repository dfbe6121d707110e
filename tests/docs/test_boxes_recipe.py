import shutil

from docs.test_examples import Reader
from PIL import Image

from helpers import encode
from scenes import assert_found, table_with

TILLS = [
    {"cat": (100, 80, 550, 380), "coffee": (650, 450, 1100, 750)},
    {"cat": (700, 60, 1120, 340), "coffee": (120, 400, 600, 720)},
    {"cat": (140, 440, 560, 740), "coffee": (620, 90, 1100, 410), "rocket": (680, 480, 1100, 760)},
]


def test_the_recipe_teaches_objects_from_boxes_and_finds_them_in_a_new_photo(tmp_path, started_folder, proposer_cache):
    reader = Reader("docs/boxes.md", "Several objects in one photo", tmp_path)
    for number, places in enumerate(TILLS, 1):
        reader.save(f"till-{number}.jpg", encode(table_with(places)))
    with reader.serving("geoshot serve", "geoshot", started_folder) as api:
        shutil.copytree(proposer_cache, tmp_path / "geoshot/cache", dirs_exist_ok=True)
        reader.run_next()
        printed = reader.run_next()
        [result] = api.post("/detect", content=(tmp_path / "till-3.jpg").read_bytes()).json()["results"]
    assert_found(result["objects"], [("oat milk", TILLS[2]["cat"]), ("beans", TILLS[2]["coffee"])])
    assert printed.count("oat milk") == printed.count("beans") == 1
    [marked] = (tmp_path / "marked").iterdir()
    assert Image.open(marked).size == (1200, 800)
