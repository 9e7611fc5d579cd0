import gc
import os
import shutil
import tempfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import skimage.data

from tests.support import save, scene

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")

# Nearly half of the tests' time is compilation. These spare LLVM a fifth of it, and leave XLA's own
# passes, such as fusion, as users have them.
QUICK_COMPILATION = (
    "--xla_backend_optimization_level=1 "
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer"
)


def pytest_configure(config):
    """All workers, and the commands that they start, share one cache of compiled code."""
    gc.set_threshold(100_000)  # As the command does.
    os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The workers already fill the cores.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder = tempfile.mkdtemp()
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        config.add_cleanup(lambda: shutil.rmtree(folder))
    os.environ["TFDS_DATA_DIR"] = prepared = tempfile.mkdtemp()  # Or tests would fill the user's.
    config.add_cleanup(lambda: shutil.rmtree(prepared))


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets; tests that ask for it are skipped without one."""
    folder = os.environ.get("CARDIE_DATA")
    if not folder:
        pytest.skip("CARDIE_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def photo():
    """A real 200×300 uint8 photo."""
    return np.ascontiguousarray(skimage.data.coffee()[::2, ::2])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def lit_set(tmp_path_factory):
    """60 inputs under three lights: 32 bright yellow, 22 dark red and 6 dark blue.

    `same` holds copies of them, `gamma` one fixed curve, and `neutral` the scenes in white light.
    """
    root, rng = tmp_path_factory.mktemp("lit"), np.random.default_rng(1)
    lights = {
        "sun": (32, (1, 0.95, 0.5)),
        "ember": (22, (0.4, 0.1, 0.1)),
        "moon": (6, (0.1, 0.1, 0.5)),
    }
    for light, (count, tint) in lights.items():
        for number in range(count):
            neutral = scene(rng)
            lit = (neutral * tint).astype(np.uint8)
            gamma = np.rint(255 * (lit / 255) ** 0.5).astype(np.uint8)
            for folder, pixels in {
                "inputs": lit,
                "same": lit,
                "gamma": gamma,
                "neutral": neutral,
            }.items():
                save(root / folder / f"{light}{number}.png", pixels)
    return root
