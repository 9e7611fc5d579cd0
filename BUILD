# tests/test_build.py runs this file as Python, and fails when it is out of step with the sources.

load("//:tools/python.bzl", "py_binary", "py_library", "py_test")

package(default_visibility = ["//visibility:public"])

BYTECODE = ["**/__pycache__/**"]

# The layers, from the lowest. Each may use all those before it.

py_library(
    name = "errors",
    srcs = [
        "cardie_jax/__init__.py",
        "cardie_jax/errors.py",
    ],
    data = ["cardie_jax/py.typed"],
)

py_library(
    name = "wording",
    srcs = ["cardie_jax/wording.py"],
    deps = [":errors"],
)

py_library(
    name = "imaging",
    srcs = glob(["cardie_jax/imaging/**/*.py"]),
    deps = [":wording"],
)

py_library(
    name = "files",
    srcs = glob(["cardie_jax/files/**/*.py"]),
    deps = [":imaging"],
)

py_library(
    name = "harness",
    srcs = glob(["cardie_jax/harness/**/*.py"]),
    deps = [":files"],
)

py_library(
    name = "analysis",
    srcs = glob(["cardie_jax/analysis/**/*.py"]),
    deps = [":harness"],
)

py_library(
    name = "models",
    srcs = glob(["cardie_jax/models/**/*.py"]),
    deps = [":analysis"],
)

py_library(
    name = "data",
    srcs = glob(["cardie_jax/data/**/*.py"]),
    deps = [":models"],
)

py_library(
    name = "training",
    srcs = glob(["cardie_jax/training/**/*.py"]),
    deps = [":data"],
)

py_library(
    name = "auditing",
    srcs = glob(["cardie_jax/auditing/**/*.py"]),
    deps = [":training"],
)

py_library(
    name = "enhancing",
    srcs = glob(["cardie_jax/enhancing/**/*.py"]),
    deps = [":auditing"],
)

py_library(
    name = "robustness",
    srcs = glob(["cardie_jax/robustness/**/*.py"]),
    deps = [":enhancing"],
)

py_library(
    name = "experiments",
    srcs = glob(["cardie_jax/experiments/**/*.py"]),
    deps = [":robustness"],
)

py_library(
    name = "evaluation",
    srcs = glob(["cardie_jax/evaluation/**/*.py"]),
    deps = [":experiments"],
)

py_library(
    name = "report",
    srcs = glob(["cardie_jax/report/**/*.py"]),
    data = glob(["cardie_jax/report/templates/**"]),
    deps = [":evaluation"],
)

py_library(
    name = "tasks",
    srcs = glob(["cardie_jax/tasks/**/*.py"]),
    deps = [":report"],
)

py_library(
    name = "main",
    srcs = ["cardie_jax/main.py"],
    deps = [":tasks"],
)

# The whole package, with its presets, and its command.

py_library(
    name = "cardie_jax",
    srcs = glob(["configs/*.py"]),
    deps = [":main"],
)

py_binary(
    name = "cardie",
    main_module = "cardie_jax.main",
    deps = [":cardie_jax"],
)

# The tests: a target for each file, such as //:tests/imaging/test_conditions.

py_library(
    name = "test_support",
    srcs = glob(
        ["tests/**/*.py"],
        exclude = ["tests/**/test_*.py"],
    ),
    data = glob(
        [
            "*.md",
            "*.txt",
            "docs/**",
            "examples/**",
            "launch/**",
        ],
        exclude = BYTECODE,
    ) + glob(
        ["tests/**"],
        exclude = ["**/*.py"] + BYTECODE,
    ) + [
        "Makefile",
        "pyproject.toml",
        "setup.py",
    ],
    deps = [":cardie_jax"],
)

py_library(
    name = "benchmarks",
    srcs = glob(["benchmarks/*.py"]),
    deps = [":test_support"],
)

[
    py_test(
        name = file.removesuffix(".py"),
        timeout = "long",
        srcs = [file],
        deps = [
            ":benchmarks",
            ":test_support",
        ],
    )
    for file in glob(
        ["tests/**/test_*.py"],
        exclude = [
            "tests/parity/**",  # They need PyTorch's environment: `make parity`.
            "tests/test_build.py",
        ],
    )
]

py_test(
    name = "tests/test_build",
    size = "small",
    srcs = ["tests/test_build.py"],
    data = ["BUILD"] + glob(
        [
            "benchmarks/**",
            "cardie_jax/**",
            "configs/**",
            "tests/**",
        ],
        exclude = BYTECODE,
    ),
    deps = [":test_support"],
)
