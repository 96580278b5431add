"""Folders, zips and tables as people save them."""

import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from nightschool import BadInput
from nightschool.cli.export import folder_names, row_of
from nightschool.importers.finding import find_items
from nightschool.importers.options import LabelFrom, Options
from nightschool.importers.tables import write_table
from nightschool.text import normal_label

LABELS = st.text(st.characters(exclude_categories=["Cc", "Cs"]) | st.sampled_from("'=+-@,;\"./aA "), min_size=1)
LABELS = LABELS.map(normal_label).filter(bool)


def items_in(path, **options):
    with ExitStack() as stack:
        return find_items([path], stack, Options(**options)).items


def labels_in(path, **options):
    return [item.label for item in items_in(path, **options)]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/a.png,Café\nx/b.png,007\n",
        "\ufeffsep=;\r\nFile name;Class\r\nx\\a.png;Café\r\n;\r\nx\\b.png;007",
        'Our photos,,\n\nnote,Label ,PATH\n"a, b", Cafe\u0301, x/a.png\n,007,x/b.png\n,,\n',
        "x/a.png\tCafé\rx/b.png\t007\r",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "x").mkdir()
    (tmp_path / "x/a.png").touch()
    (tmp_path / "x/b.png").touch()
    (tmp_path / "t.csv").write_bytes(text.encode())
    rows = [(Path(item.name), item.label) for item in items_in(tmp_path / "t.csv")]
    assert rows == [(tmp_path / "x/a.png", "Café"), (tmp_path / "x/b.png", "007")]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("path,label\na.png,Café".encode("cp1252"), "--encoding"),
        (b"path,label\na.png,salt, fine", "Line 2"),
        (b'path,label\na.png,"open\nb.png,x\n', "quote"),
        (b"path,class,tag\na.png,a,b", "two columns"),
        (b"where,what\na.png,a", "headings"),
        (b"", "headings"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, data, words):
    (tmp_path / "t.csv").write_bytes(data)
    with pytest.raises(BadInput, match=words):
        labels_in(tmp_path / "t.csv")


@given(st.lists(LABELS, min_size=1, max_size=5))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_labels_survive_a_table_and_get_folders_of_their_own(tmp_path, labels):
    for number in range(len(labels)):
        (tmp_path / f"{number}.png").touch()
    write_table(tmp_path / "t.csv", [[f"{number}.png", label, "", "", ""] for number, label in enumerate(labels)])
    assert labels_in(tmp_path / "t.csv") == labels
    names = folder_names(set(labels)).values()
    assert len({name.casefold() for name in names}) == len(set(labels))
    assert all("/" not in name and not name.startswith(".") for name in names)


TRICKY = st.sampled_from(
    ["sep=", "SEP=;", "path", "label", " ", "\xa0", "\u2028", "\ufeff", "'", "=", '"', ",", ";", "|"]
)
TEXT = st.lists(TRICKY | st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=4).map("".join)
METADATA = st.dictionaries(st.text(), st.none() | st.integers() | st.text() | st.lists(st.floats(-1e300, 1e300)))


@given(
    st.lists(
        st.tuples(st.none() | TEXT.map(normal_label).filter(bool), st.none() | TEXT, st.none() | METADATA), min_size=1
    )
)
@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example([("sep=;", " padded ", None)])
def test_an_exported_table_gives_back_every_label_external_id_and_metadata(tmp_path, samples):
    folders = folder_names({label for label, *_ in samples} - {None})
    paths = [Path(folders.get(label, ""), f"{number}.png") for number, (label, *_) in enumerate(samples)]
    for path in paths:
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).touch()
    rows = [
        row_of(path, label, "train", {"external_id": external_id, "metadata": metadata})
        for path, (label, external_id, metadata) in zip(paths, samples, strict=True)
    ]
    write_table(tmp_path / "t.csv", rows)
    read = items_in(tmp_path / "t.csv")
    assert [(row.label, row.fields.get("external_id"), row.fields.get("metadata")) for row in read] == samples
    assert [Path(row.name) for row in read] == [tmp_path / path for path in paths]


def test_spaces_that_pad_every_cell_are_no_part_of_an_external_id(tmp_path):
    (tmp_path / "t.csv").write_text("path,label,external_id,metadata\na.png, apple, sku-1\n")
    assert [(row.label, row.fields) for row in items_in(tmp_path / "t.csv")] == [("apple", {"external_id": "sku-1"})]


def test_nested_folders_need_a_choice(tmp_path):
    (tmp_path / "fruit/apple").mkdir(parents=True)
    (tmp_path / "fruit/apple/1.png").touch()
    (tmp_path / "fruit/apple/again").symlink_to(tmp_path)
    with pytest.raises(BadInput, match="'fruit' or 'apple'"):
        labels_in(tmp_path)
    assert [labels_in(tmp_path, label_from=choice) for choice in LabelFrom] == [["fruit"], ["apple"]]


def test_zip_names_without_the_unicode_flag(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("all\\cafXX\\1.png", "x")
    plain = (tmp_path / "a.zip").read_bytes()
    (tmp_path / "a.zip").write_bytes(plain.replace(b"XX", "é".encode()))
    assert labels_in(tmp_path / "a.zip") == ["café"]
    (tmp_path / "a.zip").write_bytes(plain.replace(b"XX", "és".encode("cp850")))
    with pytest.raises(BadInput, match="--encoding"):
        labels_in(tmp_path / "a.zip")
    assert labels_in(tmp_path / "a.zip", encoding="cp850") == ["cafés"]
