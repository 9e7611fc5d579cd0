import json

import numpy as np
import pytest
import tensorflow_datasets as tfds

from cardie_jax.data.classes import COCO_CLASSES, class_indices
from cardie_jax.data.labelled_sets import LabelSettings, open_labelled
from cardie_jax.data.labels import read_labels
from cardie_jax.errors import UserError
from cardie_jax.files.decoders import UnreadableImage
from tests.support import flat, save
from tests.tasks.labelled import class_folders, coco_set, prepare_tfds


def labelled(**settings):
    return open_labelled(
        LabelSettings(**{k: v if k == "limit" else str(v) for k, v in settings.items()})
    )


def test_folders_name_the_classes_and_a_limit_reaches_them_all(tmp_path):
    save(class_folders(tmp_path) / "stray.png", flat(9))
    classes, truths, skipped, _ = labelled(inputs=tmp_path, limit=3).labels
    assert classes == ("blue", "green", "red")
    assert truths == {"blue/blue2.png": 0, "green/green2.png": 1, "red/red2.png": 2}
    assert [image for image, _ in skipped] == ["stray.png"]


def test_a_table_is_joined_by_name_and_its_gaps_are_listed(tmp_path):
    for name in "abc":
        save(tmp_path / f"{name}.png", flat(9))
    table = tmp_path / "labels.csv"
    table.write_text(
        "\ufeffFile;Label;note\r\nD:\\val\\B.JPG;7.0;x\r\na.png;12;y\r\ngone.png;1;z\r\n"
    )
    classes, truths, skipped, _ = labelled(inputs=tmp_path, labels=table).labels
    assert {name: classes[index] for name, index in truths.items()} == {"a.png": "12", "b.png": "7"}
    assert [image for image, _ in skipped] == ["c.png", "labels.csv"]


def labels_in(folder, cells):
    rows = [f"{name}.png;{cell}" for name, cell in zip("abc", cells, strict=True)]
    (folder / "labels.csv").write_text("\n".join(["image;label", *rows]))
    return read_labels(str(folder / "labels.csv"), ["a.png", "b.png", "c.png"])


