import json
import re
import shutil

import numpy as np
import pytest

from cardie_jax.data.classes import COCO_CLASSES, class_indices, class_names
from cardie_jax.data.labelled_sets import LabelSettings, open_labelled
from cardie_jax.errors import UserError
from tests.support import flat, save

BOX = "0.5 0.5 0.5 0.5"
CORNERS = [0.25, 0.25, 0.75, 0.75]


def write(root, files):
    for name, text in files.items():
        if name.endswith((".png", ".jpg")):
            save(root / name, flat(9, (48, 64)))
        else:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text.encode())


def images(*names):
    return dict.fromkeys(names, "")


def labels_of(root, inputs, labels, class_map=""):
    settings = LabelSettings(inputs=str(root / inputs), labels=str(root / labels))
    settings.class_map = class_map
    return open_labelled(settings).labels


def classes_by_image(labels):
    return {name: labels.classes[index] for name, index in labels.truths.items()}


def boxes_by_image(labels):
    return {
        name: [(labels.classes[c], box) for c, box in zip(t.classes, t.boxes.tolist(), strict=True)]
        for name, t in labels.truths.items()
    }


def advice(error, setting="class_map"):
    return [value.rstrip(".,") for value in re.findall(rf"{setting}=(\S+)", str(error.value))]


def voc(*names, size="<width>64</width><height>48</height>", extra=""):
    box = "<bndbox><xmin>16</xmin><ymin>12.0</ymin><xmax>48</xmax><ymax> 36 </ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{extra}{box}</object>" for name in names)
    return f"<annotation><filename>old.jpg</filename><size>{size}</size>{objects}</annotation>"


def coco(categories, used):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}],
            "categories": [{"id": id_, "name": name} for id_, name in categories.items()],
            "annotations": [
                {"image_id": 1, "category_id": id_, "bbox": [16, 12, 32, 24]} for id_ in used
            ],
        }
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("yes no yes", "yes no yes"),
        ("1.1 1.10 NA", "1.1 1.10 NA"),
        ("NA EU null", "NA EU null"),
        ("1e3 1000 inf", "1e3 1000 inf"),
        ("07 7 A", "07 7 A"),
        ("TRUE FALSE 1", "1 0 1"),
        ("007 8.0 NA", "7 8"),
        ("7.0e+00 9.99e+02 0e+00", "7 999 0"),
    ],
)
def test_a_label_stays_the_text_that_was_written(tmp_path, cells, expected):
    rows = [f"{name}.png,{cell}" for name, cell in zip("abc", cells.split(), strict=True)]
    write(tmp_path, images("in/a.png", "in/b.png", "in/c.png"))
    write(tmp_path, {"t.csv": "\n".join(["image,label", *rows])})
    assert list(classes_by_image(labels_of(tmp_path, "in", "t.csv")).values()) == expected.split()


@pytest.mark.parametrize(
    ("inputs", "rows", "expected"),
    [
        ("set", "train/1.png,a\nval/2.png,b", {"val/2.png": "b"}),
        ("set", "D:\\x\\train\\1.png,a\nD:\\x\\val\\2.png,b", {"val/2.png": "b"}),
        ("set/val", "train/1.png,a\nval/2.png,b", {"2.png": "b"}),
        ("set/val", "train/1.png,a\nval/1.png,c\nval/2.png,b", {"1.png": "c", "2.png": "b"}),
        ("set/val", "elsewhere/1.png,a\nelsewhere/2.png,b", {"1.png": "a", "2.png": "b"}),
        ("set/val", "validation/1.png,a", {"1.png": "a"}),
        ("set/val", "train/1.png,a\ntrain/2.png,b", None),
    ],
)
def test_a_row_for_another_folder_labels_no_image(tmp_path, inputs, rows, expected):
    write(tmp_path, images("set/val/1.png", "set/val/2.png") | {"t.csv": f"image,label\n{rows}"})
    if expected:
        assert classes_by_image(labels_of(tmp_path, inputs, "t.csv")) == expected
    else:
        with pytest.raises(UserError, match=r"train/1.png is not like val/1.png"):
            labels_of(tmp_path, inputs, "t.csv")


@pytest.mark.parametrize(
    "text",
    [
        "v 1.JPEG 0\r\nv2.JPEG  472\r\n\r\n",
        "v 1.JPEG\tn01440764\t0 32 44 62\nv2.JPEG\tn02951358\t1 2 3 4\n",
        "ImageId,PredictionString\nv2,n02951358 85 1 499 272 \nv 1,n01440764 1 2 3 4 n01440764 5",
    ],
)
def test_imagenets_usual_lists(tmp_path, text):
    write(tmp_path, images("in/v 1.jpg", "in/v2.jpg") | {"val.txt": text})
    labels = labels_of(tmp_path, "in", "val.txt")
    assert labels.outputs_of(1000, "net")[list(labels.truths.values())].tolist() == [0, 472]


