import itertools
import sys

import av
import numpy as np
import pytest

from cardie_jax import UserError
from cardie_jax.data.source import ReadSettings, Source
from cardie_jax.enhancing.operators import Operator
from cardie_jax.imaging.sampling import pick_sample
from cardie_jax.tasks.enhance import enhance
from tests.support import ROUTER_V1, flat, save, scene
from tests.videos import LOSSLESS, decoded, pan, planes_of, save_video


class Spy(Operator):
    """Decides on a frame's mean level, changes nothing, and keeps what it is given to render."""

    def __init__(self):
        super().__init__("spy")
        self.seen = {}

    def decide(self, image, *, mask=None):
        return {"mean": np.float32(image.mean())}

    def render(self, decision, image, *, name="", mask=None):
        self.seen[name] = image, decision["mean"]
        return image

    @property
    def frames(self):
        return [self.seen[name][0] for name in sorted(self.seen)]

    @property
    def means(self):
        return np.array([self.seen[name][1] for name in sorted(self.seen)])


def enhanced(path, operator, **settings):
    result = enhance(
        path, operator=operator, workdir=path.parent / "out", overwrite=True, **settings
    )
    return result.folder / result.images["output"].item()


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "sound", "options"),
    [
        ("a.mp4", "libx264", "yuv444p", "aac", {"crf": "10"}),
        ("a.MOV", "libx264", "yuv444p10le", "pcm_s16le", {"crf": "10"}),
        ("a.mkv", "ffv1", "yuv420p", "flac", {}),
        ("a.mp4", "libvpx-vp9", "yuv420p", "aac", {"lossless": "1"}),
    ],
)
def test_a_phones_clip_comes_back_whole(tmp_path, photo, rng, name, codec, pix_fmt, sound, options):
    frames = pan(photo[60:], 12, (37, 53))
    times = np.cumsum([0, *rng.integers(15, 120, 12)]).tolist()
    kind = {"codec": codec, "pix_fmt": pix_fmt, "sound": sound, "options": options}
    source = save_video(tmp_path / name, frames, times=times, rotation=-90, **kind)
    output = enhanced(source, spy := Spy())
    assert output.name == name
    assert (
        np.abs(spy.frames[3] / (257 if "10" in pix_fmt else 1) - np.rot90(frames[3], -1)).mean() < 4
    )
    before, after = decoded(source), decoded(output)
    assert [f.time for f in after] == [f.time for f in before]
    assert {(f.width, f.height, f.rotation, f.format.name) for f in after} == {
        (53, 37, -90, pix_fmt)
    }
    with av.open(source) as first, av.open(output) as second:
        assert second.duration == pytest.approx(first.duration, abs=2000)
    sounds = [
        [(f.time, f.to_ndarray().tobytes()) for f in decoded(p, "audio")] for p in (source, output)
    ]
    assert sounds[0] == sounds[1]


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize(
    ("matrix", "full"), [(None, False), (1, False), (1, True), (6, True), (9, False)]
)
def test_colours_are_read_rightly_and_the_identity_keeps_them(tmp_path, pix_fmt, matrix, full):
    colors = [(200, 40, 30), (30, 180, 60), (20, 20, 20), (250, 250, 250), (40, 60, 220)]
    kind = {"pix_fmt": pix_fmt, "matrix": matrix, "full": full}
    source = save_video(tmp_path / "a.mp4", [flat(color) for color in colors], **kind)
    output = enhanced(source, spy := Spy(), quality=100)
    seen = np.array([frame[9, 9] for frame in spy.frames]) / (257 if "10" in pix_fmt else 1)
    np.testing.assert_allclose(seen, colors, atol=0.5 if "10" in pix_fmt else 1.5)
    for before, after in zip(decoded(source), decoded(output), strict=True):
        assert (after.colorspace, after.color_range) == (before.colorspace, before.color_range)
        for old, new in zip(planes_of(before), planes_of(after), strict=True):
            np.testing.assert_allclose(new, old, atol=0 if "10" in pix_fmt else 1)


