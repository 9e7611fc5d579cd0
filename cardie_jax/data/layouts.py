"""The layouts of training sets: a user's folders, or a public set's official folders."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cardie_jax.data.pairing import ITSELF, pair_names
from cardie_jax.data.source import PairSettings, Source
from cardie_jax.errors import UserError, require, require_choice
from cardie_jax.files.listing import Skipped, list_images, split_suffix
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import join_rows, read_table
from cardie_jax.harness.settings import path_field

CATEGORIES = "location", "time", "light", "subject"


@dataclasses.dataclass(kw_only=True)
class DatasetSettings(PairSettings):
    """Which images to train on."""

    dataset: str = ""
    """fivek, hdrplus or lol, unpacked in inputs; or the name or folder of a prepared tfds set."""
    expert: str = "c"
    """The FiveK retoucher whose versions are the targets, a to e."""
    developed: str = path_field()
    """A folder of FiveK inputs that are already developed, to use instead of the raw files."""
    max_side: int = 0
    """Shrink larger photos to this long side when preparing them; 0 keeps every pixel."""
    input_feature: str = "input"
    """The feature of a prepared set that holds inputs; empty if it has only clean photos."""
    target_feature: str = "target"
    """The feature of a prepared set that holds targets."""
    data_dir: str = dataclasses.field(default="", metadata={"affects_results": False})
    """Where prepared sets are kept; by default $TFDS_DATA_DIR or ~/tensorflow_datasets."""


class Entry(NamedTuple):
    """The files of one example, with its split and categories. A clean photo has no input."""

    input: Path | None
    target: Path
    split: str = "train"
    categories: tuple[str, ...] = ()


class Layout(NamedTuple):
    """A set's examples by name."""

    kind: str
    entries: dict[str, Entry]
    skipped: list[Skipped]
    register: bool = False


def folder_layout(settings: DatasetSettings) -> Layout:
    """Pairs from two folders or, without targets, clean photos."""
    source = Source(settings)
    if not source.targets:
        entries = {name: Entry(None, source.inputs / name) for name in source.names}
        return Layout("clean", entries, source.skipped)
    entries = {name: Entry(source.inputs / name, source.target_path(name)) for name in source.names}
    require(
        settings.pair == ITSELF or any(e.input != e.target for e in entries.values()),
        "inputs and targets are one folder, so each file would be its own target. "
        f"Unset targets to train a denoiser on them, or set pair={ITSELF} to learn the identity.",
    )
    return Layout("paired", entries, source.skipped, settings.register)


def lol_layout(settings: DatasetSettings) -> Layout:
    """LOL v1: `{our485,eval15}/{low,high}/<n>.png`, which are its train and test splits."""
    layout = Layout("lol", {}, [], settings.register)
    for part, split in ("our485", "train"), ("eval15", "test"):
        low, high = (_find(settings, f"{part}/{side}") for side in ("low", "high"))
        source = Source(PairSettings(inputs=str(low), targets=str(high)))
        for name in source.names:
            layout.entries[f"{part}/{name}"] = Entry(low / name, source.target_path(name), split)
        layout.skipped.extend(Skipped(f"{part}/{name}", why) for name, why in source.skipped)
    return layout


def fivek_layout(settings: DatasetSettings) -> Layout:
    """MIT-Adobe FiveK, as on its web site or in its archive, with `categories.txt` if present."""
    expert = settings.expert.lower()
    require_choice("expert", expert, tuple("abcde"))
    raw = "img/dng", "dng", "raw_photos"
    inputs = as_path(settings.developed) if settings.developed else _find(settings, *raw)
    targets = _fivek_targets(settings, expert)
    names, unlisted = list_images(inputs)
    paths = {Path(name).name: inputs / name for name in names}
    # A name in a web address has "+" for a space, and downloads keep either.
    spelled = {_stem(name).replace("+", " "): _stem(name) for name in paths}
    files = {}
    for name in list_images(targets)[0]:
        stem, suffix = split_suffix(Path(name).name)
        files[spelled.get(stem.replace("+", " "), stem) + suffix] = targets / name
    partners, skipped = pair_names(sorted(paths), sorted(files), settings.pair)
    categories = _fivek_categories(as_path(settings.inputs) / "categories.txt", list(partners))
    entries = {}
    for name, partner in partners.items():
        entries[_stem(name)] = Entry(
            paths[name], files[partner], categories=categories.get(name, ())
        )
    return Layout("fivek", entries, unlisted + skipped, register=True)


def hdrplus_layout(settings: DatasetSettings) -> Layout:
    """HDR+: each burst's `merged.dng` and `final.jpg`, in `results_20171023/<burst>/`."""
    results = _find(settings, "results_20171023")
    bursts = sorted({Path(name).parent for name in list_images(results)[0]})
    entries = {
        burst.as_posix(): Entry(results / burst / "merged.dng", results / burst / "final.jpg")
        for burst in bursts
    }
    return Layout("hdrplus", entries, [], register=True)


LAYOUTS: dict[str, Callable[[DatasetSettings], Layout]] = {
    "": folder_layout,
    "fivek": fivek_layout,
    "hdrplus": hdrplus_layout,
    "lol": lol_layout,
}


def _find(settings: DatasetSettings, *places: str) -> Path:
    root = as_path(settings.inputs)
    for place in places:
        if settings.inputs and (root / place).is_dir():
            return root / place
    raise UserError(
        f"dataset={settings.dataset} found no {' or '.join(places)} in inputs={settings.inputs!r}: "
        "set inputs to the folder that the set was unpacked in."
    )


def _fivek_targets(settings: DatasetSettings, expert: str) -> Path:
    if settings.targets:
        return as_path(settings.targets)
    root = as_path(settings.inputs)
    for folder in root / f"img/tiff16_{expert}", root / f"tiff16_{expert}":
        if folder.is_dir():
            return folder
    raise UserError(
        f"dataset=fivek found no tiff16_{expert} in {root}. The expert's TIFFs are not in FiveK's "
        "archive, but a separate download: set targets to their folder."
    )


def _stem(name: str) -> str:
    return split_suffix(name)[0]


def _fivek_categories(path: Path, names: list[str]) -> dict[str, tuple[str, ...]]:
    """The `CATEGORIES` of each name that the file lists; empty if there is no such file."""
    if not path.exists():
        return {}
    table = read_table(path, implied=("name", *CATEGORIES))
    words = pd.DataFrame({title: table.keywords(table.column(title)) for title in CATEGORIES})
    for title in CATEGORIES:
        if (words[title] == "").all():
            raise UserError(f"{path} has no {title}: give a name, then {', '.join(CATEGORIES)}.")
    found = join_rows(names, table, words.replace(["none", ""], "unknown")).set_axis(names).dropna()
    return {name: tuple(cells) for name, *cells in found.itertuples()}
