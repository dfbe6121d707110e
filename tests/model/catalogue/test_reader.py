import io
import json
import zipfile
from collections import Counter
from pathlib import PurePosixPath

import pytest

from geoshot.model.catalogue.contents import ReadOptions
from geoshot.model.catalogue.reader import read_catalogue
from geoshot.model.catalogue.sources import ZipSource, open_source, read_photo
from geoshot.model.errors import InputError

FLAT = "images/1.jpg|images/2.jpg|images/3.jpg"
TWO_CLASSES = {"Oat milk": 2, "Crème": 1}


def files_of(photos, tables=None):
    """`photos` are paths between bars. The reader never opens a photo, so each holds only its own path."""
    files = {path: path for path in photos.split("|")} | (tables or {})
    return {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}


def zipped(files, encoding=None, flags=0):
    class Encoded(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), flags

    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for path, data in files.items():
            archive.writestr(Encoded(path) if encoding else path, data)
    return file


def written(root, files):
    for path, data in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data)
    return root


def read(photos, tables=None, **options):
    return read_catalogue(ZipSource(zipped(files_of(photos, tables))), ReadOptions(**options))


def counts(catalogue):
    return Counter(entry.label for entry in catalogue.entries)


def metadata(catalogue):
    return {listed.name: listed.metadata for listed in catalogue.classes.values()}


@pytest.mark.parametrize(
    ("photos", "class_from", "expected"),
    [
        ("a/1.JPG|b/no ending|.DS_Store|a/Thumbs.db|__MACOSX/a/._1.jpg|README.md|.git/x/y", None, {"a": 1, "b": 1}),
        ("My data/v2/a/1.jpg|My data/v2/b/1.jpg|My data/README.txt", None, {"a": 1, "b": 1}),
        ("cat/kitten/1.jpg|cat/2.jpg|dog/2024-05/front/3.jpg", None, {"cat": 2, "dog": 1}),
        ("cat/images/1.jpg|dog/images/2.jpg", None, {"cat": 1, "dog": 1}),
        ("mug/IMG_001.jpg|mug/IMG_002.jpg|mug/more/3.jpg", None, {"mug": 3}),
        ("mug/Front.jpg|mug/Back.jpg", None, {"mug": 2}),
        ("train/1.jpg|car/old/1.jpg|license/1.jpg", None, {"train": 1, "car": 1, "license": 1}),
        ("set/Train/a/1.jpg|set/valid/a/2.jpg|set/test_set/b/3.jpg", None, {"a": 2, "b": 1}),
        ("train/images/a/1.jpg|train/images/b/1.jpg|val/images/b/2.jpg", None, {"a": 1, "b": 2}),
        ("Crème/1.jpg|Cre\u0300me/2.jpg|b/3.jpg", None, {"Crème": 2, "b": 1}),
        ("Fruit/Apple/1.jpg|Fruit/Pear/2.jpg|Bread/3.jpg", "parent", {"Apple": 1, "Pear": 1, "Bread": 1}),
        ("Fruit/Apple/1.jpg|Fruit/Pear/2.jpg|Bread/3.jpg", "top", {"Fruit": 2, "Bread": 1}),
        ("packs/Milk 1.5%.JPG|packs/007.png|packs/St. Agur", "filename", {"Milk 1.5%": 1, "007": 1, "St. Agur": 1}),
        ("images/1.jpg", "top", {"images": 1}),
        ("a/1.jpg|b/1.jpg|.negatives/1.jpg", None, {"a": 1, "b": 1, None: 1}),
    ],
)
def test_folders_give_the_same_classes_on_disk_and_in_a_zip(tmp_path, photos, class_from, expected):
    on_disk = read_catalogue(open_source(written(tmp_path, files_of(photos))), ReadOptions(class_from))
    assert on_disk == read(photos, class_from=class_from)
    assert {label and label.replace("e\u0300", "è"): count for label, count in counts(on_disk).items()} == expected
    assert on_disk.notes == []


