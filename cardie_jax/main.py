"""The command line: `cardie --config=audit --config.inputs=photos/ --workdir=out`."""

import gc
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from absl import flags

from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import cache_folder, is_storage_error
from cardie_jax.harness.allocator import reuse_freed_memory
from cardie_jax.harness.presets import load_config, presets
from cardie_jax.harness.settings import check_name, check_types, override, settings_of
from cardie_jax.harness.task import Task

_USAGE = """\
usage: cardie --config=PRESET_OR_FILE [--config.SETTING=VALUE ...] [--workdir=DIR] [--overwrite]

  --workdir    where the results go (default: runs/PRESET)
  --overwrite  start afresh, replacing the results of an earlier run there

On several hosts, add --distributed (a TPU slice or a Slurm job), or
--coordinator=HOST:PORT --processes=N --process_id=I.
"""
_DEFINE: dict[object, Callable[..., object]] = {
    str: flags.DEFINE_string,
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
}
_HELP = {"-h", "--help", "--helpshort", "--helpfull"}


def main(args: list[str], *, owns_process: bool = False) -> int:
    """Runs a command line, and returns its exit status."""
    try:
        for line in _dispatch(args, owns_process):
            print(line)
    except Exception as error:
        if not (isinstance(error, UserError | flags.Error | OSError) or is_storage_error(error)):
            raise
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def run() -> None:
    """The installed script, which owns the process and so may set it up."""
    # JAX lets only process 0 write this cache. With it, the hosts of a job would compile at
    # different times, and GPUs that tune their kernels together would wait for each other.
    if not any(re.match("--?(distributed|coordinator)", arg) for arg in sys.argv):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "xla"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("VIPS_CONCURRENCY", "1")  # Images are read in parallel instead.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # So are NumPy's products.
    # pandas imports PyArrow, whose thread would start before `reuse_freed_memory` and undo it.
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    for library in "pyvips", "tifffile":  # A damaged file is listed in skipped.csv instead.
        logging.getLogger(library).setLevel(logging.CRITICAL)
    gc.set_threshold(100_000)  # Imports and tracing make many objects, and little garbage.
    sys.stdout.reconfigure(errors="replace", line_buffering=True)  # type: ignore[union-attr]
    try:
        status = main(sys.argv[1:], owns_process=True)
    except Exception:
        traceback.print_exc()
        status = 1
    if status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        os._exit(status)  # A normal exit would wait for the other processes, and they for this one.
    gc.freeze()  # Spares the exit a search for garbage in all that was imported.
    sys.exit(status)


def _dispatch(args: list[str], owns_process: bool) -> list[str]:
    name, rest = _split_config(args)
    if name is None:
        require(
            _HELP.issuperset(rest), "Choose what to do with --config=PRESET; --help lists them."
        )
        return [_USAGE, "presets:", *(f"  {key:25} {line}" for key, line in presets().items())]
    if _HELP.intersection(rest):
        return [_USAGE, "settings:", *_describe(load_config(name))]
    values = _parse(config := load_config(name), rest)
    if owns_process and config.runs_networks:
        reuse_freed_memory()

    from cardie_jax.files.hosts import join_job
    from cardie_jax.harness.running import run_task

    if values.distributed or values.coordinator:
        join_job(values.coordinator, values.processes, values.process_id)
    else:
        require(values.processes in (None, 1), "--processes needs --coordinator=HOST:PORT.")
    return run_task(config, values.workdir or f"runs/{Path(name).stem}", values.overwrite)


def _split_config(args: list[str]) -> tuple[str | None, list[str]]:
    """Takes --config out of the arguments, wherever it stands."""
    for i, arg in enumerate(args):
        if arg.startswith("--config="):
            return arg.partition("=")[2], args[:i] + args[i + 1 :]
        if arg == "--config" and i + 1 < len(args):
            return args[i + 1], args[:i] + args[i + 2 :]
    return None, args


def _parse(config: Task, args: list[str]) -> flags.FlagValues:
    """The flags, after those that name a setting have been applied to `config`."""
    for arg in args:
        if named := re.match(r"--?(?:no)?config\.([^=]*)", arg):
            check_name(config, named[1])
    values = flags.FlagValues()
    for setting in settings_of(config):
        _DEFINE.get(setting.field.type, flags.DEFINE_string)(
            f"config.{setting.name}", None, "A setting.", flag_values=values
        )
    flags.DEFINE_string("workdir", None, "Where the results go.", flag_values=values)
    flags.DEFINE_bool("overwrite", False, "Replace an earlier run.", flag_values=values)
    flags.DEFINE_bool("distributed", False, "Join the job that JAX detects.", flag_values=values)
    flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0.", flag_values=values)
    flags.DEFINE_integer("processes", None, "How many the job has.", flag_values=values)
    flags.DEFINE_integer("process_id", None, "Which one this is.", flag_values=values)
    for stray in values(["cardie", *args])[1:]:
        raise UserError(f"{stray!r} belongs to no flag: write --config.inputs=FOLDER, and so on.")
    override(config, {s.name: values[f"config.{s.name}"].value for s in settings_of(config)})
    check_types(config)
    return values


def _describe(config: Task) -> list[str]:
    return [f"  {s.name}={s.value}\n      {s.help}" for s in settings_of(config)]


if __name__ == "__main__":
    run()
