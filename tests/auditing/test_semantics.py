import numpy as np
import safetensors.numpy

from cardie_jax import audit
from cardie_jax.auditing.semantics import describe_content
from cardie_jax.models.inference import predictor
from cardie_jax.models.pretrained import load_model
from cardie_jax.models.recognition import resnet
from cardie_jax.models.zoo import ZOO
from tests.models.weights import abstract, torch_tensors
from tests.support import flat, save


def test_places365_groups_images_by_their_leading_attributes(tmp_path):
    tensors = torch_tensors(abstract("places365"), resnet.RENAMES)
    matrix, matrix_file = tensors.pop("attributes.weight"), "W_sceneattribute_wideresnet18.npy"
    safetensors.numpy.save_file(tensors, tmp_path / "places365.safetensors")
    np.save(tmp_path / matrix_file, np.eye(*matrix.shape, dtype=np.float32))
    photos = [flat(color, (224, 224)) for color in (10, 240)]
    network = predictor(load_model("places365", tmp_path), ZOO["places365"].preprocessing)
    # Attributes planted on the network's own vectors: night is man-made, and day an open area.
    wanted = np.tile(np.linspace(0.5, 0, 102), (2, 1))
    wanted[0, 88] = wanted[1, 89] = 1
    wanted[:, 74] = 0.48
    matrix[:, :102] = np.linalg.lstsq(network(np.stack(photos)), wanted)[0].T
    matrix[:, 102:] = 0
    np.save(tmp_path / matrix_file, matrix)

    flags = describe_content(photos, "places365", str(tmp_path))
    assert flags.tolist() == [[False, False, True, False], [False, False, False, True]]
    for number, photo in enumerate(photos):
        save(tmp_path / f"in/{number}.png", photo)
    result = audit(tmp_path / "in", groups="places365", semantic_weights=tmp_path)
    assert result.groupings[-1].labels.tolist() == ["Nat+Man", "Nat+Op"]
