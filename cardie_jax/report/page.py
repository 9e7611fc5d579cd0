"""A report is a `Page` of blocks, rendered to one self-contained HTML file."""

import base64
import dataclasses
import functools
import hashlib
import html
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol, Self

import jinja2

from cardie_jax.files.writing import write_bytes, write_table
from cardie_jax.harness.workdir import Workdir

_TEMPLATES = Path(__file__).with_name("templates")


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


class Templated(Protocol):
    """A block that `templates/<template>.html` renders, where it is called `block`.

    The page also includes `<template>.css` and `<template>.js` once, if they exist. No other
    script may run, so a template cannot use inline handlers such as `onclick`.
    """

    @property
    def template(self) -> str: ...


type Block = Text | Table | Plot | Gallery | Templated


class Section(NamedTuple):
    """A heading and its blocks. A section without blocks is left out."""

    title: str
    blocks: Sequence[Block]


@dataclasses.dataclass(frozen=True)
class Page:
    """Findings in words first, then the sections."""

    title: str
    findings: list[str]
    sections: list[Section]
    preface: str = ""


class Reported:
    """The base of a command's result, which a notebook shows as its report.

    A subclass overrides `report`. If the page needs more than the result holds, such as photos,
    the command supplies it through `drawn_by` instead.
    """

    table_names: ClassVar[tuple[str, ...]] = ()
    """The attributes that `write` saves, each as NAME.csv."""

    def drawn_by(self, draw: Callable[[], Page]) -> Self:
        """Sets the function that draws the report, once and on first use. Returns the result."""
        self._draw = functools.cache(draw)
        return self

    def report(self) -> Page:
        """The result's report."""
        return self._draw()

    def write(self, workdir: Workdir) -> list[str]:
        """Writes the tables and the report, and returns the findings to print."""
        for name in self.table_names:
            write_table(workdir / f"{name}.csv", getattr(self, name))
        return write_page(workdir / "report.html", self.report())

    def _repr_html_(self) -> str:
        page = self.report()
        content = html.escape(render(page, base="about:srcdoc"))
        return (
            f'<iframe srcdoc="{content}" title="{html.escape(page.title)}" '
            'style="width: 100%; height: 720px; border: 0; resize: vertical"></iframe>'
        )


def render(page: Page, base: str = "") -> str:
    """The page as HTML, with all text escaped. Links within it start with the address `base`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = _assets(page, ".js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template("page.html").render(
        page=page, base=base, style=_assets(page, ".css"), script=script, script_digest=digest
    )


def _assets(page: Page, suffix: str) -> str:
    """The style sheets or scripts of the page and of its `Templated` blocks, as one text."""
    blocks = (block for section in page.sections for block in section.blocks)
    names = dict.fromkeys(["page", *(getattr(block, "template", "page") for block in blocks)])
    paths = (_TEMPLATES / f"{name}{suffix}" for name in names)
    return "".join(path.read_text(encoding="utf-8") for path in paths if path.exists())


def write_page(path: Path, page: Page) -> list[str]:
    """Writes the report, and returns the lines that sum it up on a terminal."""
    write_bytes(path, render(page).encode())
    lines = [*filter(None, [page.preface]), *page.findings, f"Report: {path}"]
    return ["".join(c if c.isprintable() else "�" for c in line) for line in lines]
