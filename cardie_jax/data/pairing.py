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

_WORDS = re.compile(r"[-_. ]?[^\W\d_]+|\d+|.")


class Pairing(NamedTuple):
    """The target of each paired input, and the files left over."""

    targets: dict[str, str]
    skipped: list[Skipped]


def pair_folders(inputs: Path, targets: Path, pair: str) -> tuple[dict[str, str], list[Skipped]]:
    """Each input's target, as paths below the two folders, and the files that are left out."""
    names, unlisted = list_images(inputs, exclude=[targets])
    partners, unlisted_partners = list_images(targets, exclude=[inputs])
    one_folder = inputs.resolve() == targets.resolve()
    paired, unpaired = pair_names(names, partners, pair, one_folder=one_folder)
    return paired, unlisted + unlisted_partners + unpaired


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
        tags: The text by which the two sides' names differ, as "input's:target's".
        one_folder: Whether both lists come from the same folder.
        partner: What to call a target in messages.
    """
    require(not tags or tags.count(":") == 1, f"pair={tags} needs the form pair=_real:_mean.")
    pairing = _pair(inputs, targets, tags, one_folder, partner)
    if pairing.targets and (tags or not one_folder):
        return pairing
    guess, count = _suggest(inputs, targets, one_folder)
    if pairing.targets and count < max(2, 0.45 * len(inputs)):
        return pairing  # A folder of unrelated names, compared with itself.
    if count and one_folder:
        swapped = ":".join(reversed(guess.split(":")))
        raise UserError(
            f"Both sides share a folder: set pair={guess} or pair={swapped}, input first."
        )
    fix = f"set pair={guess}" if count else "give pairs the same path below their folders"
    reason = pairing.skipped[0].reason if pairing.skipped else "no name has its tag"
    raise UserError(f"No input pairs with any {partner} ({inputs[0]}: {reason}): {fix}.")


def _pair(
    inputs: list[str], targets: list[str], tags: str, one_folder: bool, partner: str = "target"
) -> Pairing:
    input_tag, target_tag = tags.split(":") if tags else ("", "")
    if one_folder and tags:  # The longer tag decides, as it may contain the other.
        longer = max(input_tag, target_tag, key=len)
        tagged = [name for name in inputs if longer in _stem(name)]
        rest = [name for name in inputs if longer not in _stem(name)]
        inputs, targets = (tagged, rest) if longer == input_tag else (rest, tagged)
    left, right = _by_key(inputs, input_tag), _by_key(targets, target_tag)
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


def _stem(name: str) -> str:
    return split_suffix(name.rpartition("/")[2])[0]


def _by_key(names: list[str], tag: str) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        stem = "".join(_stem(name).rsplit(tag, 1)) if tag else _stem(name)
        # macOS stores accents as separate characters.
        groups[unicodedata.normalize("NFC", f"{name.rpartition('/')[0]}/{stem}")].append(name)
    return groups


def _suggest(inputs: list[str], targets: list[str], one_folder: bool) -> tuple[str, int]:
    """The tags that pair the most files, and how many pairs they make."""
    votes = Counter(
        tags
        for name in inputs[:: max(1, len(inputs) // 3)]
        for target in targets
        if (tags := _difference(_stem(name), _stem(target)))
    )
    counts = {
        tags: len(_pair(inputs, targets, tags, one_folder).targets)
        for tags, _ in votes.most_common(4)
    }
    return max(counts.items(), key=lambda item: item[1], default=("", 0))


def _difference(first: str, second: str) -> str:
    """The words by which two names differ, as tags; empty if they differ in a number."""
    words = [_WORDS.findall(first), _WORDS.findall(second)]
    for _ in ("from the start", "from the end"):
        shared = sum(takewhile(bool, map(operator.eq, *words)))
        words = [side[shared:][::-1] for side in words]
    tags = ":".join("".join(side) for side in words)
    return "" if tags == ":" or tags.count(":") > 1 or re.search(r"\d", tags) else tags
