"""A report is a `Page` of blocks, rendered to one self-contained HTML file."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from cardie_jax.files.writing import write_bytes


class Text(NamedTuple):
    """A paragraph."""

    text: str


@dataclasses.dataclass(frozen=True)
class TableCell:
    """A table's cell that is more than text."""

    text: str
    style: str = ""
    """A class in the style sheet."""
    hint: str = ""
    bar: float | None = None
    """The length, from 0 to 1, of a bar beside the text."""
    note: str = ""
    """Small print below the text."""


class Table(NamedTuple):
    """Rows of text, under a caption that says how to read them."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    """Each cell is a string or a `TableCell`."""
    style: str = ""


class Plot(NamedTuple):
    """A figure, as a data URI."""

    caption: str
    uri: str


class Picture(NamedTuple):
    """A photo, as a data URI."""

    name: str
    uri: str


class Gallery(NamedTuple):
    """Labelled rows of pictures, in which each column is one image."""

    title: str
    caption: str
    rows: dict[str, list[Picture]]


Block = Text | Table | Plot | Gallery


class Section(NamedTuple):
    """A heading and what stands below it. One without blocks is left out."""

    title: str
    blocks: Sequence[Block]


@dataclasses.dataclass(frozen=True)
class Page:
    """Findings in words first, then the sections."""

    title: str
    findings: list[str]
    sections: list[Section]
    preface: str = ""


def render(page: Page) -> str:
    """The page as HTML, with all text escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("page.html").render(page=page)


def write_page(path: Path, page: Page) -> list[str]:
    """Writes the report, and returns the lines that sum it up on a terminal."""
    write_bytes(path, render(page).encode())
    lines = [*filter(None, [page.preface]), *page.findings, f"Report: {path}"]
    return ["".join(c if c.isprintable() else "�" for c in line) for line in lines]
