"""Finds the virtual environment that supplies Python and every third-party package."""

def _venv(ctx):
    folder = ctx.getenv("CARDIE_VENV", ".venv")
    python = ctx.workspace_root.get_child(folder, "bin", "python")
    if not python.exists:
        fail("There is no %s: `make bazel` installs it." % python)
    ctx.file("BUILD")
    ctx.file("python.bzl", "PYTHON = %r\n" % str(python))

venv = repository_rule(_venv, local = True)
