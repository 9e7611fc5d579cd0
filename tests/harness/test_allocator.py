import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, sys
from cardie_jax.harness.allocator import reuse_freed_memory
if sys.argv[1:]:
    reuse_freed_memory()
b"x" * 2**26
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
b"y" * 2**26
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these settings.")
def test_a_freed_block_is_used_again_without_page_faults():
    usual, reusing = (
        int(subprocess.check_output([sys.executable, "-c", FAULTS, *flag])) for flag in ([], ["on"])
    )
    assert reusing < usual / 10


THREADS = """
import os, sys
from cardie_jax import main
main.reuse_freed_memory = lambda: os._exit(10 + len(os.listdir("/proc/self/task")))
main.run()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Threads are counted in /proc.")
def test_a_command_sets_up_the_allocator_before_any_other_thread_starts():
    assert subprocess.call([sys.executable, "-c", THREADS, "--config=tune"]) == 11
