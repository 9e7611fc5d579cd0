import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

from cardie_jax.models.restoration.tiling import restore
from tests.models.weights import perturbed
from tests.parity import torch_networks
from tests.parity.torch_networks import assert_same_outputs_and_gradients


@pytest.mark.parametrize("name", ["nafnet_small", "nafnet32"])
def test_network_matches_pytorch(photo, name):
    images = np.stack([photo[:37, :53], photo[-37:, -53:]]) / np.float32(255)
    assert_same_outputs_and_gradients(perturbed(name), torch_networks.nafnet, images)


def test_full_network_in_tiles_is_within_50_db_of_pytorch_on_the_whole_photo(photo):
    model = perturbed("nafnet32")
    wide = np.hstack([photo / 8, photo, photo[::-1, :, ::-1]]).astype(np.float32) / 255
    whole = torch_networks.run(torch_networks.nafnet, torch_networks.tensors(model), wide[None])
    expected = whole.detach().numpy()[0].clip(0, 1)
    assert peak_signal_noise_ratio(expected, restore(model, wide, tile=384)) > 50
