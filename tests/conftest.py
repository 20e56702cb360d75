import os

import pytest
from hypothesis import settings

from patta.arrays.compat import paddle

# The oracle for box fusion would spend longer compiling than running.
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _with_a_scratch_cache(tmp_path_factory):
    os.environ["PATTA_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, for a test that needs its trials to run."""
    monkeypatch.setenv("PATTA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def _seeded_in_a_scratch_folder(tmp_path, monkeypatch):
    paddle.seed(0)
    monkeypatch.chdir(tmp_path)


def pytest_runtest_setup(item):
    has_gpu = paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count() > 0
    if item.get_closest_marker("gpu") and not has_gpu:
        pytest.skip("needs a GPU")
