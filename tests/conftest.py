import os
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import skimage.data

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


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
