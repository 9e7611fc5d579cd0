"""The walk-throughs of docs/exporting.md run as they are written, with short fits."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import cardie_jax as cardie
from cardie_jax.enhancing.onnx_conversion import to_onnx
from cardie_jax.main import main
from tests.enhancing.ffmpeg import filtered
from tests.support import save, scene
from tests.tasks.labelled import COLORS
from tests.videos import decoded, save_video

PAGE = (Path(__file__).parents[2] / "docs/exporting.md").read_text()
TO_ONNX, TO_LUT = (block.splitlines() for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
(PROGRAM,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, *flags):
    program, *arguments = shlex.split(line)
    assert program == "cardie" and main([*arguments, *flags]) == 0


def test_from_labelled_nights_to_onnx_runtime(rng):
    def classifier(images):
        """Names the strongest channel, but takes dim and glaring photos for blue."""
        means = images.mean((2, 3))[:, ::-1]
        return 20 * jnp.maximum(means * (means < 1), np.float32([0.15, 0, 0]))

    rows = ["image,label"]
    for label, tint in enumerate(COLORS.values()):
        for number in range(4):
            save(Path(f"night/{label}{number}.png"), scene(rng, 0.22 * np.array(tint)))
            rows.append(f"{label}{number}.png,{label}")
    Path("labels.csv").write_text("\n".join(rows))
    Path("mine.onnx").write_bytes(to_onnx(classifier, ("batch", 3, 16, 16), ["logits"]))
    run(TO_ONNX[0], "--config.steps=30")
    run(TO_ONNX[1])

    np.save("frame", frame := cardie.read_image("night/10.png"))
    only_two = "import sys; sys.modules.update(jax=None, cardie_jax=None, onnx=None)"
    use = "np.save('result', enhance(np.load('frame.npy')))"
    subprocess.run([sys.executable, "-c", "\n".join([only_two, PROGRAM, use])], check=True)
    (expected,) = cardie.enhance("night/10.png", operator="tuned").pixels.values()
    np.testing.assert_allclose(np.load("result.npy").astype(int), expected, atol=1)
    assert abs(expected - frame.astype(int)).mean() > 2


def test_from_pairs_to_a_lut_in_ffmpeg(rng):
    for number in range(10):
        save(Path(f"high/{number}.png"), bright := scene(rng, rng.uniform(0.6, 1, 3)))
        save(Path(f"low/{number}.png"), bright // 3)
    save_video(Path("clip.mp4"), [scene(rng, (0.9, 0.8, 0.7)) // 3] * 3, pix_fmt="yuv444p")
    run(TO_LUT[0], "--config.steps=30", "--config.resample=none")
    run(TO_LUT[1])

    arguments = shlex.split(TO_LUT[2])
    kind, cube = arguments[arguments.index("-vf") + 1].split("=")
    frame = decoded("clip.mp4")[0].to_ndarray(format="rgb24")
    expected = cardie.restore(cardie.load_model("toned"), frame)
    assert abs(filtered(frame, cube, kind) - expected).max() <= 2
    assert abs(expected - frame.astype(int)).mean() > 10