@pytest.mark.parametrize(
    ("cells", "classes"),
    [(["0.000", "1.000", "12.000"], ("0", "1", "12")), (["10", "2", "Q"], ("10", "2", "Q"))],
)
def test_labels_may_have_decimals_or_mix_numbers_and_names(tmp_path, cells, classes):
    assert labels_in(tmp_path, cells).classes == classes


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["", "", ""], "No image has a label"),
        (["cat", "#REF!", "dog"], "line 3: '#REF!' under 'label' is a spreadsheet's error"),
        *[(["7", "", f"1{mark}281"], "line 4: .* in plain digits") for mark in ",.\xa0"],
    ],
)
def test_unclear_labels_name_the_cause(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        labels_in(tmp_path, cells)


def test_images_without_any_labels_are_refused(tmp_path):
    save(tmp_path / "a.png", flat(9))
    with pytest.raises(UserError, match="folder for each class"):
        labelled(inputs=tmp_path)


@pytest.mark.parametrize(
    ("classes", "outputs", "expected"),
    [
        (["12", "7"], 1000, [12, 7]),
        (["n01440764", "n02951358"], 1000, [0, 472]),
        (["cat", "dog"], 2, [0, 1]),
        (["Dog", "person"], COCO_CLASSES, [16, 0]),
    ],
)
def test_classes_find_their_outputs(classes, outputs, expected):
    assert class_indices(classes, outputs, "net").tolist() == expected


@pytest.mark.parametrize("classes", [["1000"], ["cat", "dog"], ["n00000000"]])
def test_classes_that_a_model_lacks_are_refused(classes):
    with pytest.raises(UserError, match=classes[0]):
        class_indices(classes, 1000, "net")


def test_the_detectors_classes_are_cocos(data):
    path = data / "coco/annotations/instances_val2017.json"
    assert labelled(inputs=data / "coco/val2017", labels=path).labels.classes == COCO_CLASSES


def test_coco_boxes_are_fractions_of_an_image_of_the_right_shape(tmp_path):
    images = labelled(**coco_set(tmp_path))
    assert (images.task, images.labels.classes) == ("detection", ("car",))
    truth = images.labels.truths["0.png"]
    assert truth.boxes.tolist() == [[10 / 64, 4 / 32, 34 / 64, 24 / 32]]
    assert truth.classes.tolist() == [0]
    save(tmp_path / "images/0.png", flat(9, (64, 32)))
    with pytest.raises(UnreadableImage, match="32×64"):
        images.read("0.png")


@pytest.mark.parametrize("text", ["{", "[]", '{"images": []}', None])
def test_broken_annotations_are_refused(tmp_path, text):
    settings = coco_set(tmp_path)
    content = json.loads(settings["labels"].read_text())
    content["annotations"][0]["bbox"] = [1, 2]
    settings["labels"].write_text(text or json.dumps(content))
    with pytest.raises(UserError, match="not in COCO's format"):
        labelled(**settings)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_annotations_as_windows_and_converters_write_them(tmp_path, encoding):
    image = {"id": 7, "file_name": "val\\café.jpg", "width": "64", "height": 32.0}
    box = {"image_id": "7", "category_id": 10.0, "bbox": ["16", 8, 16, 8], "iscrowd": "0"}
    categories = [{"id": "10", "name": "bus"}, {"id": "3", "name": "car"}]
    content = {"images": [image], "annotations": [box], "categories": categories}
    path = tmp_path / "BOXES.JSON"
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    classes, truths, *_ = read_labels(str(path), ["café.jpg"])
    assert classes == ("bus",)
    found = [part.tolist() for part in truths["café.jpg"][:3]]
    assert found == [[[0.25, 0.25, 0.5, 0.5]], [0], [False]]


@pytest.mark.parametrize(
    ("part", "change"), [("annotations", {"bbox": [None, 1, 2, 3]}), ("images", {"height": 0})]
)
def test_a_box_or_size_without_a_number_names_its_image(tmp_path, part, change):
    settings = coco_set(tmp_path)
    content = json.loads(settings["labels"].read_text())
    content[part][1] |= change
    settings["labels"].write_text(json.dumps(content))
    with pytest.raises(UserError, match=r"1\.png lacks a number"):
        labelled(**settings)


def test_images_without_any_box_have_no_map(tmp_path):
    settings = coco_set(tmp_path)
    content = json.loads(settings["labels"].read_text())
    settings["labels"].write_text(json.dumps(content | {"annotations": content["annotations"][:1]}))
    assert len(labelled(**settings).names) == 3
    with pytest.raises(UserError, match="no labels or boxes"):
        labelled(**settings, limit=1)


def test_a_prepared_set_of_classes(tmp_path, photo):
    label = tfds.features.ClassLabel(names=["n01440764", "n02951358"])
    splits = {"validation": [(photo, {"label": 1})], "test": [(photo, {"label": -1})]}
    prepare_tfds(tmp_path, {"label": label}, splits)
    images = labelled(dataset="theirs", data_dir=tmp_path)
    assert images.labels[:2] == (tuple(label.names), {"validation/0": 1})
    np.testing.assert_array_equal(images.read("validation/0"), photo)
    with pytest.raises(UserError, match="no labels"):
        labelled(dataset="theirs", data_dir=tmp_path, split="test")


def test_a_prepared_set_of_objects(tmp_path, photo):
    label = tfds.features.ClassLabel(names=["person", "car"])
    each = {"bbox": tfds.features.BBoxFeature(), "label": label, "is_crowd": np.bool_}
    box = tfds.features.BBox(ymin=0.125, xmin=0.25, ymax=0.5, xmax=0.75)
    rows = [(photo, {"objects": o}) for o in ([{"bbox": box, "label": 1, "is_crowd": True}], [])]
    folder = prepare_tfds(tmp_path, {"objects": tfds.features.Sequence(each)}, {"validation": rows})
    full, empty = labelled(dataset=folder).labels.truths.values()
    assert [part.tolist() for part in full[:3]] == [[[0.25, 0.125, 0.75, 0.5]], [0], [True]]
    assert empty.boxes.shape == (0, 4)
