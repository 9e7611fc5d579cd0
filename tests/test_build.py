"""Keeps BUILD in step with the sources, without Bazel: the file is also valid Python."""

import ast
import functools
import itertools
import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BUILD = (ROOT / "BUILD").read_text()
FOLDERS = ["benchmarks", "cardie_jax", "configs", "docs", "launch", "tests"]
FILES = {
    path.relative_to(ROOT).as_posix()
    for path in itertools.chain(ROOT.iterdir(), *((ROOT / name).rglob("*") for name in FOLDERS))
    if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
}


def matching(files, patterns):
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", ".": r"\."}
    regex = re.sub(r"\*\*/|\*\*|\*|\.", lambda match: wildcards[match[0]], "|".join(patterns))
    return {file for file in files if re.fullmatch(regex, file)}


def read_targets(build, files):
    targets = {}

    def rule(kind, name, srcs=(), data=(), deps=(), **_):
        deps = [dep.removeprefix(":") for dep in deps]
        targets[name] = {"kind": kind, "srcs": srcs, "data": data, "deps": deps}

    def glob(include, exclude=()):
        return sorted(matching(files, include) - matching(files, exclude))

    rules = {kind: functools.partial(rule, kind) for kind in ("py_library", "py_binary", "py_test")}
    exec(build, rules | {"glob": glob, "load": lambda *_: None, "package": lambda **_: None})
    return targets


@functools.cache
def imports(file):
    """The project's own files that `file` imports, in functions too."""
    modules = set()
    for node in ast.walk(ast.parse((ROOT / file).read_bytes())):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.split("/")[: -node.level] if node.level else []
            base = ".".join(filter(None, [*package, node.module]))
            modules.update([base], (f"{base}.{alias.name}" for alias in node.names))
    stems = [module.replace(".", "/") for module in modules]
    return FILES & {stem + end for stem in stems for end in (".py", "/__init__.py")}


def problems(build, files):
    targets = read_targets(build, files)

    @functools.cache
    def reach(name):
        target = targets[name]
        return {*target["srcs"], *target["data"]}.union(*map(reach, target["deps"]))

    libraries = [name for name, target in targets.items() if target["kind"] == "py_library"]
    tested = {file for t in targets.values() if t["kind"] == "py_test" for file in t["srcs"]}
    owned = tested.union(*map(reach, libraries))
    for file in sorted(matching(files, ["*/**"]) - owned):
        if not file.startswith("tests/parity/test_"):
            yield f"{file} is in no target"
    for name, target in targets.items():
        for file in sorted({*target["srcs"], *target["data"]} - files):
            yield f"{name} lists {file}, which does not exist"
        for file in sorted(FILES.intersection(target["srcs"])):
            for needed in sorted(imports(file) - reach(name)):
                yield f"{file} imports {needed}, which the deps of {name} do not cover"


def test_build_is_in_step_with_the_sources():
    assert list(problems(BUILD, FILES)) == []


def test_each_layer_depends_on_the_next_one_down():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (layers,) = [
        c["layers"] for c in settings["tool"]["importlinter"]["contracts"] if "layers" in c
    ]
    targets = read_targets(BUILD, FILES)
    assert [targets[layer]["deps"] for layer in layers] == [*([below] for below in layers[1:]), []]


@pytest.mark.parametrize(
    ("build", "files", "message"),
    [
        (BUILD, FILES | {"cardie_jax/new.py"}, "cardie_jax/new.py is in no target"),
        (BUILD, FILES | {"cardie_jax/data/table.csv"}, "table.csv is in no target"),
        (BUILD, FILES - {"cardie_jax/errors.py"}, "errors.py, which does not exist"),
        (BUILD.replace('[":imaging"]', '[":errors"]'), FILES, "deps of files do not cover"),
    ],
    ids=["new module", "new data file", "deleted file", "missing dependency"],
)
def test_drift_is_noticed(build, files, message):
    assert any(message in problem for problem in problems(build, files))
