import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

from cardie_jax.analysis.resampling import Oversampling, Strategy
from cardie_jax.data.crops import CropSettings
from cardie_jax.data.layouts import DatasetSettings
from cardie_jax.data.prepared import open_dataset
from cardie_jax.errors import UserError
from cardie_jax.files.encoding import write_image
from cardie_jax.models.restoration.restorers import build_restorer
from cardie_jax.models.restoration.tiling import restore
from cardie_jax.models.restoration.traits import Traits
from cardie_jax.training.checkpoints import load_model
from cardie_jax.training.loop import run_training
from cardie_jax.training.restoration import Restoration, RestorerLoss
from cardie_jax.training.settings import TrainSettings


def dataset(folder, **sides):
    for side, images in sides.items():
        for i, image in enumerate(images):
            write_image(folder / side / f"{i}.png", np.ascontiguousarray(image))
    paths = {side: str(folder / side) for side in sides}
    return open_dataset(DatasetSettings(**paths, data_dir=str(folder / "tfds")))


def problem_of(task, trained, resample="none", traits=None, **crops):
    trained = np.array(trained, bool)
    plan = Strategy.parse(resample).plan(trained, np.zeros(trained.sum()), Oversampling())
    validation, crops = np.flatnonzero(~trained).tolist(), CropSettings(**crops)
    return task.problem(plan, validation, crops, RestorerLoss(), traits or Traits())


def test_hdrnet_learns_to_brighten_and_refuses_changed_pixels(tmp_path, photo):
    bright = [photo[y : y + 64, x : x + 64] for y in (0, 60, 120) for x in (40, 160)]
    dark = [image // 4 for image in bright]
    settings = TrainSettings(
        network="hdrnet_tiny", steps=100, batch_size=2, learning_rate=3e-3, evaluations=1
    )

    def run():
        task = Restoration(dataset(tmp_path, inputs=dark, targets=bright))
        problem = problem_of(task, [1, 1, 0, 1, 1, 1], crop=16, spread=True)
        return run_training(build_restorer(settings.network), problem, settings, tmp_path / "run")

    reported = run().history.validation_psnr.item()
    result = restore(load_model(tmp_path / "run"), dark[2])
    assert peak_signal_noise_ratio(bright[2], result) == pytest.approx(reported, abs=0.05)
    assert reported > peak_signal_noise_ratio(bright[2], dark[2]) + 8

    dark[0] = dark[0] + 1
    with pytest.raises(UserError, match="cannot resume, as the images or their pixels"):
        run()


def test_clean_photos_get_eq_9_noise_in_training_and_in_scoring(tmp_path):
    images = dataset(tmp_path, inputs=[np.full((60, 70, 3), 128, np.uint8)] * 3)
    task = Restoration(images, harder=[False, True, False])
    batch = problem_of(task, [1, 1, 0], crop=48).examples.read(0, 8)
    training = -np.asarray(RestorerLoss()(lambda noisy: noisy, batch))
    scoring = task.score(None, [0, 1, 2]).psnr

    for scores, harder in (training, batch["harder"]), (scoring, task.harder):
        variance = 255**2 / 10 ** (scores / 10) / (1 + harder)
        assert (variance > 0.95 * 0.3 * 128).all() and (variance < 1.05 * 0.5 * 128).all()
    assert len(set(training)) == 8
    np.testing.assert_array_equal(task.pair(0)[0], Restoration(images).pair(0)[0])
    assert (task.pair(0)[0] != task.pair(2)[0]).mean() > 0.9
