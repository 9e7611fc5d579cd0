"""Pairs inputs with targets by name, never by order."""

import operator
import re
import unicodedata
from collections import Counter, defaultdict
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from cardie_jax.errors import UserError, require
from cardie_jax.files.listing import Skipped, list_images, split_suffix

ANY_ENDING = "*:"
"""The `pair` setting for inputs whose names start with their target's."""
ITSELF = ":"
"""The `pair` setting that makes each file its own target."""

_WORDS = re.compile(r"[-_. ]?[^\W\d_]+|\d+|.")
_NUMBERS = re.compile(r"\d+")
_SEPARATORS = re.compile(r"[-_. /]")
_TARGET_WORDS = re.compile(r"gt|high|sharp|cle|target|ref|mean|normal|label|truth", re.IGNORECASE)


class Pairing(NamedTuple):
    """The target of each paired input, and the files left over."""

    targets: dict[str, str]
    skipped: list[Skipped]


def pair_folders(inputs: Path, targets: Path, pair: str) -> tuple[dict[str, str], list[Skipped]]:
    """Each input's target, as paths below the two folders, and the files that are left out.

    If no names are equal, inputs may share the target whose name they extend.
    """
    names, unlisted = list_images(inputs, exclude=[targets])
    partners, unlisted_partners = list_images(targets, exclude=[inputs])
    one_folder = inputs.resolve() == targets.resolve()
    if not (pair or one_folder or _pair(names, partners, "", one_folder).targets):
        extended = len(_pair_by_start(names, partners).targets)
        if extended > max(_suggest(names, partners, one_folder)[1], len(names) / 2):
            pair = ANY_ENDING
    paired, unpaired = pair_names(names, partners, pair, one_folder=one_folder)
    return paired, sorted({*unlisted, *unlisted_partners}) + unpaired


def pair_names(
    inputs: list[str],
    targets: list[str],
    tags: str = "",
    *,
    one_folder: bool = False,
    partner: str = "target",
) -> Pairing:
    """Pairs relative paths that are equal but for their extension and `tags`.

    Args:
        inputs: Paths below the folder of inputs.
        targets: Paths below the folder of targets.
        tags: The text by which the two sides' file names or folders differ, as "input's:target's".
        one_folder: Whether both lists come from the same folder.
        partner: The noun for a target in messages.
    """
    require(not tags or tags.count(":") == 1, f"pair={tags} needs the form pair=_real:_mean.")
    pairing = _pair(inputs, targets, tags, one_folder, partner)
    if pairing.targets and (tags or not one_folder):
        return pairing
    if one_folder and (guess := pairs_within(inputs)):
        swapped = ":".join(reversed(guess.split(":")))
        raise UserError(
            f"Both sides share a folder: set pair={guess} or pair={swapped}, input first."
        )
    if pairing.targets:
        return pairing  # A folder of unrelated names, compared with itself.
    guess, count = _suggest(inputs, targets, one_folder)
    fix = f"set pair={guess}" if count else "give pairs the same path below their folders"
    reason = pairing.skipped[0].reason if pairing.skipped else "no name has its tag"
    raise UserError(f"No input pairs with any {partner} ({inputs[0]}: {reason}): {fix}.")


def pairs_within(names: list[str]) -> str:
    """The tags that pair most of one folder's files with one another, or "" if none do."""
    tags, count = _suggest(names, names, one_folder=True)
    share = 0.3 if _TARGET_WORDS.search(tags) else 0.45  # GoPro has two blurs for each target.
    if count < max(2, share * len(names)):
        return ""
    sides = sorted(tags.split(":"), key=lambda tag: bool(_TARGET_WORDS.search(tag)))
    return ":".join(sides)


def _pair(
    inputs: list[str], targets: list[str], tags: str, one_folder: bool, partner: str = "target"
) -> Pairing:
    """Looks for the tags in file names and, if that pairs nothing, in folder names too."""
    if tags == ANY_ENDING:
        return _pair_by_start(inputs, targets, one_folder)
    input_tag, target_tag = tags.split(":") if tags else ("", "")
    longer = max(input_tag, target_tag, key=len)  # It decides, as it may contain the other.
    for depth in (1, None) if longer else (1,):
        sides = inputs, targets
        if one_folder and longer:
            has_tag = {n: any(longer in part for part in _parts(n)[:depth]) for n in inputs}
            tagged, rest = ([n for n in inputs if has_tag[n] == has] for has in (True, False))
            sides = (tagged, rest) if longer == input_tag else (rest, tagged)
        left, right = _by_key(sides[0], input_tag, depth), _by_key(sides[1], target_tag, depth)
        if (pairing := _match(left, right, partner)).targets:
            break
    return pairing


