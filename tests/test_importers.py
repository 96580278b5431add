"""Other tools' exports, each as a folder and as a zip. A file's content is its own name, to tell which was read."""

import json
import unicodedata
import zipfile
from contextlib import ExitStack

import pytest
from PIL import Image

from nightschool import BadInput
from nightschool.importers.finding import find_items
from nightschool.importers.options import Options
from tests.pictures import saved


def lines(*objects):
    return "".join(json.dumps(own) + "\n" for own in objects)


def images(*names):
    return {name: name for name in names}


@pytest.fixture(params=["folder", "zip", "zip of a folder"])
def read(request, tmp_path_factory):
    """Return each item's content, label and split."""

    def read(files, **options):
        root = tmp_path_factory.mktemp("export")
        if request.param == "folder":
            for name, content in files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            with zipfile.ZipFile(root := root / "export.zip", "w") as archive:
                for name, content in files.items():
                    archive.writestr(name if request.param == "zip" else f"export/{name}", content)
        with ExitStack() as stack:
            read.found = find_items([root], stack, Options(**options))
            return sorted((content_of(item), item.label, item.fields.get("split")) for item in read.found.items)

    return read


def content_of(item):
    try:
        with item.open() as file:
            data = file.read()
    except BadInput as error:
        return str(error)
    return data if data.startswith(b"\x89PNG") else data.decode()


@pytest.mark.parametrize(
    "names", [("train", "valid", "test"), ("Training", "val", "Testing"), ("seg_train", "dev", "seg_test")]
)
def test_split_folders_are_splits_and_validation_trains(read, names):
    paths = [f"{names[0]}/cat/1.jpg", f"{names[1]}/dog/2.jpg", f"{names[2]}/cat/3.jpg"]
    expected = zip(paths, ["cat", "dog", "cat"], ["train", "train", "test"], strict=True)
    assert read(images(*paths) | {"README.dataset.txt": "", "data.yaml": ""}) == sorted(expected)


def test_flat_splits_give_no_labels_and_say_why(read):
    files = images("train/1.jpg", "test/2.jpg")
    assert read(files) == [("train/1.jpg", None, "train")]
    assert "--label-from top" in read.found.notes[0]


def test_a_train_beside_a_bus_is_a_label(read):
    assert read(images("bus/1.jpg", "train/2.jpg")) == [("bus/1.jpg", "bus", None), ("train/2.jpg", "train", None)]


def test_a_label_called_train_inside_a_split(read):
    found = read(images("train/bus/1.jpg", "train/train/2.jpg", "test/train/3.jpg"))
    assert [own[1:] for own in found] == [("train", "test"), ("bus", "train"), ("train", "train")]


def test_kaggles_table_beside_flat_splits(read):
    files = images("train/1.jpg", "train/2.jpg", "test/1.jpg") | {
        "train.csv": "image,label\n1.jpg,cat\n2.jpg,dog\n",
        "sample_submission.csv": "image,label\n1.jpg,dog\n",
    }
    assert read(files) == [("train/1.jpg", "cat", "train"), ("train/2.jpg", "dog", "train")]


def test_yolos_boxes_are_refused(read):
    with pytest.raises(BadInput, match="COCO"):
        read(images("train/images/1.jpg", "test/images/2.jpg") | {"train/labels/1.txt": "0 .5 .5 1 1"})


def test_roboflows_columns_of_zeros_and_ones(read):
    files = images("train/a.jpg", "train/b.jpg", "test/a.jpg") | {
        "train/_classes.csv": "filename, Unlabeled, barcode, label\na.jpg, 0, 1, 0\nb.jpg, 0, 0, 1\n",
        "test/_classes.csv": "filename, label\na.jpg, 1\n",
    }
    assert read(files) == [
        ("test/a.jpg", "label", "test"),
        ("train/a.jpg", "barcode", "train"),
        ("train/b.jpg", "label", "train"),
    ]


