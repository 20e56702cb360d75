import pytest
from hypothesis import settings

from patta.arrays.compat import paddle

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    paddle.seed(0)


def pytest_runtest_setup(item):
    has_gpu = paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count() > 0
    if item.get_closest_marker("gpu") and not has_gpu:
        pytest.skip("needs a GPU")