def _match(left: dict[str, list[str]], right: dict[str, list[str]], partner: str) -> Pairing:
    pairing = Pairing({}, [])
    for key, names in left.items():
        partners = right.get(key, [])
        if len(names) == len(partners) == 1:
            pairing.targets[names[0]] = partners[0]
        elif not partners:
            pairing.skipped.extend(Skipped(name, f"no {partner} has this name") for name in names)
        else:
            rivals = ", ".join(names if len(names) > 1 else partners)
            reason = f"ambiguous pair: keep only one of {rivals}"
            pairing.skipped.extend(Skipped(name, reason) for name in names)
    for key in sorted(right.keys() - left.keys()):
        pairing.skipped.extend(Skipped(n, f"this {partner} has no input") for n in right[key])
    return pairing


def _pair_by_start(inputs: list[str], targets: list[str], one_folder: bool = False) -> Pairing:
    """Gives each input the target with the longest name that its own starts with, word for word.

    So 1_2_0.82.png and 1/2.jpg both get 1.png, and 12.png does not.
    """
    left, known = _by_key(inputs, "", 1), _by_key(targets, "", 1)
    right, used = {}, set()
    for key in left:
        starts = [key[: found.start()] for found in _SEPARATORS.finditer(key)]
        for start in [s for s in starts + [key] * (not one_folder) if s in known][-1:]:
            right[key] = known[start]
            used.add(start)
    if one_folder:
        return _match(
            {k: v for k, v in left.items() if k in right or k not in used}, right, "target"
        )
    return _match(left, {k: v for k, v in known.items() if k not in used} | right, "target")


def _parts(name: str) -> list[str]:
    """A path's stem, then its folders from the innermost."""
    return split_suffix(name)[0].split("/")[::-1]


def _by_key(names: list[str], tag: str, depth: int | None) -> dict[str, list[str]]:
    """Groups names by their path without the extension, or `tag` in its last `depth` parts."""
    groups = defaultdict(list)
    for name in names:
        parts = _parts(name)
        parts[:depth] = ["".join(part.rsplit(tag, 1)) if tag else part for part in parts[:depth]]
        # macOS stores accents as separate characters.
        groups[unicodedata.normalize("NFC", "/".join(filter(None, parts[::-1])))].append(name)
    return groups


def _suggest(inputs: list[str], targets: list[str], one_folder: bool) -> tuple[str, int]:
    """The tags that pair the most files, and how many pairs they make."""
    by_numbers = defaultdict(list)
    for target in targets:
        by_numbers[*_NUMBERS.findall(split_suffix(target)[0])].append(target)
    votes = Counter(
        tags
        for name in inputs[:: max(1, len(inputs) // 3)]
        for target in by_numbers[*_NUMBERS.findall(split_suffix(name)[0])]
        if (tags := _path_difference(name, target))
    )
    counts = {
        tags: len(_pair(inputs, targets, tags, one_folder).targets)
        for tags, _ in votes.most_common(4)
    }
    return max(counts.items(), key=lambda item: item[1], default=("", 0))


def _path_difference(first: str, second: str) -> str:
    """The one way in which two paths' stems or folders differ, as tags; otherwise empty."""
    parts = zip(_parts(first), _parts(second), strict=False)
    differences = {_difference(*part) for part in parts if part[0] != part[1]}
    return differences.pop() if len(differences) == 1 else ""


def _difference(first: str, second: str) -> str:
    """The words by which two names differ, as tags; empty if they differ in a number."""
    words = [_WORDS.findall(first), _WORDS.findall(second)]
    for _ in ("from the start", "from the end"):
        shared = sum(takewhile(bool, map(operator.eq, *words, strict=False)))
        words = [side[shared:][::-1] for side in words]
    tags = ":".join("".join(side) for side in words)
    return "" if tags == ":" or tags.count(":") > 1 or re.search(r"\d", tags) else tags
