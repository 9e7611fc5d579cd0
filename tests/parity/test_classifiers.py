"""Classifiers against torchvision and transformers, through files in the makers' formats."""

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
import transformers

from cardie_jax.models.inference import predictor
from cardie_jax.models.pretrained import load_model
from cardie_jax.models.weights.weight_files import read_weights
from cardie_jax.models.zoo import ZOO
from tests.parity.makers import assert_close, photos, published, randomize, to_torch

IMAGES = photos(224, 224)
TORCHVISION = {
    "resnet18": ("resnet18", "IMAGENET1K_V1"),
    "resnet50": ("resnet50", "IMAGENET1K_V1"),
    "resnet101": ("resnet101", "IMAGENET1K_V1"),
    "resnet50_v2": ("resnet50", "IMAGENET1K_V2"),
    "resnet101_v2": ("resnet101", "IMAGENET1K_V2"),
    "googlenet": ("googlenet", "IMAGENET1K_V1"),
    "vit_b32": ("vit_b_32", "IMAGENET1K_V1"),
}


def makers_input(name):
    weights = torchvision.models.get_model_weights(TORCHVISION[name][0])[TORCHVISION[name][1]]
    preset = weights.transforms()
    return torchvision.transforms.functional.normalize(to_torch(IMAGES), preset.mean, preset.std)


def ours(name, path, **options):
    return predictor(load_model(name, path), ZOO[name].preprocessing, **options)(IMAGES)


@pytest.mark.parametrize("name", TORCHVISION)
def test_zoo_agrees_with_torchvision(name):
    weights = torchvision.models.get_model_weights(TORCHVISION[name][0])[TORCHVISION[name][1]]
    preset, info = weights.transforms(), ZOO[name]
    assert [info.preprocessing.short_side] == preset.resize_size
    assert [info.preprocessing.size] == preset.crop_size
    assert info.sources[0].partition("#")[0] in (
        weights.url,
        f"hf://timm/{name}.tv_in1k/model.safetensors",
    )


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "resnet101"])
def test_real_resnet_weights(name):
    path = published(name) or pytest.skip(f"{name} cannot be downloaded")
    reference = torchvision.models.get_model(name)
    reference.load_state_dict(safetensors.torch.load_file(path))
    assert_close(ours(name, None), reference.eval()(makers_input(name)))
    assert_close(ours(name, None, batch_statistics=True), reference.train()(makers_input(name)))


@pytest.mark.parametrize("name", ["resnet18", "resnet50_v2", "resnet101", "googlenet", "vit_b32"])
def test_random_weights_saved_by_torch(name, tmp_path):
    torch.manual_seed(0)
    options = {"transform_input": True, "init_weights": True} if name == "googlenet" else {}
    reference = randomize(torchvision.models.get_model(TORCHVISION[name][0], **options), IMAGES)
    state = {
        key.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): tensor
        for key, tensor in reference.state_dict().items()
    }
    torch.save(state, tmp_path / "a.pth", _use_new_zipfile_serialization=name != "googlenet")
    assert_close(ours(name, tmp_path / "a.pth"), reference(makers_input(name)))


def test_real_vit_weights():
    repository = "google/vit-base-patch16-224"
    published("vit_b16") or pytest.skip("vit_b16 cannot be downloaded")
    reference = transformers.ViTForImageClassification.from_pretrained(repository).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(repository)
    inputs = processor(list(IMAGES), do_rescale=False, return_tensors="pt")
    assert_close(ours("vit_b16", None), reference(**inputs).logits)


def test_places365_is_resnet18_without_its_pool(tmp_path, rng):
    torch.manual_seed(0)
    reference = torchvision.models.resnet18(num_classes=365)
    reference.maxpool = torch.nn.Identity()
    state = torch.nn.DataParallel(randomize(reference, IMAGES)).state_dict()
    checkpoint = {"epoch": 90, "arch": "wideresnet18", "best_prec1": 53.7, "state_dict": state}
    path = tmp_path / "wideresnet18_places365.pth.tar"
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    matrix = rng.standard_normal((102, 512))
    np.save(tmp_path / "W_sceneattribute_wideresnet18.npy", matrix)

    reference.fc = torch.nn.Identity()
    expected = reference(makers_input("resnet18")).double() @ torch.tensor(matrix).T
    assert_close(ours("places365", tmp_path), expected)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_reader_agrees_with_torch_save(zipped, protocol, tmp_path):
    base = torch.randn(4, 5, 6)
    dtypes = [torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool]
    tensors = {str(dtype): (9 * base.abs()).to(dtype) for dtype in dtypes} | {
        "strided": base.permute(2, 0, 1)[1:, ::2],
        "expanded": base[0, 0].expand(3, 6),
        "scalar": base[3, 4, 5],
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(base),
    }
    checkpoint = {"model": tensors, "fitness": np.array([0.5]), "best": np.float64(1), "ema": None}
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(checkpoint, tmp_path / "a.pt", **options)
    result = read_weights(tmp_path / "a.pt")
    assert result.keys() == tensors.keys()
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(
            result[name].astype(float), tensor.detach().double(), strict=True
        )
