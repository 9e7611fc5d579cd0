import errno
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

from cardie_jax.enhancing.router import Router
from cardie_jax.errors import UserError
from cardie_jax.files.writing import write_bytes
from cardie_jax.models.recognition import resnet
from cardie_jax.robustness.grid import Grid
from cardie_jax.tasks.adverse import adverse
from cardie_jax.tasks.route import route
from tests.support import ROUTER_V1, cardie, flat, save
from tests.tasks.labelled import (
    box_model,
    class_folders,
    coco_set,
    random_weights,
    tint_model,
)

CELL = ["condition", "enhancer"]
TINT = {"models": {"tint": tint_model}, "size": 64}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("classes"))


def test_a_users_model_loses_in_the_dark_and_wins_it_back(folders, tmp_path):
    result = adverse(folders, **TINT, conditions="dark", router=ROUTER_V1, workdir=tmp_path)
    top1 = pd.read_csv(tmp_path / "results.csv").set_index(CELL)["top1"]
    assert top1["original", "none"] == top1["dark", "equalize"] == top1["dark", "router"] == 100
    assert top1["dark", "none"] == pytest.approx(100 / 3)
    levels = result.results.set_index(CELL)[["pixel_mean", "pixel_std"]]
    np.testing.assert_allclose(levels.loc["original", "none"], 8 * levels.loc["dark", "none"])
    assert "equalize wins back 66.7 in dark" in (tmp_path / "report.html").read_text()


def test_own_conditions_and_enhancers_need_not_be_jax(folders):
    def swap(images):
        return np.asarray(images)[..., ::-1]

    def restore(images):
        return np.stack([cv2.cvtColor(image, cv2.COLOR_BGR2RGB) for image in np.asarray(images)])

    own = {"conditions": {"swap": swap, "dark:0": None}, "enhancers": {"restore": restore}}
    top1 = adverse(folders, **TINT, **own).results.set_index(CELL)["top1"]
    assert top1["swap", "none"] == pytest.approx(100 / 3)
    assert top1["swap", "restore"] == top1["dark:0", "none"] == 100


@pytest.mark.parametrize("answer", [0.0, np.nan])
def test_a_model_without_an_opinion_scores_nothing(folders, answer):
    models = {"blank": lambda images: np.full((len(images), 3), answer)}
    assert adverse(folders, models=models, conditions="", enhancers="").results["top1"].item() == 0


@pytest.mark.parametrize("resize", ["auto", "stretch"])
def test_boxes_come_back_to_their_photos(tmp_path, resize):
    settings = {
        "conditions": "dark",
        "enhancers": "auto_levels",
        "size": (128, 256),
        "resize": resize,
    }
    settings["classes"] = "person,car"
    result = adverse(**coco_set(tmp_path), models={"box": box_model}, **settings, workdir=tmp_path)
    scores = result.results.set_index(CELL)["map"]
    assert scores["original", "none"] == scores["dark", "auto_levels"] == 100
    assert scores["dark", "none"] == 0


def test_unreadable_files_are_listed_whatever_the_batches(folders, tmp_path):
    shutil.copytree(folders, tmp_path, dirs_exist_ok=True)
    (tmp_path / "blue/a.png").write_bytes(b"")
    plain = {"conditions": "none", "enhancers": ""}
    one, five = (adverse(tmp_path, **TINT, **plain, batch_size=size) for size in (1, 13))
    assert one.skipped["image"].tolist() == ["blue/a.png"]
    pd.testing.assert_frame_equal(one.results, five.results)
    with pytest.raises(UserError, match=r"blue/a\.png"):
        adverse(tmp_path, **TINT, strict=True)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights")
    random_weights(weights / "resnet18.safetensors", "resnet18", resnet.RENAMES, 3)
    return {"weights": weights, "conditions": "dark", "enhancers": "equalize", "batch_size": 3}


def test_a_single_cell_has_the_scores_that_it_has_in_a_sweep(folders, network):
    alone = adverse(folders, **network | {"conditions": "none", "enhancers": ""}).sweep
    among = adverse(folders, **network).sweep
    ((cell, record),) = alone.records.items()
    np.testing.assert_allclose(record["probability"], among.records[cell]["probability"], 1e-4)
    assert len(set(record["probability"])) > network["batch_size"]


