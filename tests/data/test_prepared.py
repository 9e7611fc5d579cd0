import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tensorflow_datasets as tfds
import tifffile
from PIL import Image

from cardie_jax.data import prepared
from cardie_jax.data.crops import CropSettings, Stream
from cardie_jax.data.layouts import DatasetSettings, fivek_layout, folder_layout
from cardie_jax.data.prepared import open_dataset
from cardie_jax.data.preparing import origin_and_state
from cardie_jax.errors import UserError
from cardie_jax.files.encoding import write_image
from cardie_jax.files.reading import read_image
from cardie_jax.files.writing import write_bytes
from tests.support import ramp

PREPARED_V1 = Path(__file__).with_name("prepared_v1")
"""Written by release 0.1.0. Add a fixture for a new version; never edit this one."""


@pytest.fixture
def load(tmp_path):
    def load(inputs="", **settings):
        folders = {"inputs": inputs, "data_dir": "tfds"}
        folders |= {key: settings.pop(key) for key in ("targets", "developed") if key in settings}
        paths = {key: str(tmp_path / name) for key, name in folders.items() if name}
        return open_dataset(DatasetSettings(**paths, **settings))

    return load


def write_dng(path, photo):
    """A Bayer mosaic of the photo. Returns what the reader develops from it."""
    linear = (photo / 255) ** 2.2 * 30000
    y, x = np.indices(photo.shape[:2])
    identity = [part for value in np.eye(3, dtype=int).flat for part in (value, 1)]
    tags = [
        (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
        (33422, "B", 4, (0, 1, 1, 2)),  # CFAPattern
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (50721, "2i", 9, identity),  # ColorMatrix1
        (50728, "2I", 3, (1,) * 6),  # AsShotNeutral
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    mosaic = linear[y, x, y % 2 + x % 2].astype(np.uint16)
    tifffile.imwrite(path, mosaic, photometric="cfa", extratags=tags)
    return read_image(path)


def test_pairs_keep_sixteen_bits_and_their_order(tmp_path, load):
    ramp = np.arange(1024, dtype=np.uint16).reshape(32, 32, 1).repeat(3, -1)
    for i in range(12):
        write_image(tmp_path / f"low/{i:02}.png", ramp + i)
        write_image(tmp_path / f"high/{i:02}.png", np.full(ramp.shape, i, np.uint8))
    images = load("low", targets="high")
    assert images.table.image.tolist() == [f"{i:02}.png" for i in range(12)]
    for i in range(12):
        np.testing.assert_array_equal(images[i]["input"], ramp + i, strict=True)
        assert (images[i]["target"] == 257 * i).all()
    # A saved run resumes only while every process and version finds the same fingerprint.
    assert images.fingerprint == "cdddc9a88001"


def test_unusable_files_are_listed_each_time_or_stop_a_strict_run(tmp_path, load, photo):
    for name in "low/a.png", "low/b.png", "low/c.png", "high/a.png", "high/c.png":
        write_image(tmp_path / name, photo[:9, :9])
    (tmp_path / "high/c.png").write_bytes(b"")
    for _ in range(2):
        images = load("low", targets="high")
        assert (len(images), [name for name, _ in images.skipped]) == (1, ["b.png", "c.png"])
    (tmp_path / "low/b.png").unlink()
    with pytest.raises(UserError, match=r"c\.png"):
        load("low", targets="high", strict=True)


def test_preparation_is_repeated_only_when_files_change(tmp_path, load, photo):
    def records():
        return [(path, path.stat().st_mtime_ns) for path in tmp_path.rglob("*.tiles")]

    write_image(tmp_path / "clean/a.png", photo)
    first, written = load("clean"), records()
    assert not first.paired
    assert (load("clean").fingerprint, records()) == (first.fingerprint, written)

    write_image(tmp_path / "clean/a.png", photo // 2)
    changed = load("clean")
    np.testing.assert_array_equal(changed[0]["target"] // 257, photo // 2)
    assert changed.fingerprint != first.fingerprint
    assert len(records()) == 1

    shutil.copytree(tmp_path / "clean", tmp_path / "moved")
    assert load("moved").fingerprint == changed.fingerprint
    assert load("clean", max_side=150)[0]["target"].shape == (100, 150, 3)


def test_only_a_changed_photo_is_prepared_again(tmp_path, load, photo):
    for name in "abc":
        write_image(tmp_path / f"clean/{name}.png", photo)
    load("clean")
    before = set(tmp_path.rglob("*.tiles"))
    write_image(tmp_path / "clean/b.png", photo // 2)
    load("clean")
    after = set(tmp_path.rglob("*.tiles"))
    assert (len(after), len(after & before)) == (3, 2)


def test_eight_bits_are_stored_in_eight_and_bars_are_left_out(tmp_path, load, rng):
    noise = rng.integers(30, 256, (200, 300, 3), np.uint8)
    write_image(tmp_path / "clean/a.png", np.pad(noise, ((40, 40), (0, 0), (0, 0))))
    np.testing.assert_array_equal(load("clean")[0]["target"], noise * np.uint16(257))
    assert next(tmp_path.rglob("*.tiles")).stat().st_size < 1.01 * noise.nbytes


def test_crops_from_tiles_equal_crops_from_whole_photos(tmp_path, load, rng, monkeypatch):
    pairs = []
    for i, size in enumerate([(130, 1200), (20, 9), (256, 128)]):
        low, high = (
            rng.integers(30, 256, (*size, 3), "u1"),
            rng.integers(2**16, size=(*size, 3), dtype="u2"),
        )
        write_image(tmp_path / f"low/{i}.png", low)
        write_image(tmp_path / f"high/{i}.png", high)
        pairs.append({"input": low * np.uint16(257), "target": high})
    monkeypatch.setattr(prepared, "CACHE_BYTES", 0)
    images = load("low", targets="high")
    thinned = [{side: view[:, 1::3] for side, view in pairs[0].items()}, *pairs[1:]]
    for spread, whole in (False, pairs), (True, thinned):
        crops = CropSettings(crop=40, spread=spread, flips="both")
        ours, plain = (Stream(e, [1, 1, 1], crops, 0).read(0, 60) for e in (images, whole))
        np.testing.assert_equal(ours, plain)

    decoded, decode = [], imagecodecs.zstd_decode
    monkeypatch.setattr(imagecodecs, "zstd_decode", lambda data: decoded.append(1) or decode(data))
    images.window(0, slice(10, 50), slice(630, 670))
    assert len(decoded) == 2 * 2


def test_a_damaged_file_is_named(tmp_path, load, photo):
    write_image(tmp_path / "clean/a.png", photo)
    load("clean")
    path = next(tmp_path.rglob("*.tiles"))
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(UserError, match="is damaged"):
        load("clean")[0]


def test_a_set_of_version_2_opens_whole(load):
    images = load(dataset=str(PREPARED_V1.with_name("prepared_v2")))
    assert images.table.to_numpy().tolist() == [["a.png", "train"], ["b.png", "train"]]
    assert [name for name, _ in images.skipped] == ["c.png"]
    for i, size in enumerate([(4, 6), (3, 800)]):
        expected = ramp(i, size).astype(np.uint16)
        np.testing.assert_equal(images[i], {"input": expected * 251, "target": expected * 257})
    assert images.thinned(8)[1]["input"].shape == (3, 400, 3)


def test_a_resumed_run_of_the_first_release_keeps_its_prepared_set(tmp_path, photo):
    for side in "low", "high":
        write_image(tmp_path / side / "a.png", photo)
    folders = {"inputs": "low", "targets": "high", "data_dir": "tfds"}
    settings = DatasetSettings(**{key: str(tmp_path / name) for key, name in folders.items()})
    name = "_".join(origin_and_state(folder_layout(settings), settings))
    shutil.copytree(PREPARED_V1, tmp_path / f"tfds/cardie/{name}/cardie_photos/1.0.0")
    assert open_dataset(settings, as_first_prepared=True).fingerprint == "6bf40c32614e"
    assert len(open_dataset(settings)) == 1


def test_lol_keeps_its_official_split(tmp_path, load, photo):
    for part, number in ("our485", 2), ("our485", 5), ("eval15", 1):
        write_image(tmp_path / f"LOL/{part}/low/{number}.png", photo[:150, :200] // number)
        write_image(tmp_path / f"LOL/{part}/high/{number}.png", photo[3:140, 5:190])
        (tmp_path / f"LOL/{part}/low/.DS_Store").write_bytes(b"\0")
    images = load("LOL", dataset="lol", register=True)
    assert images.table.split.tolist() == ["train", "train", "test"]
    for i, number in enumerate((2, 5, 1)):
        np.testing.assert_array_equal(
            images[i]["input"] // 257, images[i]["target"] // 257 // number
        )


@pytest.mark.parametrize("raw", ["img/dng", "raw_photos/HQa1to700/photos"])
def test_fivek_is_developed_and_registered(tmp_path, load, photo, raw):
    name = "a0001-jmac DSC1459"
    developed = write_dng(tmp_path / f"fivek/{raw}/{name}.dng", photo)
    write_image(tmp_path / f"fivek/img/tiff16_b/{name}.tif", photo[4:-8, 10:-2] * np.uint16(257))
    (tmp_path / "fivek/categories.txt").write_text(f"{name},outdoor,None,sun_sky,nature\r\n")
    images = load("fivek", dataset="fivek", expert="B")
    assert images.table.to_numpy().tolist() == [
        [name, "train", "outdoor", "unknown", "sun_sky", "nature"]
    ]
    np.testing.assert_array_equal(images[0]["input"], developed[4:-8, 10:-2])
    np.testing.assert_array_equal(images[0]["target"] // 257, photo[4:-8, 10:-2])


FIVEK = "a0001-x,outdoor,None,sun_sky,nature\na0002-y 1,indoor,day,mixed,people\n"


def fivek_categories(root, text):
    for name in "a0001-x", "a0002-y 1", "a0003-z":
        for path in root / f"dng/{name}.dng", root / f"tiff16_c/{name}.tif":
            write_bytes(path, b"never decoded")
    (root / "categories.txt").write_bytes(text.encode())
    layout = fivek_layout(DatasetSettings(inputs=str(root)))
    return [entry.categories for entry in layout.entries.values()]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FIVEK.replace("\n", ",\r\n\r\n"),
        FIVEK.replace(",", ";").replace("None", ""),
        FIVEK.replace(",", "\t").upper(),
        FIVEK.replace("a0001-x", '"a0001-x.dng"'),
        "FiveK\n\n" + FIVEK,
        "Subject,Name,Location,Time,Light\n"
        "nature,a0001-x,outdoor,unknown,sun_sky\npeople,a0002-y+1,indoor,day,mixed\n",
    ],
)
def test_fivek_categories_as_people_save_them(tmp_path, text):
    assert fivek_categories(tmp_path, text) == [
        ("outdoor", "unknown", "sun_sky", "nature"),
        ("indoor", "day", "mixed", "people"),
        (),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (FIVEK.replace("\n", ",seen\n"), "line 1: column 6 has no title"),
        ("a0001-x,outdoor,day,mixed\n", "has no subject"),
        (FIVEK.replace("a000", "b000"), "names none of the images"),
    ],
)
def test_unclear_fivek_categories_name_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        fivek_categories(tmp_path, text)


def test_fivek_takes_inputs_that_are_already_developed(tmp_path, load, photo):
    write_image(tmp_path / "exported/a0001.png", photo[:-6, 7:] // 3)
    write_image(tmp_path / "fivek/tiff16_c/a0001.tif", photo[5:])
    example = load("fivek", dataset="fivek", developed="exported")[0]
    np.testing.assert_array_equal(example["input"] // 257, photo[5:-6, 7:] // 3)
    np.testing.assert_array_equal(example["target"] // 257, photo[5:-6, 7:])


def test_hdrplus_is_developed_and_registered(tmp_path, load, photo):
    results = tmp_path / "20171106/results_20171023"
    developed = write_dng(results / "0006_20160721/merged.dng", photo)
    write_image(results / "0006_20160721/final.jpg", photo[9:-3, 2:-14])
    write_image(results / "0007_no_raw/final.jpg", photo)
    images = load("20171106", dataset="hdrplus")
    assert images.table.image.tolist() == ["0006_20160721"]
    assert [name for name, _ in images.skipped] == ["0007_no_raw"]
    np.testing.assert_array_equal(images[0]["input"], developed[9:-3, 2:-14])
    final = np.asarray(Image.open(results / "0006_20160721/final.jpg"))
    np.testing.assert_allclose(images[0]["target"] / 257, final, atol=1)


def test_a_set_of_version_1_opens_whole(load):
    images = load(dataset=str(PREPARED_V1))
    assert images.table.fillna("").to_numpy().tolist() == [
        ["a", "train", "outdoor", "day", "sun_sky", "nature"],
        ["b", "train", "", "", "", ""],
        ["d", "test", "", "", "", ""],
    ]
    assert images.table.columns.tolist() == [
        "image",
        "split",
        "location",
        "time",
        "light",
        "subject",
    ]
    assert images.skipped == [("c", "the file is empty")]
    assert images.fingerprint == "6bf40c32614e"
    for i in range(3):
        expected = ramp(i, (4, 6)).astype(np.uint16)
        np.testing.assert_array_equal(images[i]["input"], expected * 3, strict=True)
        np.testing.assert_array_equal(images[i]["target"], expected * 257, strict=True)


def test_a_set_of_another_version_is_refused(tmp_path, load):
    info = shutil.copytree(PREPARED_V1, tmp_path / "set") / "dataset_info.json"
    later = info.read_text().replace('"1.0.0"', '"2.0.0"')
    info.unlink()  # The copy may be read-only.
    info.write_text(later)
    with pytest.raises(
        UserError, match=r"has version 2\.0\.0, but this release reads version 1\.0\.0"
    ):
        load(dataset=str(info.parent))


def test_any_prepared_set_opens_by_name_or_folder(tmp_path, load, photo):
    write_image(tmp_path / "sharp.png", photo)
    Image.fromarray(photo[..., 0]).save(tmp_path / "grey.png")

    class TheirPairs(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION, code_path = tfds.core.Version("2.0.0"), None

        def _info(self):
            images = {
                "grey": tfds.features.Image(shape=(None, None, 1)),
                "sharp": tfds.features.Image(),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(images))

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples() for split in ("train", "test")}

        def _generate_examples(self):
            yield 0, {name: tmp_path / f"{name}.png" for name in ("grey", "sharp")}

    builder = TheirPairs(data_dir=tmp_path / "tfds", file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    for dataset in "their_pairs", builder.data_dir:
        images = load(dataset=dataset, input_feature="grey", target_feature="sharp")
        assert images.table.image.tolist() == ["train/0", "test/0"]
        np.testing.assert_array_equal(images[1]["input"] // 257, photo[..., [0, 0, 0]])
        np.testing.assert_array_equal(images[1]["target"] // 257, photo)
    with pytest.raises(UserError, match=r"input_feature='input'.*grey, sharp"):
        load(dataset="their_pairs")


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("lol", "no our485/low"),
        ("fivek", "no img/dng"),
        ("mnist", "not prepared"),
        ("./a b", "not prepared"),
    ],
)
def test_a_missing_set_is_explained(load, dataset, message):
    with pytest.raises(UserError, match=message):
        load("nowhere", dataset=dataset)
