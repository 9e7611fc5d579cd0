"""The methods that `evaluate` compares: folders of results, and operators that make results."""

import dataclasses
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cardie_jax.data.source import Source
from cardie_jax.data.trained_on import is_fitted, trained_on
from cardie_jax.errors import UserError, require
from cardie_jax.files.ledger import read_record
from cardie_jax.files.listing import Skipped, list_images, split_suffix
from cardie_jax.files.paths import as_path
from cardie_jax.harness.settings import items

if TYPE_CHECKING:
    from cardie_jax.enhancing.operators import Operator

INPUTS_METHOD = "inputs"
"""The name under which the inputs themselves are scored."""
_VOTERS = 64

type _Affix = tuple[str, str]
"""The text before and after an image's name in the name of its result."""


@dataclasses.dataclass(frozen=True)
class Method:
    """A method under comparison, which has either a `folder` or an `operator`."""

    name: str
    trained_on: set[str]
    """The inputs that the method's model has seen. A denoiser has seen their targets."""
    folder: Path | None = None
    files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The path below `folder` of each input's result."""
    operator: Operator | None = None


def open_methods(
    outputs: Any, source: Source, *, network: Any = "", suffixes: Collection[str] = ()
) -> list[Method]:
    """The methods that the setting `outputs` names. Files without a partner join `source.skipped`.

    Args:
        outputs: Entries with commas between, each perhaps as name=entry; a list of entries; or a
            mapping from names to entries. An entry is a folder or anything that is an operator.
        source: The inputs and their targets.
        network: The user's own network, if a training run used one.
        suffixes: The endings that mark the results, where a folder has several for each image.
    """
    entries = _entries(outputs)
    require(entries, "outputs is not set: give a folder of results, or an operator.")
    methods = []
    for name, (_, entry) in zip(_unique_names(entries), entries, strict=True):
        if folder := _results_folder(entry):
            files = _match_results(name, folder, source, suffixes, alone=len(entries) == 1)
            made_by = read_record(folder.parent).get("config", {}).get("operator")
            methods.append(Method(name, _seen(made_by, source), folder, files))
        elif isinstance(entry, str | Path) and split_suffix(str(entry))[1]:
            path = as_path(entry)
            require(len(source.names) == 1, f"{path} is one image: give the folder of results.")
            methods.append(Method(name, set(), path.parent, {source.names[0]: path.name}))
        else:
            methods.append(Method(name, _seen(entry, source), operator=_operator(entry, network)))
    return methods


def _operator(entry: Any, network: Any) -> Operator:
    from cardie_jax.enhancing.operators import is_built_in, load_operator

    if isinstance(entry, str | Path) and not is_built_in(str(entry)):
        require(
            entry and as_path(entry).exists(),
            f"outputs names {str(entry)!r}, which does not exist: give a folder of results, a "
            "workdir, an operator's file, or a built-in operator such as clahe.",
        )
    return load_operator(entry, network=network, setting="outputs")


def _entries(outputs: Any) -> list[tuple[str, Any]]:
    """Each entry with the name that the user gave it, or ""."""
    if isinstance(outputs, Mapping):
        return [(str(name), name if entry is None else entry) for name, entry in outputs.items()]
    if isinstance(outputs, str):
        outputs = [outputs] if outputs and as_path(outputs).exists() else items(outputs)
    entries = []
    for entry in outputs if isinstance(outputs, list | tuple) else [outputs]:
        named = isinstance(entry, str) and "=" in entry and not as_path(entry).exists()
        name, _, rest = entry.partition("=") if named else ("", "", entry)
        entries.append((name.strip(), rest.strip() if named else rest))
    return entries


def _unique_names(entries: Sequence[tuple[str, Any]]) -> list[str]:
    """A folder or file gives its own name, with as many of its parents as tell it from the rest."""
    choices = [[name] if name else _names_of(entry) for name, entry in entries]
    while True:
        uses = Counter([INPUTS_METHOD, *(names[0] for names in choices)])
        clashing = [names for names in choices if uses[names[0]] > 1]
        if not clashing:
            return [names[0] for names in choices]
        require(
            any(len(names) > 1 for names in clashing),
            f"Two methods are called {clashing[0][0]!r}: give each entry of outputs its own name, "
            "in the form name=folder.",
        )
        for names in clashing:
            del names[: len(names) > 1]


def _names_of(entry: Any) -> list[str]:
    if not isinstance(entry, str | Path):
        return [getattr(entry, "__name__", type(entry).__name__.lower())]
    if not (entry and as_path(entry).exists()):
        return [str(entry)]
    path = as_path(entry)
    path = path.resolve() if path.name in ("", "..") else path.absolute()
    path = path.parent if path.name == "images" and read_record(path.parent) else path
    parts = [*path.parts[1:-1], path.stem if path.is_file() else path.name]
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))]


def _results_folder(entry: Any) -> Path | None:
    """A folder of images wins over the built-in operator of its name."""
    if not (isinstance(entry, str | Path) and entry):
        return None
    path = as_path(entry)
    if not path.is_dir():
        return None
    if read_record(path) and (path / "images").is_dir():
        return path / "images"
    return None if is_fitted(path) else path