@pytest.mark.parametrize(
    ("photos", "cause"),
    [
        ("Fruit/Apple/1.jpg|Fruit/Pear/2.jpg|Dairy/Milk/3.jpg", "class_from"),
        ("Fruit/Apple/1.jpg|Bread/2.jpg", "class_from"),
        ("Fruit/banner.jpg|Fruit/001/1.jpg|Fruit/002/2.jpg|Bread/3.jpg", "class_from"),
        ("train/Fruit/Apple/1.jpg|test/Dairy/Milk/2.jpg", "class_from"),
        ("Oat milk.jpg|Crème.jpg", "class_from"),
        ("Oat milk.jpg|Crème.jpg|discontinued/Kefir.jpg", "class_from"),
        ("Autumn/Oat milk.jpg|Autumn/Crème.jpg", "class_from"),
        ("images/1.jpg|images/2.jpg", "class_from"),
        ("train/1.jpg|test/2.jpg", "class_from"),
        ("a/1.jpg|A/2.jpg|b/3.jpg", "letter case"),
        ("train/a/1.jpg|train/A/2.jpg|test/b/3.jpg", "letter case"),
        ("Autumn/1.jpg|Autumn/2.jpg|Autumn/range.xlsx", "Save it as CSV"),
        ("README.md", "no readable image"),
    ],
)
def test_folders_that_could_be_misread_are_refused(photos, cause):
    with pytest.raises(InputError, match=cause):
        read(photos)


@pytest.mark.parametrize("others", ["test/cat/3.jpg|logos/1.jpg", "train/cat/3.jpg|docs/1.jpg"])
def test_a_stray_folder_beside_the_splits_is_reported(others):
    catalogue = read(f"train/cat/1.jpg|train/dog/2.jpg|{others}")
    assert counts(catalogue) == {"cat": 2, "dog": 1}
    assert {entry.split for entry in catalogue.entries} == {"train", others.split("/")[0]}
    [note] = catalogue.notes
    assert others.split("|")[1] in note


def test_folders_of_one_name_on_two_shelves_are_reported():
    [note] = read("Fruit/Apple/1.jpg|Juice/Apple/2.jpg", class_from="parent").notes
    assert "Fruit/Apple, Juice/Apple" in note


@pytest.mark.parametrize("tables", [{}, {"t.csv": "file,label\n1.jpg,a\n2.jpg,A\n3.jpg,A\n"}])
def test_spellings_of_one_class_in_two_splits_or_in_rows_are_joined_and_reported(tables):
    catalogue = read("train/a/1.jpg|val/A/2.jpg|val/A/3.jpg", tables)
    assert counts(catalogue) == {"a": 3}
    assert catalogue.notes == ["'A' counts as 'a', since class names ignore letter case"]


def test_a_folder_of_nothing_but_photos_is_one_class(tmp_path):
    folder = written(tmp_path / "Oat milk", files_of("1.jpg|2.jpg"))
    assert counts(read_catalogue(open_source(folder))) == {"Oat milk": 2}


def test_empty_folders_and_loose_photos_are_reported_and_circles_are_not_followed(tmp_path):
    written(tmp_path, files_of("a/1.jpg|b/1.jpg|loose.jpg"))
    (tmp_path / "empty").mkdir()
    (tmp_path / "a" / "circle").symlink_to(tmp_path)
    catalogue = read_catalogue(open_source(tmp_path))
    assert counts(catalogue) == {"a": 1, "b": 1}
    assert catalogue.notes == ["empty has no images", "loose.jpg was skipped. It is in no class folder."]


