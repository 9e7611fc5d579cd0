workspace(name = "cardie")

load("//:tools/venv.bzl", "venv")

venv(name = "venv")