def _seen(entry: Any, source: Source) -> set[str]:
    if not (isinstance(entry, str | Path) and entry):
        return set()
    seen = trained_on(entry, source.inputs, source.names)
    if source.targets:
        targets = trained_on(entry, as_path(source.settings.targets), {*source.targets.values()})
        seen |= {name for name, target in source.targets.items() if target in targets}
    return seen


def _match_results(
    method: str, folder: Path, source: Source, suffixes: Collection[str], alone: bool
) -> dict[str, str]:
    """Each input's result, named like the input or its target, with any one prefix and suffix."""
    results, skipped = list_images(folder)
    namings = [{name: name for name in source.names}]
    if len(set(source.targets.values())) == len(source.names):
        namings.append(source.targets)
    trials = [
        (affix, _candidates(naming, results, affix))
        for naming in namings
        for affix in _usual_affixes(naming.values(), results, suffixes)
    ]
    candidates = _best_trial(trials, suffixes, folder)
    require(
        candidates,
        f"No file in {folder} is named after an input ({results[0]} is not like "
        f"{source.names[0]}): give each result the path of its input or target.",
    )
    files = {name: found[0] for name, found in candidates.items() if len(found) == 1}
    uses = Counter(files.values())
    files = {name: result for name, result in files.items() if uses[result] == 1}
    skipped += _unmatched(source.names, results, candidates, files)
    source.skipped += [s if alone else s._replace(reason=f"{method}: {s.reason}") for s in skipped]
    return files


def _best_trial(
    trials: Sequence[tuple[_Affix, dict[str, list[str]]]], suffixes: Collection[str], folder: Path
) -> dict[str, list[str]]:
    """The user's suffix wins, then the affix that matches most images, then no affix."""

    def merit(trial: tuple[_Affix, dict]) -> tuple[bool, int, bool]:
        affix, found = trial
        return bool(found) and affix[1] in suffixes, len(found), not any(affix)

    affix, best = max(trials, key=merit)
    for rival, found in trials:
        if merit((rival, found)) == merit((affix, best)) and rival != affix and found != best:
            endings = [f"suffix={ending}" for _, ending in sorted([affix, rival])]
            fix = "set " + " or ".join(endings) if affix[1] != rival[1] else "keep one set there"
            first, second = (next(iter(files.values()))[0] for files in (best, found))
            raise UserError(f"{folder} has several results, as {first} and {second}: {fix}.")
    return best


def _usual_affixes(
    names: Collection[str], results: Sequence[str], suffixes: Collection[str]
) -> list[_Affix]:
    """No affix, the user's suffixes, and the affixes that a sample of the results has most."""
    stems = {_key(_split(name)[1]) for name in names}
    sample = (_key(_split(name)[1]) for name in results[:: len(results) // _VOTERS | 1])
    votes = Counter(affix for stem in sample for affix in _affixes(stem, stems))
    usual = [affix for affix, _ in votes.most_common(8)]
    return list(dict.fromkeys([("", ""), *(("", suffix) for suffix in suffixes), *usual]))


def _affixes(text: str, stems: Collection[str]) -> Iterator[_Affix]:
    """The ways in which `text` holds one of `stems` without cutting a word or a number."""
    cuts = [
        i
        for i in range(len(text) + 1)
        if i in (0, len(text))
        or not (text[i - 1 : i + 1].isdigit() or _in_word(text[i - 1 : i + 1]))
    ]
    return ((text[:i], text[j:]) for i in cuts for j in cuts if text[i:j] in stems)


def _in_word(pair: str) -> bool:
    return pair.isalpha() and not (pair[0].islower() and pair[1].isupper())


def _candidates(
    naming: Mapping[str, str], results: Sequence[str], affix: _Affix
) -> dict[str, list[str]]:
    """The results that could be each input's. A name may keep its extension, as in a.jpg.png."""
    prefix, suffix = affix
    by_stem = defaultdict(list)
    for result in results:
        by_stem[_key("/".join(_split(result)[:2]))].append(result)
    shared = Counter(split_suffix(like)[0] for like in naming.values())
    found = {}
    for name, like in naming.items():
        parent, stem, extension = _split(like)
        doubled, plain = (
            by_stem.get(_key(f"{parent}/{prefix}{middle}{suffix}"), [])
            for middle in (stem + extension, stem)
        )
        if shared[split_suffix(like)[0]] > 1:
            plain = [result for result in plain if result.endswith(extension)] or plain
        if matches := plain if like in plain else doubled or plain:
            found[name] = matches
    return found


def _unmatched(
    names: Sequence[str],
    results: Sequence[str],
    candidates: Mapping[str, list[str]],
    files: Mapping[str, str],
) -> Iterator[Skipped]:
    for name in names:
        if name not in candidates:
            yield Skipped(name, "no output has this name")
        elif name not in files:
            rivals = ", ".join(candidates[name])
            yield Skipped(name, f"ambiguous pair: give {rivals} names that each fit one input")
    matched = {result for found in candidates.values() for result in found}
    yield from (
        Skipped(name, "this output has no input") for name in results if name not in matched
    )


def _split(name: str) -> tuple[str, str, str]:
    """A path's folder, stem and extension."""
    parent, _, file = name.rpartition("/")
    return parent, *split_suffix(file)


def _key(text: str) -> str:
    """macOS stores accents as separate characters."""
    return unicodedata.normalize("NFC", text)
