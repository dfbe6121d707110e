import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoshot.model.errors import InputError
from geoshot.model.names import clean_name, name_key
from helpers import AWKWARD_NAMES


@pytest.mark.parametrize("name", [*AWKWARD_NAMES, "x" * 200, "e\u0301" * 200])
def test_a_name_comes_back_as_typed(name):
    assert clean_name(name) == name


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("", "blank"),
        ("  \u3000\u200b", "blank"),
        ("a\nb", "U\\+000A"),
        ("a\0", "U\\+0000"),
        ("\x1b[31m", "control"),
        ("a\u202eb", "control"),
        (".", "URL"),
        (" .. ", "URL"),
        ("x" * 201, "at most 200"),
        ("caf\udce9", "UTF-8"),
    ],
    ids=ascii,
)
def test_a_bad_name_is_refused_with_the_reason(name, reason):
    with pytest.raises(InputError, match=reason):
        clean_name(name)


def test_case_spaces_and_normal_form_make_no_other_class():
    assert name_key(" CRÈME Brûlée ") == name_key("cre\u0300me bru\u0302le\u0301e")
    assert name_key("crème") != name_key("creme")


@given(st.text(max_size=30))
def test_every_spelling_of_an_accepted_name_has_one_key(typed):
    try:
        name = clean_name(typed)
    except InputError:
        return
    assert clean_name(name) == name
    assert len(name.splitlines()) == 1
    spellings = [typed, f" {name} ", unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
    assert {name_key(spelling) for spelling in spellings} == {name_key(name)}