@pytest.mark.parametrize(
    "table",
    [
        "filename,label\n1.jpg,Oat milk\n2.jpg,Oat milk\n3.jpg,Crème\n",
        "label\tpath\rOat milk\timages/1.jpg\rOat milk\t./images/2.jpg\rCrème\tIMAGES/3.JPG",
        '\ufeffsep=;\r\nRange, autumn;\r\n;\r\n"Class Name";"File"\r\n Oat milk ;images\\1.jpg\r\n;\r\n'
        '"Oat milk";2.JPG\r\nCrème;C:\\Users\\me\\3.jpg\r\n',
        "Name:,Autumn range\nimage,class\n1.jpg,Oat milk\n2.jpg,Oat milk\nimage,class\n3.jpg,Crème\n",
        "1.jpg,Oat milk\n2.jpg,Oat milk\n3.jpg,Crème\n",
        'file,label\n1.jpg,"Oat \r\nmilk"\n2.jpg,Oat milk\n3.jpg,Crème\n',
        "Datei;Klasse\n1.jpg;Oat\xa0milk\n2.jpg;Oat milk\n3.jpg;Crème\n",
        ",file,Sorte\n0,1.jpg,Oat milk\n1,2.jpg,Oat milk\n2,3.jpg,Crème\n",
        "id,breed\n1,Oat milk\n2,Oat milk\n3,Crème\n",
        "filename, Crème, Oat milk\n1.jpg, 0, 1\n2.jpg, 0, 1\n3.jpg, 1, 0\n",
        "image_id;Crème;Oat milk\n1;;x\n2;;x\n3;x;\n",
        "product,image 1,image 2\nOat milk,1.jpg,2.jpg\nCrème,3.jpg,\n",
        'Name,Images\nOat milk,"images/1.jpg, images/2.jpg"\nCrème,3.jpg\n',
        "Name,Images\nOat milk,https://a.example/1.jpg?v=1|https://a.example/%32.jpg\nCrème,https://a.example/3.jpg#x\n",
        "Range;\nOat milk;Crème\n1.jpg;3.jpg\n2.jpg;\n",
        "Range;autumn;\nDatei;Oat milk;Crème\n1.jpg;Y;N\n2.jpg;Y;N\n3.jpg;N;Y\n",
        'file,label\n1.jpg,="Oat milk"\n2.jpg,Oat milk\n3.jpg,Crème\n',
        "TRAIN,gs://b/1.jpg,Oat milk\nTEST,gs://b/2.jpg,Oat milk\nVALIDATION,gs://b/3.jpg,Crème\n",
    ],
)
def test_a_table_gives_the_same_classes_however_it_was_saved(table):
    catalogue = read(FLAT, {"labels.csv": table})
    assert counts(catalogue) == TWO_CLASSES
    assert metadata(catalogue) == {"Oat milk": {}, "Crème": {}}
    assert catalogue.notes == []


def test_the_other_columns_become_metadata_and_stay_text():
    table = (
        "Price;Category;Photo;SKU;Product;Taken\n1,95;;1.jpg;007;NA;May\n;;2.jpg;007;NA;June\n2;Dairy;3.jpg;1e3;007;\n"
    )
    catalogue = read(FLAT, {"products.csv": table})
    assert metadata(catalogue) == {
        "NA": {"Price": "1,95", "SKU": "007"},
        "007": {"Price": "2", "Category": "Dairy", "SKU": "1e3"},
    }
    assert catalogue.classes["na"].blank == ["Category"]
    assert catalogue.notes == ["The column 'Taken' was not kept for classes whose rows differ in it: NA"]


@pytest.mark.parametrize(
    ("photos", "table", "class_from"),
    [
        ("Oat milk/1.jpg|Crème/2.jpg", "Prices\nname,sku\noat milk,1\nCrème,2\n", None),
        ("Oat milk/1.jpg|Crème/2.jpg", "file,label,sku\n1.jpg,Oat milk,1\n2.jpg,Crème,2\n", None),
        ("Oat milk/1.jpg|Crème/2.jpg", "file,label,sku\n1.jpg,x,1\n2.jpg,y,2\n", "top"),
        ("Oat milk.jpg|Crème.jpg", "name,sku\nOat milk,1\nCrème,2\n", None),
        ("images/1.jpg|images/2.jpg", "sku,name\n1,Oat milk\n2,Crème\n", None),
    ],
)
def test_a_price_list_describes_the_classes_of_any_layout(photos, table, class_from):
    catalogue = read(photos, {"products.csv": table}, class_from=class_from)
    assert counts(catalogue) == {"Oat milk": 1, "Crème": 1}
    assert metadata(catalogue) == {"Oat milk": {"sku": "1"}, "Crème": {"sku": "2"}}


def test_the_numbers_of_a_price_list_are_not_taken_for_photos():
    tables = {"labels.csv": "file,label\n1.jpg,a\n2.jpg,a\n3.jpg,b\n", "prices.csv": "product,price\na,3\nb,1\n"}
    catalogue = read(FLAT, tables)
    assert counts(catalogue) == {"a": 2, "b": 1}
    assert metadata(catalogue) == {"a": {"price": "3"}, "b": {"price": "1"}}


