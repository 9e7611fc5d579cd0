import numpy as np
import pytest

from cardie_jax.enhancing.cube import Cube, color_grid
from cardie_jax.enhancing.operators import load_operator
from cardie_jax.errors import UserError
from tests.enhancing.ffmpeg import filtered


def lines(rows):
    return "".join(f"{r:.6f} {g:.6f} {b:.6f}\n" for r, g, b in rows)


ENTRIES = np.random.default_rng(0).uniform(-0.05, 1.05, (125, 3))
BODY = lines(ENTRIES)
PLAIN = f"LUT_3D_SIZE 5\n{BODY}"


@pytest.fixture
def apply(tmp_path, photo):
    def run(text, encoding="utf-8", name="look.cube"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load_operator(str(tmp_path / name))(photo).astype(int)

    return run


def test_a_lattice_agrees_with_ffmpeg(apply, tmp_path, photo):
    result = apply(PLAIN)
    # FFmpeg rounds down.
    np.testing.assert_allclose(result - 0.5, filtered(photo, tmp_path / "look.cube"), atol=0.5)


def test_curves_agree_with_ffmpeg(apply, tmp_path, photo):
    result = apply(f"LUT_1D_SIZE 125\n{BODY}")
    expected = filtered(photo, tmp_path / "look.cube", "lut1d")
    np.testing.assert_allclose(result - 0.5, expected, atol=0.5)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace("\n", "\r"), "ascii"),
        (PLAIN.replace(" ", "\t").replace("\n", " \n\n  ").rstrip(), "ascii"),
        (
            '#Created by: Adobe Photoshop Export Color Lookup Plugin\nTITLE "Été #2, LUT_3D_SIZE 9"'
            "\n\n#LUT size\nLUT_3D_SIZE 5\n\n#data domain\nDOMAIN_MIN 0.0 0.0 0.0\n"
            f"DOMAIN_MAX 1.0 1.0 1.0\n\n#LUT data points\n{BODY}#END data\n",
            "cp1252",
        ),
        (f"LUT_3D_SIZE 5 # nodes\nLUT_3D_INPUT_RANGE 0.0000000000 1.0000000000\n{BODY}", "ascii"),
        ("LUT_3D_SIZE 5\n" + "".join("{:e} {:E} {:+f}\n".format(*e) for e in ENTRIES), "ascii"),
    ],
    ids=["windows", "old_mac", "blanks", "photoshop", "resolve", "exponents"],
)
def test_files_as_tools_save_them_equal_a_plain_one(apply, text, encoding):
    np.testing.assert_allclose(apply(text, encoding, "Look.CUBE"), apply(PLAIN), atol=1)


@pytest.mark.parametrize(
    "header", ["DOMAIN_MIN -1 -1 -1\nDOMAIN_MAX 3 3 3", "LUT_3D_INPUT_RANGE -1 3"]
)
def test_the_domain_places_the_nodes(apply, photo, header):
    identity = lines(color_grid(np.linspace(-1, 3, 5)))
    np.testing.assert_array_equal(apply(f"LUT_3D_SIZE 5\n{header}\n{identity}"), photo)


def test_a_shaper_runs_before_the_lattice(apply, photo):
    halve, swap = lines([(0, 0, 0), (1, 1, 1)]), lines(color_grid(np.linspace(0, 1, 5))[:, ::-1])
    text = f"LUT_1D_SIZE 2\nLUT_1D_INPUT_RANGE 0 2\nLUT_3D_SIZE 5\n{halve}{swap}"
    np.testing.assert_allclose(apply(text), photo[..., ::-1] / 2, atol=0.51)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "neither"),
        ("LUT_3D_SIZE 5\n", "has 0"),
        (PLAIN[: PLAIN.rindex("\n", 0, -1)], "has 124"),
        (PLAIN[:-12], "three finite numbers"),
        (PLAIN.replace(".", ","), "decimal points"),
        (PLAIN + "0 0 0\n", "has 126"),
        (f"LUT_3D_SIZE 5\n{lines(ENTRIES[1:])}0 nan 0\n", "has 124"),
        (PLAIN.replace("SIZE 5", "SIZE 100000"), "2 to 256"),
        ("DOMAIN_MIN 1 1 1\n" + PLAIN, "domain"),
        ("DOMAIN_MAX 1 1\n" + PLAIN, "domain"),
        ("LUT_IN_VIDEO_RANGE\n" + PLAIN, "full-range"),
    ],
    ids=lambda value: value[:16],
)
def test_a_damaged_or_ambiguous_file_is_refused_by_cause(apply, text, cause):
    with pytest.raises(UserError, match=rf"look\.cube .*{cause}"):
        apply(text)


def test_fitting_lowers_the_error_in_steep_shadows_and_keeps_black():
    def mapping(colors):
        return np.minimum(np.minimum(9 * colors, 0.3 + colors), 1)

    levels, steps = np.arange(256, dtype=np.float32) / 255, np.linspace(0, 1, 17)
    colors = color_grid(levels[:32])
    sampled = np.interp(colors, steps, mapping(steps))
    fitted = np.asarray(Cube.fit(mapping, 17)(colors[None]))[0]
    assert abs(fitted - mapping(colors)).max() < 0.7 * abs(sampled - mapping(colors)).max()
    assert not fitted[0].any()
