"""Small labelled sets, and models simple enough that their scores can be worked out by hand."""

import io
import json

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
import tensorflow_datasets as tfds
from PIL import Image

from tests.models.weights import abstract, torch_tensors
from tests.support import save, scene

COLORS = {"blue": (0.3, 0.3, 1), "green": (0.3, 1, 0.3), "red": (1, 0.3, 0.3)}


def class_folders(root, each=4):
    rng = np.random.default_rng(0)
    for name, tint in COLORS.items():
        for number in range(each):
            save(root / name / f"{name}{number}.png", scene(rng, tint))
    return root


def tint_model(images):
    """Names the strongest channel, but takes whatever is dim for blue."""
    return 20 * images.mean((1, 2))[:, ::-1].at[:, 0].max(0.15)


def white_box(box, size):
    pixels = np.full((*size, 3), 20, np.uint8)
    left, top, width, height = box
    pixels[top : top + height, left : left + width] = 250
    return pixels


BOXES = [((10, 4, 24, 20), (32, 64)), ((4, 30, 20, 26), (64, 32)), ((16, 16, 64, 80), (128, 128))]


def coco_set(root):
    """White boxes on grey, as the second of two categories."""
    images, annotations = [], []
    for number, (box, size) in enumerate(BOXES):
        save(root / "images" / f"{number}.png", white_box(box, size))
        images.append(
            {"id": 50 - number, "file_name": f"{number}.png", "height": size[0], "width": size[1]}
        )
        annotations.append({"image_id": 50 - number, "category_id": 3, "bbox": box})
    categories = [{"id": 3, "name": "car"}, {"id": 1, "name": "person"}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / "boxes.json").write_text(json.dumps(content))
    return {"inputs": root / "images", "labels": root / "boxes.json"}


def box_model(images):
    """Finds the extent of what is brighter than a letterbox's padding."""
    bright = np.asarray(images).min(-1) > 0.53
    ends = [
        (flags.argmax(1), flags.shape[1] - flags[:, ::-1].argmax(1))
        for flags in (bright.any(1), bright.any(2))
    ]
    boxes = np.transpose(ends, (2, 1, 0)).reshape(-1, 1, 4).astype(np.float32)
    return boxes, jnp.array([0, 0.9]) * bright.any((1, 2))[:, None, None]


def random_weights(path, name, renames, classes=None):
    tensors = torch_tensors(abstract(name, classes), renames)
    safetensors.numpy.save_file(tensors, path)
    return path


def prepare_tfds(folder, features, splits):
    """Stores (pixels, other features) by split, as tfds does for ImageNet and COCO."""

    class Theirs(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION, code_path = tfds.core.Version("1.0.0"), None

        def _info(self):
            all_ = tfds.features.FeaturesDict({"image": tfds.features.Image(), **features})
            return tfds.core.DatasetInfo(builder=self, features=all_, disable_shuffling=True)

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            for number, (pixels, rest) in enumerate(rows):
                Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
                yield number, {"image": io.BytesIO(file.getvalue()), **rest}

    builder = Theirs(data_dir=folder, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder.data_dir
