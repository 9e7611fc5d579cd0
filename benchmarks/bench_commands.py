"""The remaining commands, as whole processes. Those that nothing else does have no peer."""

import tempfile
from collections.abc import Iterator

from benchmarks.harness import Row, time_command, time_process
from benchmarks.photos import folder, labels

_PLAIN = ("-m", "benchmarks.plain_folders")


def start_up() -> Iterator[Row]:
    """What answers at once, beside the import that every run has to pay for."""
    floor = time_process("-c", "import jax", repeats=2)
    for work, flags, status in (
        ("`--help`", ["--help"], 0),
        ("`--help` after a preset", ["--config=train_hdrnet", "--help"], 0),
        ("A mistyped setting", ["--config=audit", "--config.input=photos"], 2),
    ):
        ours = time_process("-m", "cardie_jax.main", *flags, repeats=2, status=status)
        yield Row(work, "`import jax`", ours, floor)
    yield Row("`demo`", "", time_command("demo"))


def folders() -> Iterator[Row]:
    """`enhance` and `evaluate` on few, many, mixed, large and deep files."""
    for work, root in {
        "100 photos": folder(100, paired=True),
        "1,000 photos": folder(1000, paired=True),
        "500 photos of mixed sizes": folder(500, None, paired=True),
        "8 JPEGs of 12 MP": folder(8, (3000, 4000), paired=True),
        "4 16-bit TIFFs of 12 MP": folder(4, (3000, 4000), paired=True, suffix=".tif"),
    }.items():
        inputs, targets = root / "inputs", root / "targets"
        with tempfile.TemporaryDirectory() as out:
            theirs = time_process(*_PLAIN, "enhance", inputs, out)
        ours = time_command("enhance", inputs=inputs, operator="reinhard_devlin")
        yield Row(f"`enhance` of {work}", "OpenCV", ours, theirs)
        ours = time_command("evaluate", inputs=inputs, targets=targets, outputs=inputs)
        theirs = time_process(*_PLAIN, "evaluate", inputs, targets)
        yield Row(f"`evaluate` of {work}", "scikit-image", ours, theirs)


def studies() -> Iterator[Row]:
    """Short runs, in which start-up, compilation and reports weigh most."""
    root = folder(100, paired=True)
    inputs, targets = root / "inputs", root / "targets"
    labelled = {"inputs": inputs, "labels": labels(root)}
    study = {"arms": "cardie", "seeds": 1, "steps": 100}
    for work, preset, settings in (
        ("100 steps", "train_nafnet_small", {"inputs": targets, "steps": 100}),
        ("10 steps", "train_classifier", {**labelled, "steps": 10, "evaluations": 1}),
        (
            "8 runs of 100 steps",
            "resampling_tone_small",
            {"inputs": inputs, "targets": targets, **study},
        ),
        ("8 runs of 100 steps", "resampling_denoise_small", {"inputs": targets, **study}),
        ("30 cells", "route", labelled),
    ):
        yield Row(f"`{preset}`, 100 photos, {work}", "", time_command(preset, **settings))


BENCHMARKS = [start_up, folders, studies]