def test_the_devkits_list_is_refused(tmp_path):
    write(tmp_path, images("in/a.jpg", "in/b.jpg") | {"truth.txt": "490\n361\n"})
    with pytest.raises(UserError, match="LOC_val_solution"):
        labels_of(tmp_path, "in", "truth.txt")


def test_labels_that_count_from_one(tmp_path):
    write(tmp_path, images("in/a.jpg", "in/b.jpg") | {"val.txt": "a.jpg 1\nb.jpg 1000\n"})
    with pytest.raises(UserError) as error:
        labels_of(tmp_path, "in", "val.txt").outputs_of(1000, "net")
    labels = labels_of(tmp_path, "in", "val.txt", *advice(error))
    assert labels.outputs_of(1000, "net").tolist() == [0, 999]


@pytest.mark.parametrize(
    ("inputs", "labels"),
    [
        ("images/val", "data.yaml"),
        ("images/val", "labels/val"),
        ("images/val", "labels"),
        ("images/val", "Annotations"),
        ("enhanced", "data.yaml"),
    ],
)
def test_a_box_a_polygon_and_backgrounds_in_yolo_and_voc(tmp_path, inputs, labels):
    files = images(*(f"{inputs}/{number}.jpg" for number in range(4)))
    files |= {
        "data.yaml": "path: .\nval: images/val\nnames:\n  0: no\n  1: person\n",
        "labels/val/0.txt": f"\ufeff1 {BOX}\n\n",
        "labels/val/1.txt": "1 0.25 0.25 0.75 0.25 0.5 0.75\r\n",
        "labels/val/2.txt": "",
        "labels/train/0.txt": f"0 {BOX}",
        "labels/train/3.txt": f"0 {BOX}",
        "Annotations/0.xml": voc("person"),
        "Annotations/1.xml": voc("person", size="<width>0</width><height/>"),
        "Annotations/2.xml": voc(),
        "Annotations/3.xml": voc(),
    }
    write(tmp_path, files | images("images/val/0.jpg"))
    person = [("person", CORNERS)]
    expected = {"0.jpg": person, "1.jpg": person, "2.jpg": [], "3.jpg": []}
    assert boxes_by_image(labels_of(tmp_path, inputs, labels)) == expected


def test_a_voc_file_without_a_size_is_measured_with_the_photos_bars(tmp_path):
    save(tmp_path / "images/a.png", np.pad(flat(90, (32, 64)), ((8, 8), (0, 0), (0, 0))))
    write(tmp_path, {"Annotations/a.xml": voc("person", size="")})
    labels = labels_of(tmp_path, "images", "Annotations")
    assert boxes_by_image(labels) == {"a.png": [("person", CORNERS)]}


@pytest.mark.parametrize("inputs", ["valid/images", "valid", "."])
def test_roboflows_yolo_layout(tmp_path, inputs):
    names = "val: ../valid/images\nnc: 2\nnames: ['1.10', car]\n"
    files = {"data.yaml": names, "valid/labels/a_jpg.rf.1.txt": f"0 {BOX} 0.9"}
    write(tmp_path, files | images("valid/images/a_jpg.rf.1.jpg") | {"README.roboflow.txt": "Hi"})
    found = boxes_by_image(labels_of(tmp_path, inputs, "data.yaml"))
    assert list(found.values()) == [[("1.10", CORNERS)]]


def test_images_of_another_split_are_not_backgrounds(tmp_path):
    files = {"labels/val/a.txt": f"0 {BOX}"} | images("images/val/a.jpg", "images/train/b.jpg")
    write(tmp_path, files)
    labels = labels_of(tmp_path, "images", "labels")
    assert (list(labels.truths), labels.skipped[0].image) == (["val/a.jpg"], "train/b.jpg")
    assert labels.outputs_of(COCO_CLASSES, "net").tolist() == [0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", f"0 {BOX}\n0 16 12 32 24", "line 2: its coordinates are not fractions"),
        ("a.txt", "0 0.5 0.5 nan 0.5", "not fractions"),
        ("a.txt", "0 0.5 0.5 0.5", "neither a box"),
        ("a.txt", f"2 {BOX}", "2 is not a class's number, from 0 to 1"),
        ("a.xml", "<annotation><object>", "not in VOC's format"),
        ("a.xml", voc("car").replace("16", ""), "an object has no bndbox/xmin"),
    ],
)
def test_a_broken_label_file_names_the_cause(tmp_path, name, text, message):
    write(tmp_path, images("in/a.jpg") | {f"l/{name}": text, "l/classes.txt": "car\nbus\n"})
    with pytest.raises(UserError, match=message):
        labels_of(tmp_path, "in", "l")