def test_several_labels_need_a_choice(read):
    files = images("a.jpg", "b.jpg") | {"_classes.csv": "filename,ripe,big\na.jpg,1,1\nb.jpg,1,0\n"}
    with pytest.raises(BadInput, match=r"a\.jpg: 'big', 'ripe'.*--several"):
        read(files)
    assert read(files, several="skip") == [("b.jpg", "ripe", None)]
    assert read(files, several="join") == [("a.jpg", "big + ripe", None), ("b.jpg", "ripe", None)]


@pytest.mark.parametrize(
    "metadata",
    [
        {"train/metadata.csv": "file_name,label\nx/a.jpg,cat\ny/b.jpg,7\n"},
        {"train/metadata.jsonl": lines({"file_name": "x/a.jpg", "label": "cat"}, {"file_name": "y/b.jpg", "label": 7})},
    ],
)
def test_hugging_faces_metadata_goes_before_the_folders(read, metadata):
    found = read(images("train/x/a.jpg", "train/y/b.jpg") | metadata)
    assert found == [("train/x/a.jpg", "cat", "train"), ("train/y/b.jpg", "7", "train")]


def test_a_label_in_another_column_is_named(read):
    files = images("a.jpg") | {"metadata.jsonl": lines({"file_name": "a.jpg", "breed": "pug", "text": "A dog"})}
    assert read(files)[0][1] in (None, "export")  # a zip's only folder is a label
    assert "--label-column" in read.found.notes[0]
    assert read(files, label_column="breed") == [("a.jpg", "pug", None)]


def test_teachable_machines_project(read):
    files = images("Class 1-!-0.jpg", "a/b-!-0.jpg")
    assert [own[1] for own in read(files | {"manifest.json": '{"type": "image"}'})] == ["Class 1", "a/b"]
    with pytest.raises(BadInput, match="'pose'"):
        read(files | {"manifest.json": '{"type": "pose"}'})


def task(address, *choices, cancelled=False):
    results = [
        [{"from_name": "kind", "to_name": "image", "type": "choices", "value": {"choices": [c]}}] for c in choices
    ]
    return {"data": {"image": address}, "annotations": [{"result": own, "was_cancelled": cancelled} for own in results]}


UPLOADED, STORED = "/data/upload/3/1a2b3c4d-my_cat.jpg", "/data/local-files/?d=pets/dog%201.jpg"


@pytest.mark.parametrize(
    "export",
    [
        {"project.json": json.dumps([task(UPLOADED, "cat", "cat"), task(STORED, "dog")])},
        {
            "project.csv": "annotation_id,annotator,created_at,id,image,kind,lead_time,updated_at\n"
            f"1,1,2026-01-01,1,{UPLOADED},cat,1.5,2026-01-01\n2,1,2026-01-01,2,{STORED},dog,2,2026-01-01\n"
        },
        {
            "project.json": json.dumps(
                [
                    {"image": address, "id": 1, "kind": label, "annotator": 1, "annotation_id": 1}
                    for address, label in ((UPLOADED, "cat"), (STORED, "dog"))
                ]
            )
        },
    ],
    ids=["json", "csv", "json-min"],
)
def test_label_studio(read, export):
    found = read(images("images/my cat.jpg", "pets/dog 1.jpg") | export)
    assert found == [("images/my cat.jpg", "cat", None), ("pets/dog 1.jpg", "dog", None)]


def test_annotators_who_differ_are_not_guessed_between_and_a_cancelled_one_has_no_say(read):
    with pytest.raises(BadInput, match="--several"):
        read(images("my_cat.jpg") | {"p.json": json.dumps([task(UPLOADED, "cat", "dog")])})
    cancelled = {"p.json": json.dumps([task(UPLOADED, "cat", cancelled=True)])}
    assert read(images("my_cat.jpg") | cancelled) == [("my_cat.jpg", None, None)]


