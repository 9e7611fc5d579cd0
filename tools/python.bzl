"""Python rules that use the virtual environment, because Bazel's own need downloads."""

load("@venv//:python.bzl", "PYTHON")

# -P keeps the current folder off the path, so that modules come from the declared files.
_LAUNCHER = """\
#!/bin/sh
export PYTHONPATH="${{TEST_SRCDIR:-$0.runfiles}}/{workspace}"
export PYTHONDONTWRITEBYTECODE=1
{prelude}exec '{python}' -P -m {command} "$@"
"""

_ATTRS = {
    "srcs": attr.label_list(allow_files = [".py"]),
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(),
}

def _library(ctx):
    own = ctx.runfiles(ctx.files.srcs + ctx.files.data)
    inherited = [dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps]
    return [DefaultInfo(runfiles = own.merge_all(inherited))]

def _executable(ctx, command, prelude):
    script = _LAUNCHER.format(
        workspace = ctx.workspace_name,
        prelude = prelude,
        python = PYTHON,
        command = command,
    )
    ctx.actions.write(ctx.outputs.executable, script, is_executable = True)
    return _library(ctx)

def _binary(ctx):
    # Under `bazel run`, relative paths are the user's.
    return _executable(ctx, ctx.attr.main_module, 'cd "${BUILD_WORKING_DIRECTORY:-.}"\n')

def _test(ctx):
    files = " ".join([file.short_path for file in ctx.files.srcs])
    flags = '-p no:cacheprovider --basetemp="$TEST_TMPDIR/pytest" --junitxml="$XML_OUTPUT_FILE"'
    return _executable(ctx, 'pytest %s -k "$TESTBRIDGE_TEST_ONLY" %s' % (flags, files), "")

py_library = rule(_library, attrs = _ATTRS)
py_binary = rule(_binary, attrs = _ATTRS | {"main_module": attr.string()}, executable = True)
py_test = rule(_test, attrs = _ATTRS, test = True)
