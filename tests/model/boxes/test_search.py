import numpy as np

from geoshot.model.box import Box
from geoshot.model.boxes.proposer import Proposals
from geoshot.model.boxes.search import Search, Verdict

CARTON = Box(100, 100, 300, 500)
LOGO = Box(150, 150, 250, 250)
TIN = Box(600, 100, 800, 400)
TRAY = Box(50, 50, 900, 600)


def search(ranked, names, unknown=False, objectness=-0.5):
    """`ranked` has each box's cosine with the one example. Gives the objects, and the boxes that were tried."""
    proposals = Proposals(
        boxes=np.array(list(ranked)) / 1000,
        objectness=np.broadcast_to(objectness, len(ranked)),
        embeddings=np.array([[cosine] for cosine in ranked.values()]),
    )
    running = Search(proposals, [np.ones(1)], (1000, 1000), unknown)
    tried = []
    while boxes := running.next_boxes():
        tried += boxes
        running.record([Verdict(box, *names.get(box, (None, 0))) for box in boxes])
    return [(found.box, found.label) for found in running.objects()], tried


def shelf(count):
    return {Box(30 * place, 0, 30 * place + 25, 90): 0.9 - place / 1000 for place in range(count)}


def test_an_object_comes_once_without_its_parts_or_its_group_and_the_surest_is_first():
    again = Box(105, 95, 305, 490)
    names = {CARTON: ("milk", 0.6), TIN: ("beans", 0.8)} | dict.fromkeys([again, LOGO, TRAY], ("milk", 0.99))
    objects, tried = search({CARTON: 0.9, again: 0.89, LOGO: 0.88, TIN: 0.87, TRAY: 0.86}, names)
    assert objects == [(TIN, "beans"), (CARTON, "milk")]
    assert tried == [CARTON, TIN]


def test_a_group_with_no_name_does_not_hide_what_is_in_it():
    objects, _ = search({TRAY: 0.9, CARTON: 0.88, TIN: 0.87}, {CARTON: ("milk", 0.9), TIN: ("beans", 0.8)}, True)
    assert objects == [(CARTON, "milk"), (TIN, "beans")]


def test_the_logo_of_a_product_that_was_not_taught_gets_no_name():
    assert search({CARTON: 0.9, LOGO: 0.72}, {LOGO: ("milk", 0.9)})[0] == []


def test_the_search_goes_on_while_it_finds_things_and_no_longer():
    full = shelf(30)
    assert len(search(full, dict.fromkeys(full, ("beans", 0.9)))[0]) == 30
    assert len(search(full, {})[1]) <= 8


def test_unknown_objects_are_the_clear_ones_and_come_last():
    shadow = Box(100, 700, 500, 900)
    ranked = {TIN: 0.9, CARTON: 0.9, shadow: 0.9}
    objects, _ = search(ranked, {CARTON: ("milk", 0.9)}, unknown=True, objectness=[-0.5, -0.5, -0.8])
    assert objects == [(CARTON, "milk"), (TIN, None)]
    assert len(search(shelf(30), {}, unknown=True)[0]) == 30


def test_a_box_of_a_few_pixels_is_not_tried():
    assert search({Box(0, 0, 3, 500): 0.9}, {}, unknown=True) == ([], [])