def test_a_difficult_object_is_neither_right_nor_wrong(tmp_path):
    write(tmp_path, images("in/a.jpg") | {"l/a.xml": voc("car", extra="<difficult>1</difficult>")})
    assert labels_of(tmp_path, "in", "l").truths["a.jpg"].crowd.tolist() == [True]


def test_numbers_without_names_or_a_zero_are_ambiguous(tmp_path):
    write(tmp_path, images("in/a.jpg") | {"l/a.txt": f"3 {BOX}\n13 {BOX}"})
    with pytest.raises(UserError, match="no names and no 0") as error:
        labels_of(tmp_path, "in", "l")
    followed = [labels_of(tmp_path, "in", "l", value) for value in advice(error)]
    assert [labels.outputs_of(COCO_CLASSES, "net").tolist() for labels in followed] == [
        [2, 11],
        [3, 13],
    ]


def test_dawn_has_the_same_boxes_in_voc_and_yolo(data):
    from_voc = boxes_by_image(labels_of(data / "dawn", "images", "Annotations"))
    from_yolo = boxes_by_image(labels_of(data / "dawn", "images", "labels", "coco_ids"))
    assert len(from_voc) == 142
    assert from_voc.keys() == from_yolo.keys()
    for name, objects in from_voc.items():
        (classes, boxes), (others, their_boxes) = zip(*objects), zip(*from_yolo[name])  # noqa: B905
        assert classes == others
        np.testing.assert_allclose(boxes, their_boxes, atol=1e-3)


@pytest.mark.parametrize(
    "categories",
    [{0: "traffic", 1: "motorcycle"}, {1: "Motorbike"}, {0: "motorcycle", 1: "motorcycle"}],
)
def test_unused_categories_and_synonyms(tmp_path, categories):
    write(tmp_path, images("in/a.png") | {"b.json": coco(categories, used=[1])})
    labels = labels_of(tmp_path, "in", "b.json")
    assert labels.outputs_of(COCO_CLASSES, "net").tolist() == [3]
    assert labels.truths["a.png"].classes.tolist() == [0]


@pytest.mark.parametrize(
    ("other", "expected"), [("road sign", [("motorcycle", CORNERS)]), ("motorbike", None)]
)
def test_the_advice_for_a_class_that_does_not_fit_works(tmp_path, other, expected):
    write(tmp_path, images("in/a.png") | {"b.json": coco({1: "motorcycle", 2: other}, [1, 2])})
    with pytest.raises(UserError, match=other) as error:
        labels_of(tmp_path, "in", "b.json").outputs_of(COCO_CLASSES, "net")
    labels = labels_of(tmp_path, "in", "b.json", *advice(error))
    assert labels.outputs_of(COCO_CLASSES, "net").tolist() == [3]
    assert boxes_by_image(labels)["a.png"] == (expected or [("motorcycle", CORNERS)] * 2)


def test_a_detector_without_names_needs_a_clear_order(tmp_path):
    files = {"clear.json": coco({1: "car", 2: "bus", 3: "cat"}, [1, 3])}
    files["unclear.json"] = coco({7: "car", 2: "bus", 5: "cat"}, [7, 2, 5])
    write(tmp_path, images("in/a.png") | files)
    assert labels_of(tmp_path, "in", "clear.json").outputs_of(3, "net").tolist() == [0, 2]
    unclear = labels_of(tmp_path, "in", "unclear.json")
    with pytest.raises(UserError, match="which class each of net's 3 outputs") as error:
        unclear.outputs_of(3, "net")
    assert unclear.outputs_of(class_names(*advice(error, "classes")), "net").tolist() == [0, 1, 2]
    assert unclear.outputs_of(class_names("car, bus, cat"), "net").tolist() == [1, 2, 0]


def test_class_map_renames_merges_and_drops_a_classifiers_classes(tmp_path):
    write(tmp_path, images("cat/a.png", "Lion/b.png", "fish/c.png"))
    labels = open_labelled(LabelSettings(inputs=str(tmp_path), class_map="lion:cat,fish:")).labels
    assert classes_by_image(labels) == {"Lion/b.png": "cat", "cat/a.png": "cat"}
    assert labels.skipped == [("fish/c.png", "class_map leaves its class out")]
    shutil.rmtree(tmp_path / "fish")
    with pytest.raises(UserError, match="class_map names 'fish'"):
        open_labelled(LabelSettings(inputs=str(tmp_path), class_map="fish:"))


def test_a_models_own_names_win_over_synonyms():
    assert class_indices(["sofa", "couch"], ["couch", "sofa"], "net").tolist() == [1, 0]
