import gc
import os

import pytest
from hypothesis import settings

# Tests run side by side, and small tensors gain nothing from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
# Scalar C++ is the quickest to compile, and spares each process Inductor's probing of the CPU.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Many tests collect garbage before they measure, and need not walk all that has been imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module")
def browser():
    from tests.browser.driver import chromium

    with chromium() as running:
        yield running


@pytest.fixture(scope="session", autouse=True)
def private_data_folder(tmp_path_factory):
    """No test touches the user's own share database or team server."""
    for name in [name for name in os.environ if name.startswith("FXLENS_")]:
        del os.environ[name]
    os.environ["FXLENS_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))