def test_a_comma_in_every_row_is_not_taken_for_the_separator():
    catalogue = read("1.jpg", {"t.csv": "Product;Price, EUR;Photo\na;1,95;1.jpg\n"})
    assert metadata(catalogue) == {"a": {"Price, EUR": "1,95"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_text_file_is_a_table_only_if_it_has_photos_between_tabs(encoding):
    table = "label\tfile\r\nOat milk\t1.jpg\r\nOat milk\t2.jpg\r\nCrème\t3.jpg\r\n".encode(encoding)
    catalogue = read(FLAT, {"range.txt": table, "notes.txt": b"\tCr\xe8me is in 3.jpg."}, encoding=encoding)
    assert (counts(catalogue), catalogue.notes) == (TWO_CLASSES, [])


def test_each_split_may_have_its_own_table_and_the_same_file_names():
    tables = {"train/_classes.csv": "filename,a,b\n1.jpg,1,0\n", "valid/_classes.csv": "filename,a,b\n1.jpg,0,1\n"}
    entries = read("train/1.jpg|valid/1.jpg", tables).entries
    assert [(str(entry.path), entry.label, entry.split) for entry in entries] == [
        ("train/1.jpg", "a", "train"),
        ("valid/1.jpg", "b", "val"),
    ]


def test_rows_and_photos_that_do_not_pair_up_are_reported_by_name():
    table = "file,a,b\ngone.jpg,1,0\nday1/1.jpg,1,0\nday1/2.jpg,0,1\nday1/3.jpg,1,1\nday1/4.jpg,?,1\nTotal,3,3\n"
    catalogue = read("day1/1.jpg|day2/2.jpg|day1/3.jpg|day1/4.jpg", {"labels.csv": table})
    assert counts(catalogue) == {"a": 1}
    named = ["gone.jpg", "day1/2.jpg", "day1/3.jpg", "day1/4.jpg", "Total", "Total", "day2/2.jpg"]
    assert all(name in note for name, note in zip(named, catalogue.notes, strict=True))


def test_a_row_without_a_class_can_give_a_photo_of_no_class():
    catalogue = read("1.jpg|2.jpg", {"t.csv": "file,label\n1.jpg,a\n2.jpg,\n"}, keep_unlabelled=True)
    assert counts(catalogue) == {"a": 1, None: 1}


@pytest.mark.parametrize(
    ("photos", "table", "cause"),
    [
        ("cat/1.jpg|dog/2.jpg", "file,label\n1.jpg,dog\n2.jpg,dog\n", "class_from"),
        ("cat/1.jpg|cat/2.jpg|dog/3.jpg", "file,author\n1.jpg,Al\n2.jpg,Bo\n3.jpg,Al\n", "class_from"),
        (FLAT, "file,label,class\n1.jpg,a,b\n", "class_column"),
        (FLAT, "Datei,Ware,Regal\n1.jpg,a,b\n", "class_column"),
        (FLAT, "file,a,A\n1.jpg,1,0\n2.jpg,0,1\n", "letter case"),
        (FLAT, "file,product,sku\n1.jpg,,7\n", "It has no class"),
        (FLAT, "file,label,xmin,ymin,width,height\n1.jpg,a,1,2,3,4\n", "no column xmax"),
        (FLAT, "front,back\n1.jpg,2.jpg\n", "class_column"),
        (FLAT, "file,price\n1.jpg,1.95\n", "class_column"),
        (FLAT, "file,label\n1.jpg,Milk, whole\n", "Line 2 .* more cells"),
        (FLAT, 'file,label\n1.jpg,"Milk\n2.jpg,Cream\n', "Line 2 .* quote"),
        ("day1/1.jpg|day2/1.jpg", "file,label\n1.jpg,a\n", "whole path"),
        ("Autumn/1.jpg", "file,label\nx.png,a\n", "labels.csv was not used"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(photos, table, cause):
    with pytest.raises(InputError, match=cause):
        read(photos, {"labels.csv": table})


@pytest.mark.parametrize(("photos", "heading"), [("1.jpg|2.jpg", "Class"), ("a/1.jpg|b/2.jpg", "Price")])
def test_a_table_gives_boxes_whether_or_not_it_gives_the_classes(photos, heading):
    rows = ["1.jpg;64;64;{};40;1;2;30,4", "1.jpg;64;64;{};9;5;6;7", "2.jpg;64;64;{};;;;"]
    cells = "aab" if heading == "Class" else ["1,95"] * 3
    table = f"File;Width;Height;{heading};Y Max;xmin;ymin;x_max\n" + "\n".join(map(str.format, rows, cells))
    catalogue = read(photos, {"t.csv": table})
    boxes = [(entry.label, entry.box) for entry in catalogue.entries]
    assert boxes == [("a", (1, 2, 30, 40)), ("a", (5, 6, 7, 9)), ("b", None)]
    assert "Width" not in metadata(catalogue)["a"]


@pytest.mark.parametrize(
    ("edges", "cause"),
    [("9,1,5,5", "reversed"), ("5,1,5,5", "empty"), ("1,2,3,", "four numbers"), ('1,2,"1,234",9', "four numbers")],
)
def test_a_bad_box_is_refused_with_its_line(edges, cause):
    with pytest.raises(InputError, match=f"Line 2 of t.csv .* {cause}"):
        read("1.jpg", {"t.csv": f"file,label,xmin,ymin,xmax,ymax\n1.jpg,a,{edges}\n"})


def test_the_column_of_classes_can_be_named():
    catalogue = read("1.jpg", {"t.csv": "Datei,Ware,Regal\n1.jpg,a,b\n"}, class_column="ware")
    assert metadata(catalogue) == {"a": {"Regal": "b"}}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_table_in_another_encoding_is_refused_until_that_is_named(encoding):
    tables = {"labels.csv": "file,label\n1.jpg,Crème\n".encode(encoding)}
    with pytest.raises(InputError, match="`encoding`"):
        read("1.jpg", tables)
    assert counts(read("1.jpg", tables, encoding=encoding)) == {"Crème": 1}


@pytest.mark.parametrize("encoding", ["klingon", "hex", "", "a\0"])
def test_an_unknown_encoding_is_refused(encoding):
    with pytest.raises(InputError, match="no `encoding`"):
        read("a/1.jpg", encoding=encoding)


def test_unmarked_names_in_a_zip_are_utf8_unless_another_encoding_is_named():
    files = files_of("牛奶/1.jpg|果汁/2.jpg")
    expected = {"牛奶": 1, "果汁": 1}
    assert counts(read_catalogue(ZipSource(zipped(files, "utf-8")))) == expected
    assert counts(read_catalogue(ZipSource(zipped(files, "gbk"), "gbk"))) == expected
    assert counts(read_catalogue(ZipSource(zipped(files), "gbk"))) == expected
    with pytest.raises(InputError, match="`encoding`"):
        ZipSource(zipped(files, "gbk"))


def test_names_that_are_wrongly_marked_as_utf8_count_as_unmarked():
    file = zipped(files_of("牛奶/1.jpg|果汁/2.jpg"), "gbk", flags=0x800)
    with pytest.raises(InputError, match="`encoding`"):
        ZipSource(file)
    assert ZipSource(file, "gbk").read(PurePosixPath("果汁/2.jpg")) == "果汁/2.jpg".encode()


def test_the_manifest_of_release_0_1_0_gives_the_real_names():
    manifest = {
        "format": 1,
        "classes": {"AC_DC": "AC/DC", "empty": "empty", ".negatives": None},
        "filenames": {"AC_DC/a (2).jpg": "a.jpg"},
    }
    catalogue = read("x/AC_DC/a (2).jpg|x/.negatives/1.jpg", {"x/geoshot-manifest.json": json.dumps(manifest)})
    assert [(entry.label, entry.original_name) for entry in catalogue.entries] == [("AC/DC", "a.jpg"), (None, None)]
    assert catalogue.classes["empty"].keep_empty


def test_a_path_may_lead_into_a_zip(tmp_path):
    (tmp_path / "photos.zip").write_bytes(zipped(files_of("cat/1.jpg")).getvalue())
    assert read_photo(str(tmp_path / "photos.zip" / PurePosixPath("cat/1.jpg"))) == b"cat/1.jpg"
