"""The methods' mean scores as a table for a paper, in LaTeX and in Markdown."""

import re
import unicodedata
from collections.abc import Iterator

import pandas as pd

from cardie_jax.evaluation.metrics import METRICS

_LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # These would be read as an option of the line break before them.
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "×": r"$\times$",
    "–": r"\textendash{}",
}
_GREEK = re.compile(r"[αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ]")
_LATIN = re.compile(r"[ -~]|(?![ÐÞðþ])[À-ÖØ-öø-ÿ]|[ĆćČčĞğİıŁłŃńŐőŒœŘřŚśŞşŠšŰűŹźŻżŽž]")
"""The letters that LaTeX sets without any package."""


def latex_table(means: pd.DataFrame, caption: str) -> str:
    """A booktabs table of `means`, which has a row for each method and a column for each metric."""
    lines = [
        " & ".join(rf"\textbf{{{_latex(text)}}}" if best else _latex(text) for text, best in row)
        + r" \\"
        for row in _cells(means)
    ]
    body = [
        r"\centering",
        rf"\caption{{{_latex(caption)}}}",
        rf"\begin{{tabular}}{{l{'r' * means.shape[1]}}}",
        *[r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"],
        r"\end{tabular}",
    ]
    return "\n".join([r"% Needs \usepackage{booktabs}.", r"\begin{table}", *body, "\\end{table}\n"])


def markdown_table(means: pd.DataFrame, caption: str) -> str:
    """The table of `latex_table` in Markdown."""
    rows = [
        [f"**{text}**" if best else _markdown(text) for text, best in row] for row in _cells(means)
    ]
    rows.insert(1, [":--", *["--:"] * means.shape[1]])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{_markdown(caption)}\n"


def score_cells(means: pd.Series, metric: str) -> list[tuple[str, bool]]:
    """Each score as text, and whether it is the best. Scores that print alike share that mark."""
    kind = METRICS[metric]
    texts = ["–" if pd.isna(value) else f"{value:.{kind.digits}f}" for value in means]
    best = f"{kind.sign * (kind.sign * means).max():.{kind.digits}f}"
    return [(text, text == best and len(means.dropna()) > 1) for text in texts]


def _cells(means: pd.DataFrame) -> Iterator[list[tuple[str, bool]]]:
    yield [(title, False) for title in ("Method", *(METRICS[name].heading for name in means))]
    columns = (score_cells(means[metric], metric) for metric in means)
    for method, *scores in zip(means.index, *columns, strict=True):
        yield [(method, False), *scores]


def _latex(text: str) -> str:
    plain = " ".join(unicodedata.normalize("NFC", text).split())
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_letter, plain)))


def _latex_letter(letter: str) -> str:
    """A letter that pdfLaTeX cannot set is given by its code point."""
    if letter in _LATEX or _LATIN.fullmatch(letter):
        return _LATEX.get(letter, letter)
    if _GREEK.fullmatch(letter):
        name = unicodedata.name(letter).split()[-1]
        return f"$\\{name.title() if letter.isupper() else name.lower()}$"
    return f"{{[U+{ord(letter):04X}]}}"


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))
