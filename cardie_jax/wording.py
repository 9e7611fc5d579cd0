"""Counts and lists in words, for messages and reports."""

from collections.abc import Sequence


def count(number: int, noun: str) -> str:
    """As in "1 image" and "1,200 images"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(words: Sequence[str], most: int = 8) -> str:
    """As in "a, b and c"."""
    words = [*words[: most - 1], f"{len(words) - most + 1} more"] if len(words) > most else words
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