@pytest.fixture
def scored(monkeypatch):
    """The number of cells in each batch that is scored. Appending None interrupts the second."""
    calls, score = [], Grid.score

    def counting(grid, photos, truths, cells):
        if calls[-2:-1] == [None]:
            raise KeyboardInterrupt
        calls.append(len(cells))
        return score(grid, photos, truths, cells)

    monkeypatch.setattr(Grid, "score", counting)
    return calls


def test_a_sweep_resumes_notices_changes_and_serves_route(tmp_path, network, scored):
    settings = {"inputs": class_folders(tmp_path / "in", 2), **network}
    scored.append(None)
    assert cardie("adverse", tmp_path / "a", **settings) == 130
    scored.clear()
    assert cardie("adverse", tmp_path / "a", **settings) == 0
    assert scored == [4]

    assert cardie("route", tmp_path / "r", **settings, reuse=tmp_path / "a", folds=2) == 0
    assert scored == [4]
    results = pd.read_csv(tmp_path / "r/results.csv")
    assert {*results["enhancer"]} == {"none", "equalize", "best_per_condition", "router"}

    save(tmp_path / "in/red/red1.png", flat(200))
    settings |= {"router": tmp_path / "r", "reuse": tmp_path / "a", "compare": tmp_path / "a"}
    assert cardie("adverse", tmp_path / "b", **settings) == 0
    assert scored == [4, 2, 6]


def test_a_file_that_fails_to_open_once_is_skipped_only_in_that_run(tmp_path, network, monkeypatch):
    inputs, read_bytes = class_folders(tmp_path / "in", 2), Path.read_bytes

    def sweep(failing="", **changes):
        def read(path):
            if path.name == failing:
                raise OSError(errno.EIO, "Input/output error")
            return read_bytes(path)

        monkeypatch.setattr(Path, "read_bytes", read)
        return adverse(inputs, **network | changes, workdir=tmp_path / "run", overwrite=True)

    assert sweep("red0.png").skipped["image"].tolist() == ["red/red0.png"]
    with pytest.raises(UserError, match=r"red0\.png"):
        sweep("red0.png", strict=True)
    whole = sweep()
    assert whole.skipped.empty and len(whole.images) == 6

    wider = sweep("blue1.png", enhancers="equalize,auto_gamma")
    assert wider.skipped["image"].tolist() == ["blue/blue1.png"]
    for cell, record in whole.sweep.records.items():
        expected = np.delete(record["pixel_mean"], 1)
        np.testing.assert_array_equal(wider.sweep.records[cell]["pixel_mean"], expected)


DETECTOR = """\
model,family,condition,enhancer,map,images
yolov5n,yolov5,original,none,28.5,8
yolov5n,yolov5,original,equalize,26.25,8
"""