@pytest.mark.parametrize("options", [LOSSLESS, {"crf": "10"}])
def test_long_pauses_between_frames_keep_the_duration(tmp_path, photo, rng, options):
    for length in range(3, 9):
        times = np.cumsum([0, *rng.choice([40, 500, 3000], length)]).tolist()
        source = save_video(tmp_path / "a.mp4", pan(photo, length), times=times, options=options)
        with av.open(source) as before, av.open(enhanced(source, Spy())) as after:
            shown = [frame.time for frame in before.decode(video=0)]
            assert [frame.time for frame in after.decode(video=0)] == shown
            assert after.duration > 1e6 * shown[-1]
            if before.duration > 1e6 * shown[-1]:  # A source's own header can end too early.
                assert after.duration == before.duration


def test_ten_bits_keep_their_levels(tmp_path):
    ramp = np.linspace(30, 60, 128)[None, :, None] + np.zeros((16, 1, 3))
    source = save_video(tmp_path / "a.mkv", [ramp] * 2, pix_fmt="yuv420p10le")
    luma = planes_of(decoded(enhanced(source, Spy(), quality=100))[0])[0]
    assert len(np.unique(luma)) > 100


@pytest.mark.parametrize(
    ("name", "codec", "output"),
    [
        ("a.avi", "mpeg4", "a.mkv"),
        ("a.ts", "libx264", "a.mkv"),
        ("a.webm", "libvpx", "a.webm"),
        ("a.mp4", "libx265", "a.mp4"),
    ],
)
def test_other_containers_and_codecs_keep_their_frames(tmp_path, photo, name, codec, output):
    options = {"x265-params": "log-level=none"} if codec == "libx265" else {}
    source = save_video(tmp_path / name, pan(photo, 8), codec=codec, options=options)
    written = enhanced(source, Spy())
    assert (written.name, len(decoded(written))) == (output, 8)


@pytest.mark.parametrize(
    ("codec", "pix_fmt"),
    [("ffv1", "bgr0"), ("ffv1", "gray"), ("rawvideo", "nv12"), ("mjpeg", "yuvj420p")],
)
def test_other_pixel_formats_keep_their_colours(tmp_path, codec, pix_fmt):
    with av.open(source := tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream(codec, 25, width=64, height=48, pix_fmt=pix_fmt)
        frame = av.VideoFrame.from_ndarray(flat((200, 40, 30), (48, 64)), "rgb24")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    before, after = Spy(), Spy()
    enhanced(enhanced(source, before).rename(tmp_path / "b.mkv"), after)
    np.testing.assert_allclose(
        before.frames[0][9, 9], 87 if pix_fmt == "gray" else (200, 40, 30), atol=2
    )
    np.testing.assert_allclose(after.frames, before.frames, atol=2)


def test_a_tag_that_is_not_utf_8_is_kept(tmp_path, photo):
    source = save_video(tmp_path / "a.mp4", pan(photo, 2), tags={"title": "Our cafe"})
    source.write_bytes(source.read_bytes().replace(b"Our cafe", b"Our caf\xe9"))
    assert b"Our caf\xe9" in enhanced(source, Spy()).read_bytes()


def test_tags_are_kept_unless_refused(tmp_path, photo):
    source = save_video(tmp_path / "a.mp4", pan(photo, 2), tags={"title": "Our holiday"})
    assert b"Our holiday" in enhanced(source, Spy()).read_bytes()
    assert b"Our holiday" not in enhanced(source, Spy(), metadata="none").read_bytes()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_a_cut_off_video_is_refused_and_leaves_no_result(tmp_path, photo, name, share):
    whole = save_video(tmp_path / name, pan(photo, 60)).read_bytes()
    save(tmp_path / "in/b.png", photo)
    (tmp_path / "in" / name).write_bytes(whole[: int(share * len(whole))])
    result = enhance(tmp_path / "in", operator=Spy(), workdir=tmp_path / "out")
    assert "cut short" in result.skipped["reason"].item()
    assert [path.name for path in result.folder.iterdir()] == ["b.png"]
    with pytest.raises(UserError, match="cut short"):
        enhanced(tmp_path / "in" / name, Spy())


def test_what_is_not_enhanced_is_named(tmp_path, photo, monkeypatch):
    for transfer, name in (16, "PQ"), (18, "HLG"):
        with pytest.raises(UserError, match=name):
            enhanced(save_video(tmp_path / "a.mp4", pan(photo, 2), transfer=transfer), Spy())
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(UserError, match="damaged"):
        enhanced(tmp_path / "list.mp4", Spy())
    with pytest.raises(UserError, match="set workdir"):
        enhance(tmp_path / "a.mp4", operator=Spy())
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match="video extra"):
        enhanced(tmp_path / "a.mp4", Spy())


