"""The audit, as a command and piece by piece."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import cardie_jax as cardie
from benchmarks import plain_audit
from benchmarks.harness import Row, Timing, time_call, time_command, time_process
from benchmarks.photos import folder, make_pairs
from benchmarks.plain_functions import LUMA

_CLEANVISION = (
    "import sys, cleanvision; "
    "cleanvision.Imagelab(sys.argv[1]).find_issues({'dark': {}, 'light': {}, 'grayscale': {}})"
)
_PLAIN = ("-m", "benchmarks.plain_audit")


def descriptors() -> Iterator[Row]:
    """Algorithm 1's measurements."""
    for count, size in ((1024, (128, 128)), (64, (321, 481))):
        images = make_pairs(count, size)[0]
        ours = time_call(lambda images=images: cardie.describe(images))
        theirs = time_call(lambda images=images: [plain_audit.describe(im) for im in images], 2)
        yield Row(
            f"Descriptors of {count:,} images, {size[1]}×{size[0]}",
            "NumPy loop",
            ours,
            theirs,
            1.5,
            3,
        )


def fits() -> Iterator[Row]:
    """Eq. 4, on the paper's number of pixels and on ours."""
    for count, side in ((2000, 10), (1000, 64)):
        before, after = make_pairs(count, (side, side)).reshape(2, count, -1, 3) @ LUMA / 255
        doubles = before.astype(float), after.astype(float)
        ours = time_call(lambda x=before, y=after: cardie.fit_naka_rushton(x, y))
        with np.errstate(all="ignore"):
            theirs = time_call(
                lambda doubles=doubles: list(map(plain_audit.fit, *doubles, strict=True)), 1
            )
        yield Row(
            f"{count:,} Naka–Rushton fits of {side**2:,} pixels",
            "`curve_fit`",
            ours,
            theirs,
            15,
            50,
        )


def photos() -> Iterator[Row]:
    """The command on photos alone."""
    for count, targets in ((5000, (5, 10)), (100, ())):
        inputs = folder(count, paired=True) / "inputs"
        theirs = time_process("-c", _CLEANVISION, inputs)
        yield Row(
            f"`audit` of {count:,} photos",
            "cleanvision",
            time_command("audit", inputs=inputs),
            theirs,
            *targets,
        )


def pairs() -> Iterator[Row]:
    """The command on pairs of one size and of mixed sizes, beside decoding them and no more."""
    for work, size, must in ("", (321, 481), 0.5), (" of mixed sizes", None, 0.4):
        root = folder(5000, size, paired=True)
        ours = time_command("audit", inputs=root / "inputs", targets=root / "targets")
        theirs = time_process(*_PLAIN, "decode", root, repeats=1)
        yield Row(f"`audit` of 5,000 pairs{work}", "decoding alone", ours, theirs, must, 0.83)


def search() -> Iterator[Row]:
    """The search on the descriptors of 5,000 pairs, and the command beside measuring them."""
    root = folder(5000, paired=True)
    with tempfile.TemporaryDirectory() as scratch:
        theirs = time_process(*_PLAIN, "pairs", root, out := Path(scratch, "out.npz"))
        flags = np.load(out)["flags"]
    ours = time_command("audit", inputs=root / "inputs", targets=root / "targets")
    yield Row("`audit` of 5,000 pairs", "OpenCV and `curve_fit`: measures only", ours, theirs)
    whole, one = map(Timing, plain_audit.search_seconds(flags))
    ours = time_call(lambda: cardie.cluster(flags))
    yield Row("Search, 5,000 rows", "`hdbscan` on each distinct setting", ours, whole, 300, 3000)
    million = np.random.default_rng(0).choice(flags, 10**6)
    ours = time_call(lambda: cardie.cluster(million))
    yield Row("Search, a million rows", "one such fit on 5,000", ours, one, 1, 10)


def sizes() -> Iterator[Row]:
    """Many and large files, beside decoding them and no more."""
    folders = {
        "50,000 photos": folder(50_000),
        "200 JPEGs of 12 MP": folder(200, (3000, 4000)),
        "40 16-bit TIFFs of 12 MP": folder(40, (3000, 4000), suffix=".tif"),
    }
    for work, root in folders.items():
        ours = time_command(
            "audit", **{side.name: side for side in root.iterdir() if side.is_dir()}
        )
        yield Row(
            f"`audit` of {work}", "decoding alone", ours, time_process(*_PLAIN, "decode", root)
        )


BENCHMARKS = [descriptors, fits, photos, pairs, search, sizes]
