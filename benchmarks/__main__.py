"""Prints the benchmarks as a Markdown table: `python -m benchmarks [NAME ...]`.

Each `bench_*.py` here lists its benchmarks in `BENCHMARKS`: functions that yield rows.
A NAME picks a module, such as `audit`, or one function, such as `audit.photos`.
"""

import importlib
import sys
from pathlib import Path

from benchmarks.harness import HEADER


def main(names: list[str]) -> None:
    """Runs the chosen benchmarks, or all of them."""
    modules = sorted(
        file.stem.removeprefix("bench_") for file in Path(__file__).parent.glob("bench_*.py")
    )
    if unknown := [name for name in names if name.partition(".")[0] not in modules]:
        sys.exit(f"Unknown benchmark {unknown[0]}: choose from {', '.join(modules)}.")
    _print(HEADER)
    _print(["---"] * len(HEADER))
    for name in names or modules:
        module, _, function = name.partition(".")
        loaded = importlib.import_module(f"benchmarks.bench_{module}")
        for benchmark in [getattr(loaded, function)] if function else loaded.BENCHMARKS:
            for row in benchmark():
                _print(row.cells())


def _print(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