def test_compare_reads_results_that_a_spreadsheet_saved(folders, tmp_path):
    def report(name, text):
        write_bytes(tmp_path / name / "results.csv", text.encode())
        settings = {"conditions": "", "enhancers": "equalize", "compare": tmp_path / name}
        adverse(folders, **TINT, **settings, workdir=tmp_path / "out")
        return (tmp_path / "out/report.html").read_text()

    saved = DETECTOR.replace(",", ";").replace(".", ",").replace("map", "mAP").replace("\n", "\r\n")
    clean = report("clean", DETECTOR)
    assert "By task." in clean
    assert report("saved", "\ufeffMy results\r\n" + saved) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a row of column titles"),
        ("arm,psnr\nnone,20\n", "no column top1 or map"),
        (DETECTOR.replace("28.5", "#VALUE!"), "line 2: '#VALUE!' under 'map' is not a number"),
        (DETECTOR + "Total,,,,54.75,16\n", "line 4: '' under 'family' is missing"),
    ],
)
def test_unclear_results_to_compare_name_the_cause(folders, tmp_path, text, message):
    (tmp_path / "results.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        adverse(folders, **TINT, compare=tmp_path)


def test_batch_statistics_hide_darkness(folders, network):
    settings = network | {"enhancers": "", "limit": 3}
    records = adverse(folders, preset="adverse_paper", **settings).sweep.records
    light, dim = (record["probability"] for record in records.values())
    np.testing.assert_allclose(dim, light, rtol=0.05)
    assert np.ptp(light) > 0.01


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("adverse", {"models": "resnet19"}, "resnet18"),
        ("adverse", {"models": "yolov5n"}, "needs labels with boxes"),
        ("adverse", {"conditions": "fog:thick"}, "not a number"),
        ("adverse", {"conditions": "fog:-1"}, "out of range"),
        ("adverse", {"enhancers": "he"}, "equalize"),
        ("adverse", {"size": "big"}, "size=640"),
        ("adverse", {"mean": "1,2"}, "one or three"),
        ("adverse", {"conditions": "clahe"}, "night"),
        ("adverse", {"weights": "nowhere.pth"}, "nowhere.pth"),
        ("adverse", {"router": "nowhere.json"}, "router.json"),
        ("adverse", {"dataset": "imagenet2012"}, "not both"),
        ("route", {"batch_statistics": True}, "unset it"),
        ("route", {"unseen": "fog"}, "fitted on fog"),
        ("route", {"limit": 2}, "5 folds"),
    ],
)
def test_a_mistake_ends_in_one_line(folders, tmp_path, capsys, preset, settings, message):
    assert cardie(preset, tmp_path / "out", inputs=folders, **settings) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_yolov5n_finds_cocos_objects(data):
    coco = {"labels": data / "coco/annotations/instances_val2017.json", "weights": data / "weights"}
    result = adverse(data / "coco/val2017", **coco, conditions="fog", enhancers="", limit=8)
    clear, foggy = result.results["map"]
    assert clear > 25 > foggy


def test_labels_that_are_not_the_models_classes_get_a_cause_and_no_advice(folders):
    wrong = {"classes": "green,red,blue", "conditions": "dark", "enhancers": "equalize"}
    [finding] = adverse(folders, **TINT, **wrong).report().findings
    assert "no better than chance" in finding and "class_map" in finding


def test_the_users_scenes_count_once(folders):
    plain = {"conditions": "none", "enhancers": "none"}
    assert adverse(folders, **TINT, **plain, scenes="(.*)/").images["scene"].nunique() == 3


def test_a_detectors_classes_must_be_named_if_their_order_is_in_doubt(tmp_path):
    settings = {"models": {"box": box_model}, "conditions": "none", "enhancers": "none"}
    settings |= {"size": (128, 256), **coco_set(tmp_path)}
    with pytest.raises(UserError, match="classes"):
        adverse(**settings)
    with pytest.raises(UserError, match="scores 2 classes, but 80"):
        adverse(**settings, classes="coco")
    assert adverse(**settings, classes="car,person").results["map"].item() == 0


def test_a_router_of_the_users_functions_is_fitted_saved_and_loaded(tmp_path):
    def lift(images):
        return np.minimum(np.asarray(images) / 32, 1)

    own = {**TINT, "conditions": "dark", "enhancers": {"lift": lift}}
    result = route(
        class_folders(tmp_path / "in", 8), **own, folds=4, batch_size=12, workdir=tmp_path / "run"
    )
    assert result.results.set_index(CELL)["top1"]["dark", "router"] == 100
    assert "iframe" in result._repr_html_()
    with pytest.raises(UserError, match="your function 'lift'"):
        Router.load(tmp_path / "run")
    dim = flat((20, 5, 5))
    np.testing.assert_array_equal(
        Router.load(tmp_path / "run", {"lift": lift})(dim), flat((159, 40, 40))
    )


def test_images_that_a_router_was_fitted_on_are_set_apart(folders, tmp_path):
    own = {**TINT, "conditions": "dark", "enhancers": "equalize"}
    route(folders, **own, folds=2, limit=8, batch_size=4, workdir=tmp_path)
    result = adverse(folders, **own, batch_size=4, router=tmp_path / "router.json")
    assert {*result.results["images"]} == {4}
    assert "the scenes of 8 images" in result.report().preface
    named = adverse(folders, **own | {"enhancers": {"mine": tmp_path}}, batch_size=4)
    assert {*named.results["images"]} == {4}