def test_decisions_are_smoothed_within_a_shot_and_start_afresh_at_a_cut(tmp_path, photo):
    frames = pan(photo // 4, 40) + pan(photo[100:, 100:], 20)
    enhanced(save_video(tmp_path / "a.mp4", frames), spy := Spy())
    own = np.array([frame.mean() for frame in spy.frames])
    assert np.abs(np.diff(spy.means[:40])).max() < np.abs(np.diff(own[:40])).max() / 3
    assert spy.means[40] == pytest.approx(own[40], abs=0.01)


def test_decisions_follow_a_fade_from_black(tmp_path, photo):
    frames = [photo[:48, 100:164] * min(i / 25, 1) for i in range(50)]
    enhanced(save_video(tmp_path / "a.mp4", frames), spy := Spy())
    assert spy.means[-1] > 0.8 * spy.frames[-1].mean()


@pytest.mark.parametrize("operator", ["auto_levels", "auto_gamma", "equalize", ROUTER_V1])
def test_a_pan_does_not_flicker(tmp_path, photo, operator):
    source = save_video(tmp_path / "a.mp4", pan(photo[50:] // 8, 50, (96, 128)))
    lumas = [planes_of(frame)[0] for frame in decoded(enhanced(source, operator, quality=100))]
    steps = [(b[:, :-2] - a[:, 2:]).mean() * 255 / 219 for a, b in itertools.pairwise(lumas)]
    assert np.abs(steps).mean() < 0.3
    assert lumas[0].mean() > planes_of(decoded(source)[0])[0].mean() + 10


def test_the_operator_does_not_see_a_videos_bars(tmp_path, photo):
    frames = [np.pad(frame, ((8, 8), (0, 0), (0, 0))) for frame in pan(photo[60:], 4)]
    output = enhanced(save_video(tmp_path / "a.mp4", frames), spy := Spy())
    assert (spy.frames[0].shape, decoded(output)[0].height) == ((48, 64, 3), 64)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_a_source_samples_each_shot(tmp_path, rng, name):
    shots = [pan(scene(rng, size=(48, 400)), length, step=1) for length in (60, 5, 30)]
    frames = [frame for shot in shots for frame in shot]
    save_video(tmp_path / name, frames, options={"crf": "5", "g": "20"})
    save(tmp_path / "b.png", flat(9))
    source = Source(settings := ReadSettings(inputs=str(tmp_path)), videos="frames")
    starts = {0: 0, 25: 0, 50: 0, 60: 60, 65: 65, 90: 65}
    assert source.shots == {f"{name}#{n:06}": f"{name}#{start:06}" for n, start in starts.items()}
    assert source.names == [*source.shots, "b.png"]
    for number in starts:
        whole = source.read(frame := f"{name}#{number:06}").pixels
        assert np.abs(whole.astype(int) - frames[number]).mean() < 1.5
        np.testing.assert_array_equal(source.read(frame, sample=True).pixels, pick_sample(whole))
    assert [row.image for row in Source(settings).skipped] == [name]
