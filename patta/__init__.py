"""Test-time augmentation for PaddlePaddle.

The names in `api` are imported when first used, so that `patta --help` need not wait for Paddle.
"""

import zlib  # noqa: F401  Paddle 2.6 can crash later unless zlib is loaded before it.
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .support.version import __version__ as __version__

if TYPE_CHECKING:
    from .api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.isidentifier() and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    if name == "__all__" or not name.startswith("_"):
        api = import_module(f"{__name__}.api")
        globals().update({key: getattr(api, key) for key in ["__all__", *api.__all__]})
    if name not in globals():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