def annotated(uri, label, use):
    uses = {"aiplatform.googleapis.com/ml_use": use}
    return {"imageGcsUri": uri, "classificationAnnotation": {"displayName": label}, "dataItemResourceLabels": uses}


@pytest.mark.parametrize(
    "export",
    [
        {"all.csv": "VALIDATION,gs://bucket/pets/a/1.jpg,cat\ntest,gs://bucket/pets/b/1.jpg,dog\n"},
        {
            "all.jsonl": lines(
                annotated("gs://bucket/pets/a/1.jpg", "cat", "training"),
                annotated("gs://bucket/pets/b/1.jpg", "dog", "test"),
            )
        },
    ],
)
def test_vertex_ai(read, export):
    assert read(images("a/1.jpg", "b/1.jpg") | export) == [("a/1.jpg", "cat", "train"), ("b/1.jpg", "dog", "test")]


def test_one_file_is_not_guessed_for_two_names_and_nothing_is_fetched(read):
    listed = "gs://bucket/a/1.jpg,cat\ngs://bucket/b/1.jpg,dog\ngs://bucket/c/2.jpg,dog\n"
    reasons = [own[0] for own in read(images("1.jpg") | {"all.csv": listed})]
    assert ["could be it" in reason for reason in reasons] == [True, True, False]
    assert "nothing is fetched" in reasons[2]
    assert len(read.found.missing) == 3


@pytest.mark.parametrize(("address", "name"), [("originalImageUri", "tagName"), ("original_image_uri", "tag_name")])
def test_custom_visions_listing(read, address, name):
    listing = [
        {"id": "0a-1", address: "https://store.example/o-0a1?sig=x", "tags": [{name: "cat"}]},
        {"id": "0b-2", address: "https://store.example/o-0b2?sig=x", "tags": [{name: "dog"}]},
    ]
    found = read(images("images/0a-1.jpg", "o-0b2") | {"tagged.json": json.dumps(listing)})
    assert found == [("images/0a-1.jpg", "cat", None), ("o-0b2", "dog", None)]


def test_each_of_cocos_boxes_is_cut_out(read, tmp_path):
    picture = Image.new("RGB", (40, 20), "red")
    picture.paste("blue", (20, 0, 40, 20))
    boxes = [([0, 0, 20, 10], 1, 0), ([20.2, 5, 99, 99], 2, 0), ([0, 0, 40, 20], 1, 1)]
    coco = {
        "images": [{"id": 5, "file_name": "a.png", "width": 40, "height": 20}],
        "categories": [{"id": 1, "name": "red"}, {"id": 2, "name": "blue"}],
        "annotations": [{"image_id": 5, "bbox": b, "category_id": c, "iscrowd": crowd} for b, c, crowd in boxes],
    }
    cuts = {}
    for data, label, split in read({"test/a.png": saved(picture), "test/_annotations.coco.json": json.dumps(coco)}):
        (tmp_path / "cut.png").write_bytes(data)
        with Image.open(tmp_path / "cut.png") as cut:
            cuts[label] = (cut.getcolors(), split)
    assert cuts == {"red": ([(200, (255, 0, 0))], "test"), "blue": ([(300, (0, 0, 255))], "test")}


@pytest.mark.parametrize(("on_disk", "listed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_name_in_the_other_unicode_form(read, on_disk, listed):
    files = {unicodedata.normalize(on_disk, "thé/crème.jpg"): "found"}
    table = {"labels.csv": unicodedata.normalize(listed, "path,label\nthé/crème.jpg,crème\n")}
    assert read(files | table) == [("found", "crème", None)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[{"imageGcsUri": "gs://b/a.jpg"}, {}]', "lacks 'imageGcsUri'"),
        ('[{"id": "a", "tags": [{"tagName": null}]}]', "not as its tool"),
        ('[{"id": "a", "tags": [', "is not JSON"),
    ],
)
def test_a_damaged_export_is_refused(read, text, words):
    with pytest.raises(BadInput, match=words):
        read(images("a.jpg") | {"all.json": text})
